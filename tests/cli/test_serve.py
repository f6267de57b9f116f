import json
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import STREAMDB, clean_environment, run_streamdb, wait_until
from tests.support.sockets import connect, wire_request
from tests.support.tables import key, table_request


def assert_one_line(result, *words):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert all(word in line for word in words), line


def test_it_says_where_it_is_and_keeps_its_folder_private(start_server):
    server = start_server(env={"STREAMDB_REGION": "eu-west-1"})
    assert server.http.get("/health").json() == {"status": "ok"}
    assert "eu-west-1" in server.greeting
    assert stat.S_IMODE(server.data.stat().st_mode) == 0o700
    assert stat.S_IMODE((server.data / "ADMIN_KEY").stat().st_mode) == 0o600
    server.process.terminate()
    rest = server.process.stdout.read()
    assert f"curl {server.url}/v1/tables" in rest and server.admin_key[1] not in rest


def test_a_busy_port_and_a_locked_folder(start_server, tmp_path):
    server = start_server()
    assert_one_line(
        run_streamdb("serve", "--port", server.port, "--data", tmp_path / "other"), "in use", "--port"
    )
    assert_one_line(run_streamdb("serve", "--port", 0, "--data", server.data), "locked", str(server.data))
    assert server.client().list_tables()["TableNames"] == []


def test_a_newer_format_is_left_alone(tmp_path):
    (tmp_path / "FORMAT").write_text("2\n")
    assert_one_line(run_streamdb("serve", "--port", 0, "--data", tmp_path), "format 2", "Upgrade")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("option", "value", "word"),
    [
        ("--port", "http", "integer"),
        ("--stream-retention", "24", "such as 30s or 24h"),
        ("--cache-size", "1MB", "at least 16MB"),
        ("--auth", "off", "required"),
        ("--region", 'x"', "pattern"),
    ],
)
def test_a_bad_option(tmp_path, option, value, word):
    assert_one_line(run_streamdb("serve", "--data", tmp_path, option, value), option, word)


def test_a_bad_admin_key_is_not_repeated(tmp_path):
    result = run_streamdb("serve", "--data", tmp_path, env={"STREAMDB_ADMIN_KEY": "hunter2"})
    assert_one_line(result, "ID:SECRET")
    assert "hunter2" not in result.stderr


def test_sigterm_finishes_the_request_in_hand(start_server):
    server = start_server()
    server.client().create_table(**table_request("things"))
    request = wire_request("PutItem", {"TableName": "things", "Item": key("a")}, "Expect: 100-continue")
    head, _, body = request.partition(b"\r\n\r\n")
    with connect(server) as busy, connect(server) as idle:
        idle.send(wire_request("ListTables", {}))
        busy.send(head + b"\r\n\r\n")
        assert (busy.reply()[0], idle.reply()[0]) == (100, 200)
        server.process.terminate()
        assert idle.is_closed()
        busy.send(body)
        assert busy.reply() == (200, {}) and busy.is_closed()
    wait_until(lambda: server.process.poll() is not None)
    assert (server.process.returncode, server.stderr) == (0, "")
    assert start_server().client().scan(TableName="things")["Items"] == [key("a")]


def test_env_points_the_aws_cli_at_the_server(start_server, tmp_path):
    server = start_server("--auth", "required", "--region", "eu-west-1", data=tmp_path / "my data")
    aws = shlex.quote(str(Path(sys.executable).with_name("aws")))
    script = f"""
        set -eu
        eval "$({shlex.join([*STREAMDB, "env", "--data", str(server.data)])})"
        test "$AWS_ENDPOINT_URL" = {server.url}
        arn=$({aws} dynamodb create-table --cli-input-json '{json.dumps(table_request("orders"))}' \\
            --query TableDescription.LatestStreamArn --output text)
        {aws} dynamodb put-item --table-name orders --item '{json.dumps(key("a"))}'
        shard=$({aws} dynamodbstreams describe-stream --stream-arn "$arn" \\
            --query 'StreamDescription.Shards[0].ShardId' --output text)
        iterator=$({aws} dynamodbstreams get-shard-iterator --stream-arn "$arn" --shard-id "$shard" \\
            --shard-iterator-type TRIM_HORIZON --output text)
        {aws} dynamodbstreams get-records --shard-iterator "$iterator"
    """
    output = subprocess.check_output(["sh", "-c", script], env=clean_environment(HOME=str(tmp_path)))
    (record,) = json.loads(output)["Records"]
    assert (record["awsRegion"], record["dynamodb"]["NewImage"]) == ("eu-west-1", key("a"))


def test_env_without_a_folder(tmp_path):
    assert_one_line(run_streamdb("env", cwd=tmp_path), "streamdb serve", "STREAMDB_ADMIN_KEY")
    supplied = run_streamdb("env", cwd=tmp_path, env={"STREAMDB_ADMIN_KEY": "me:a$b"})
    assert "export AWS_SECRET_ACCESS_KEY='a$b'" in supplied.stdout

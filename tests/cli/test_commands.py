"""The commands that talk to a running server."""

import json

import pytest

from streamdb_consumers import subscribe
from tests.support.events import put
from tests.support.server import run_streamdb
from tests.support.tables import index, table_request


@pytest.fixture
def cli(server):
    def run(*arguments):
        result = run_streamdb(*arguments, env={"STREAMDB_ENDPOINT": server.url})
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


def test_tables(cli, table_name):
    assert "at (number)" in cli("table", "create", table_name, "--key", "user", "--sort-key", "at:N")
    assert table_name in cli("table", "list").split()
    assert "2 partitions" in cli("table", "split", table_name)
    described = json.loads(cli("table", "describe", table_name, "--json"))
    assert (described["partition_key"]["name"], described["partitions"]) == ("user", 2)
    cli("table", "delete", table_name)
    assert table_name not in cli("table", "list").split()


def test_tail_shows_what_changed_or_json_lines(cli, server, table):
    url = f"/v1/tables/{table}/items/a"
    server.http.put(url, content='{"n": 1, "same": 1, "gone": true, "m": {"x": 1, "y": 1}}')
    server.http.put(
        url,
        content='{"n": 0.10000000000000000001, "same": 1, "\\u001b[2J": "\\u009b", "m": {"x": 2, "y": 1}}',
    )
    lines = cli("tail", table, "--start", "oldest", "-n", 2).splitlines()
    assert [json.loads(line)["kind"] for line in lines] == ["INSERT", "MODIFY"]
    shown = cli(
        "tail", table, "--start", "1h ago", "-n", 1, "--no-json", "--filter", '{"eventName": ["MODIFY"]}'
    )
    heading, *differences = shown.splitlines()
    assert heading.endswith(' MODIFY pk="a"')
    assert differences == [
        '  + \\x1b[2J: "\\x9b"',
        "  - gone: true",
        "  ~ m.x: 1 -> 2",
        "  ~ n: 1 -> 0.10000000000000000001",
    ]


def test_consumers(cli, server, make_table):
    table = make_table(indexes=[index("copy", ["pk"])])
    subscribe(server.url, table, group="billing").close()
    put(server, table, "a", "b")
    cli("wait", "--table", table)
    assert "paused" in cli("consumer", "pause", table, "index:copy")
    assert [line.split()[1:4] for line in cli("consumer", "list", table).splitlines()[1:]] == [
        ["index:copy", "paused", "0"],
        ["billing", "running", "2"],
    ]
    assert "running" in cli("consumer", "resume", table, "index:copy")
    assert cli("consumer", "rewind", table, "billing", "--to", "latest").split()[-2] == "0"
    cli("consumer", "delete", table, "billing")
    assert len(json.loads(cli("consumer", "list", table, "--json"))["consumers"]) == 1


def test_wait_fails_and_names_the_laggard_using_the_folders_key(start_server):
    server = start_server("--index-delay", "1h", "--auth", "required")
    dynamodb = server.client(key=server.admin_key)
    dynamodb.create_table(**table_request("things", indexes=[index("copy", ["pk"])]))
    dynamodb.put_item(TableName="things", Item={"pk": {"S": "a"}})
    result = run_streamdb("wait", "--timeout", "100ms", env={"STREAMDB_DATA": str(server.data)})
    assert result.returncode == 1 and "index:copy of table things" in result.stderr
    server.kill()
    result = run_streamdb("table", "list", "--endpoint", server.url)
    assert result.returncode == 1 and result.stderr.startswith(
        f"streamdb: Cannot reach streamdb at {server.url}"
    )

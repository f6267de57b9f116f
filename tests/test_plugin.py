"""The pytest plugin, as its users meet it."""

import gc
import subprocess
import sys
from datetime import timedelta

import boto3
import psutil
import pytest

from streamdb.engine.table import Table
from tests.support.functions import ROLE, Recorder, zipped
from tests.support.node import HOUR
from tests.support.server import clean_environment, wait_until
from tests.support.tables import all_records, index, key, stream_arn, table_request, time_to_live


@pytest.mark.parametrize("round_number", range(3))
def test_each_test_gets_an_empty_server_on_time(streamdb, tmp_path, round_number):
    dynamodb, streams, functions = map(boto3.Session().client, ("dynamodb", "dynamodbstreams", "lambda"))
    assert dynamodb.meta.endpoint_url == streamdb.endpoint
    assert (dynamodb.list_tables()["TableNames"], streams.list_streams()["Streams"]) == ([], [])
    assert functions.list_event_source_mappings()["EventSourceMappings"] == []
    assert abs(streamdb.clock.now() - tmp_path.stat().st_mtime) < HOUR

    recorder, item = Recorder(tmp_path), key(str(round_number))
    dynamodb.create_table(**table_request("things"), DeletionProtectionEnabled=True)
    code = {"ZipFile": zipped({"app.py": recorder.source()})}
    functions.create_function(
        FunctionName="f", Runtime="python3.12", Role=ROLE, Handler="app.handler", Code=code
    )
    source = stream_arn(dynamodb, "things")
    functions.create_event_source_mapping(FunctionName="f", EventSourceArn=source, StartingPosition="LATEST")
    puts = [{"Put": {"TableName": "things", "Item": item}}]
    dynamodb.transact_write_items(TransactItems=puts, ClientRequestToken="the same in each test")
    streamdb.wait()
    assert recorder.batches == [str(round_number)]
    streamdb.clock.advance(timedelta(days=400))


def test_moving_the_clock_fires_expiry_and_trimming(streamdb):
    dynamodb, streams = streamdb.client(), streamdb.client("dynamodbstreams")
    dynamodb.create_table(**table_request("things"))
    dynamodb.update_time_to_live(**time_to_live("things"))
    dynamodb.put_item(
        TableName="things", Item=key("a") | {"expires": {"N": str(int(streamdb.clock.now() + HOUR))}}
    )

    def state():
        records = all_records(streams, stream_arn(dynamodb, "things"))
        return dynamodb.scan(TableName="things")["Count"], [record["eventName"] for record in records]

    streamdb.clock.advance(HOUR / 2)
    assert state() == (1, ["INSERT"])
    streamdb.clock.advance(HOUR)
    assert state() == (0, ["INSERT", "REMOVE"])
    streamdb.clock.advance(23 * HOUR)
    assert state() == (0, ["REMOVE"])


def test_a_long_move_does_not_skip_an_expiry(streamdb):
    dynamodb = streamdb.client()
    dynamodb.create_table(**table_request("things"))
    dynamodb.update_time_to_live(**time_to_live("things"))
    expires = {"N": str(int(streamdb.clock.now() + HOUR))}
    dynamodb.put_item(TableName="things", Item=key("a") | {"expires": expires})
    streamdb.clock.advance(timedelta(days=3650))
    assert dynamodb.scan(TableName="things")["Count"] == 0


def run_pytest(folder, source, **environment):
    """As the `pytest` command does, without its folder on Python's path."""
    (folder / "tests").mkdir()
    (folder / "tests/test_user.py").write_text(source)
    command = [sys.executable, "-P", "-m", "pytest"]
    return subprocess.run(
        command, cwd=folder, env=clean_environment(**environment), capture_output=True, text=True, timeout=60
    )


def test_it_needs_no_setup_and_its_server_ends_with_pytest(tmp_path):
    source = """
import os, psutil
def test_it(streamdb):
    assert streamdb.client().list_tables()["TableNames"] == []
    open("pid", "w").write(str(psutil.Process().children()[0].pid))
    os._exit(7)
"""
    done = run_pytest(tmp_path, source)
    assert done.returncode == 7, done.stdout
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_an_aws_profile_cannot_send_a_test_elsewhere(tmp_path):
    (tmp_path / "config").write_text("[default]\nignore_configured_endpoint_urls = true\n")
    source = """
import boto3
def test_it(streamdb):
    assert boto3.client("dynamodb").meta.endpoint_url == streamdb.endpoint
"""
    done = run_pytest(tmp_path, source, AWS_CONFIG_FILE=str(tmp_path / "config"))
    assert done.returncode == 0, done.stdout


def test_boto3_carries_no_credentials_into_a_test_or_out_of_it(tmp_path):
    source = """
import boto3
def test_before():
    boto3.client("lambda", "us-east-1")
def test_it(streamdb):
    assert boto3.client("lambda").list_functions()["Functions"] == []
def test_after():
    assert boto3.DEFAULT_SESSION.get_credentials().access_key == "other"
"""
    done = run_pytest(tmp_path, source, AWS_ACCESS_KEY_ID="other", AWS_SECRET_ACCESS_KEY="other")
    assert done.returncode == 0, done.stdout


def test_the_server_imports_nothing_from_the_project(tmp_path):
    (tmp_path / "uvloop.py").write_text("raise ImportError")
    done = run_pytest(tmp_path, "def test_it(streamdb): pass")
    assert done.returncode == 0, done.stdout


def test_a_forked_process_does_not_keep_pytest_waiting(tmp_path):
    source = """
import atexit, multiprocessing, time
def test_it(streamdb):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,), daemon=True)
    child.start()
    atexit.register(lambda: print("outlived the server:", child.is_alive()))
"""
    assert "outlived the server: True" in run_pytest(tmp_path, source).stdout


async def test_a_thousand_tables_leave_nothing_behind(node):
    indexes = {"indexes": [index("global", ["s_a"])], "local_indexes": [index("local", ["pk"], ["s_a"])]}
    for n in range(1000):
        await node.create_table(sort_type="S", view_type="KEYS_ONLY" if n % 10 == 0 else None, **indexes)
        await node.call("PutItem", TableName="things", Item=key("a") | {"sk": {"S": "b"}, "s_a": {"S": "c"}})
        await node.call("DeleteTable", TableName="things")
    assert len(node.catalog.by_id) == 100  # Their streams can be read for a day.
    await node.clock.advance(25 * HOUR)
    await node.clock.advance(HOUR)
    gc.collect()
    assert not any(isinstance(each, Table) and each.group is node.catalog.group for each in gc.get_objects())
    stored = {prefix: len(list(node.folder.store.values_under(prefix.encode()))) for prefix in "cghiklnx"}
    assert stored == dict.fromkeys(stored, 0)

"""A real server, killed under load or failed by its disk."""

import itertools
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.server import wait_until
from tests.support.tables import (
    all_items,
    all_records,
    assert_stream_rebuilds,
    iterator,
    key,
    read_from,
    refused,
    stream_arn,
    table_request,
)
from tests.support.tools import require


def write_until_it_fails(dynamodb, writer, acknowledged):
    """Each round adds a new item, and counts it in the writer's own."""
    with suppress(BotoCoreError, ClientError):
        for n in itertools.count():
            dynamodb.put_item(TableName="things", Item=key(f"{writer}-{n}") | {"v": {"S": "x" * 2000}})
            acknowledged.append(f"{writer}-{n}")
            dynamodb.update_item(
                TableName="things",
                Key=key("counter"),
                UpdateExpression="ADD n :one",
                ExpressionAttributeValues={":one": {"N": "1"}},
            )
            acknowledged.append("counter")


def assert_nothing_lost(server, acknowledged):
    dynamodb = server.client()
    items = all_items(dynamodb.scan, TableName="things")
    records = all_records(server.client("dynamodbstreams"), stream_arn(dynamodb, "things"))
    assert_stream_rebuilds(records, items)
    assert {item["pk"]["S"] for item in items} >= set(acknowledged)
    count = int(dynamodb.get_item(TableName="things", Key=key("counter"))["Item"]["n"]["N"])
    assert count == sum(record["dynamodb"]["Keys"] == key("counter") for record in records)
    assert count >= acknowledged.count("counter")
    return records


def test_kill_9_under_load(start_server):
    """The small cache makes RocksDB flush and compact meanwhile."""
    server, acknowledged = start_server("--cache-size", "16MB"), []
    server.client().create_table(**table_request("things"))
    oldest = iterator(server.client("dynamodbstreams"), stream_arn(server.client(), "things"))
    for life in range(4):
        dynamodb, goal = server.client(), len(acknowledged) + 700
        with ThreadPoolExecutor(8) as pool:
            for writer in range(8):
                pool.submit(write_until_it_fails, dynamodb, f"{life}.{writer}", acknowledged)
            try:
                wait_until(lambda goal=goal: len(acknowledged) > goal)
                seen = server.client("dynamodbstreams").get_records(ShardIterator=oldest)["Records"]
            finally:
                server.kill()
        server = start_server("--cache-size", "16MB")
        records = assert_nothing_lost(server, acknowledged)
        assert records[: len(seen)] == seen
        assert read_from(server.client("dynamodbstreams"), oldest) == records


def traced(trace_file, *options):
    require("strace", "-o", "/dev/null", "true")
    return ("strace", "-f", "-y", "-o", str(trace_file), *options)


def test_each_reply_follows_a_real_sync_of_the_log(start_server, tmp_path):
    server = start_server(prefix=traced(tmp_path / "trace", "-e", "trace=write,writev,fdatasync"))
    dynamodb = server.client()
    dynamodb.create_table(**table_request("things"))
    for n in range(20):
        dynamodb.put_item(TableName="things", Item=key(str(n)))

    def steps():
        kinds = {"W": r"write\(\d+<\S+\.log>", "S": r"fdatasync\(\d+<\S+\.log>", "R": r"HTTP/1.1 200"}
        lines = (tmp_path / "trace").read_text().splitlines()
        return "".join(kind for line in lines for kind, pattern in kinds.items() if re.search(pattern, line))

    wait_until(lambda: steps().count("R") == 21)
    assert steps() == "WSR" * 21


@pytest.mark.parametrize("failure", ["fdatasync:error=EIO:when=40", "fdatasync:error=ENOSPC:when=40"])
def test_a_failed_sync_stops_the_server(start_server, tmp_path, failure):
    """Only one sync fails. A server that carried on would find the next one succeed."""
    server = start_server(
        prefix=traced(tmp_path / "trace", "-e", "trace=fdatasync", "-e", f"inject={failure}")
    )
    dynamodb, acknowledged = server.client(), []
    dynamodb.create_table(**table_request("things"))
    write_until_it_fails(dynamodb, "w", acknowledged)
    assert 30 < len(acknowledged) < 40
    assert server.process.wait(60) == 1
    assert server.stderr.splitlines()[-1].startswith("streamdb: Storage failed: IO error")
    assert_nothing_lost(start_server(), acknowledged)


def test_a_failed_write_stops_the_server(start_server):
    require("prlimit", "--version")
    server, acknowledged = start_server(prefix=("prlimit", "--fsize=500000")), []
    server.client().create_table(**table_request("things"))
    write_until_it_fails(server.client(), "w", acknowledged)
    assert server.process.wait(60) == 1 and "File too large" in server.stderr
    assert_nothing_lost(start_server(), acknowledged)


class SmallDisk:
    """A real file system of 400 MB, mounted where only this test's servers see it."""

    def __init__(self, holder, mount_point):
        self.data = mount_point / "data"
        self.prefix = ("nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials")
        self._filler = Path(f"/proc/{holder.pid}/root{mount_point}/filler")

    def fill(self, leave_bytes):
        disk = os.statvfs(self._filler.parent)
        with self._filler.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, disk.f_bavail * disk.f_frsize - leave_bytes)

    def free(self):
        self._filler.unlink()


@pytest.fixture
def small_disk(tmp_path):
    isolated = ("unshare", "--map-root-user", "--mount")
    require(*isolated, "mount", "-t", "tmpfs", "disk", str(tmp_path))
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    script = 'mount -t tmpfs -o size=400m disk "$0" && echo mounted && cat'
    command = [*isolated, "sh", "-c", script, str(mount_point)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield SmallDisk(holder, mount_point)


def test_a_nearly_full_disk_refuses_writes_until_there_is_room(start_server, small_disk):
    server = start_server(data=small_disk.data, prefix=small_disk.prefix)
    dynamodb = server.client()
    for name in ("things", "spare"):
        dynamodb.create_table(**table_request(name))
        dynamodb.put_item(TableName=name, Item=key("before"))
    small_disk.fill(leave_bytes=20_000_000)
    with refused("ServiceUnavailable", "The disk is full"):
        dynamodb.put_item(TableName="things", Item=key("refused"))
    assert dynamodb.scan(TableName="things")["Items"] == [key("before")]
    dynamodb.delete_table(TableName="spare")
    small_disk.free()
    dynamodb.put_item(TableName="things", Item=key("after"))
    records = all_records(server.client("dynamodbstreams"), stream_arn(dynamodb, "things"))
    assert [record["dynamodb"]["Keys"] for record in records] == [key("before"), key("after")]


def test_a_disk_that_really_fills_loses_nothing(start_server, small_disk):
    options = {"data": small_disk.data, "prefix": small_disk.prefix}
    server, acknowledged = start_server("--min-free-disk", "0", "--cache-size", "16MB", **options), []
    server.client().create_table(**table_request("things"))
    small_disk.fill(leave_bytes=100_000)
    write_until_it_fails(server.client(), "w", acknowledged)
    server.kill()
    assert "No space left" in server.stderr
    small_disk.free()
    assert_nothing_lost(start_server(**options), acknowledged)

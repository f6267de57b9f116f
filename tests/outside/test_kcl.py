"""The Kinesis Client Library, with its DynamoDB Streams adapter, keeps its leases in streamdb and follows
a stream through splits and rollovers."""

import json
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import clean_environment, wait_until
from tests.support.tables import (
    all_items,
    assert_stream_rebuilds,
    key,
    shards_of,
    stream_arn,
    table_request,
)

PROJECT = Path(__file__).with_name("kcl")
JAVA_OPTIONS = ["-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
HOT_KEYS = [key(f"hot{n}") for n in range(12)]


def without_empty_images(members):
    """The adapter prints an absent image as an empty one."""
    return {name: value for name, value in members.items() if value != {}}


@contextmanager
def running_worker(classpath, endpoint, arn, output):
    """Gives a function that lists the records delivered so far. KCL's log goes to the test's stderr."""
    command = ["java", *JAVA_OPTIONS, "-cp", classpath, PROJECT / "Worker.java", endpoint, arn]
    nothing = str(output.with_name("no-aws-profile"))
    environment = clean_environment(AWS_CONFIG_FILE=nothing, AWS_SHARED_CREDENTIALS_FILE=nothing)

    def delivered():
        assert worker.poll() is None, "the worker stopped"
        return [
            json.loads(line, object_hook=without_empty_images) for line in output.read_text().split("\n")[:-1]
        ]

    with output.open("w") as sink, subprocess.Popen(command, env=environment, stdout=sink) as worker:
        try:
            yield delivered
        finally:
            worker.kill()


def test_kcl_reads_through_splits_and_rollovers(maven_classpath, start_server, tmp_path):
    classpath = maven_classpath(PROJECT)
    server = start_server("--shard-lifetime", "5s")
    dynamodb, streams = server.client(), server.client("dynamodbstreams")
    dynamodb.create_table(**table_request("orders"))
    arn = stream_arn(dynamodb, "orders")
    written = 0

    def write():
        nonlocal written
        for hot in HOT_KEYS * 3:
            dynamodb.update_item(
                TableName="orders",
                Key=hot,
                UpdateExpression="ADD version :one",
                ExpressionAttributeValues={":one": {"N": "1"}},
            )
        dynamodb.delete_item(TableName="orders", Key=HOT_KEYS[written % len(HOT_KEYS)])
        written += len(HOT_KEYS) * 3 + 1

    def split():
        server.http.post("/v1/tables/orders/split").raise_for_status()

    def open_shards():
        shards = shards_of(streams, arn)
        return {s["ShardId"] for s in shards if "EndingSequenceNumber" not in s["SequenceNumberRange"]}

    write()
    split()
    write()
    with running_worker(classpath, server.url, arn, tmp_path / "records") as delivered:
        wait_until(lambda: len(delivered()) >= written, 120)
        write()
        split()
        write()
        before = open_shards()
        wait_until(lambda: before.isdisjoint(open_shards()))
        write()
        wait_until(lambda: len(delivered()) >= written, 120)
        records = delivered()

    assert len(records) == written
    assert_stream_rebuilds(records, all_items(dynamodb.scan, TableName="orders"))
    children = Counter(shard["ParentShardId"] for shard in shards_of(streams, arn)[1:])
    assert list(children.values()).count(2) >= 3
    leases = {lease["leaseKey"]["S"]: lease for lease in all_items(dynamodb.scan, TableName="leases")}
    assert leases[next(iter(children))]["checkpoint"] == {"S": "SHARD_END"}
    assert (server.stop(), server.stderr) == (0, "")

"""What time does to streams, on a clock that the test moves."""

import base64
import random
from contextlib import suppress

import pytest

from streamdb.model.errors import ExpiredIterator, NotFound, Trimmed
from streamdb.storage import keys
from tests.support.node import HOUR, ManualClock, running_node
from tests.support.server import wait_until
from tests.support.tables import all_records, key, stream_arn, table_request


def values_in(records):
    return "".join(record["dynamodb"]["NewImage"]["v"]["S"] for record in records)


async def test_at_timestamp_starts_at_the_first_change_since_then(node):
    arn = await node.create_table()
    start_seconds = node.clock.micros / 1e6
    for value in "abcdefg":
        await node.put("k", value)
        await node.clock.advance(10)
    for offset, expected in ((-5, "abcdefg"), (20, "cdefg"), (20.5, "defg"), (60, "g"), (70, "")):
        token = await node.iterator(arn, "AT_TIMESTAMP", Timestamp=start_seconds + offset)
        assert values_in(await node.read_from(token)) == expected


async def test_an_iterator_lasts_15_minutes_and_each_page_renews_it(node):
    token = await node.iterator(await node.create_table())
    await node.clock.advance(14 * 60)
    renewed = (await node.call("GetRecords", ShardIterator=token))["NextShardIterator"]
    await node.clock.advance(2 * 60)
    assert await node.read_from(renewed) == []
    with pytest.raises(ExpiredIterator):
        await node.read_from(token)


async def test_records_are_trimmed_after_24_hours_and_readers_are_told(node):
    arn = await node.create_table()
    await node.put("k", "a")
    await node.put("k", "b")
    await node.clock.advance(HOUR)
    await node.put("k", "c")
    await node.clock.advance(23 * HOUR - 1)
    first, second, _ = (record["dynamodb"]["SequenceNumber"] for record in await node.records(arn))
    shards, overtaken = await node.shards(arn), await node.iterator(arn)

    await node.clock.advance(2)
    assert values_in(await node.records(arn)) == "c"
    assert await node.shards(arn) == shards
    with pytest.raises(Trimmed):
        await node.read_from(overtaken)
    for kind, number in (("AT_SEQUENCE_NUMBER", second), ("AFTER_SEQUENCE_NUMBER", first)):
        with pytest.raises(Trimmed):
            await node.iterator(arn, kind, SequenceNumber=number)
    nothing_missed = await node.iterator(arn, "AFTER_SEQUENCE_NUMBER", SequenceNumber=second)
    assert values_in(await node.read_from(nothing_missed)) == "c"
    assert len(list(node.folder.store.values_under(keys.LOG))) == 1


async def test_positions_keep_rising_after_an_emptied_log_and_a_clock_set_back(tmp_path):
    async with running_node(tmp_path) as node:
        arn = await node.create_table()
        await node.put("k", "a")
        (before,) = await node.records(arn)
        await node.clock.advance(25 * HOUR)
    async with running_node(tmp_path, ManualClock(micros=1_000_000_000_000_000)) as node:
        await node.put("k", "b")
        (after,) = await node.records(arn)
        assert await node.create_table("other") > arn.replace("things", "other")
    assert after["dynamodb"]["SequenceNumber"] > before["dynamodb"]["SequenceNumber"]
    assert (
        after["dynamodb"]["ApproximateCreationDateTime"] >= before["dynamodb"]["ApproximateCreationDateTime"]
    )
    assert after["eventID"] != before["eventID"]


async def test_nothing_crosses_generations_of_a_table_and_nothing_is_left_of_them(tmp_path):
    clock, expected = ManualClock(), {}
    for generation in "abcde":
        async with running_node(tmp_path, clock) as node:
            expected[await node.create_table()] = generation
            assert await node.items() == []
            await node.put("k", generation)
            await node.call("UpdateTable", TableName="things", StreamSpecification={"StreamEnabled": False})
            await node.put("k", "unseen")
            await node.call("DeleteTable", TableName="things")
    async with running_node(tmp_path, clock) as node:
        await clock.advance(23 * HOUR)
        assert {arn: values_in(await node.records(arn)) for arn in expected} == expected
        assert len(expected) == 5
        await clock.advance(2 * HOUR)
        assert (await node.call("ListStreams"))["Streams"] == []
        with pytest.raises(NotFound):
            await node.shards(next(iter(expected)))
        for prefix in (b"c", b"h", b"i", b"l"):
            assert list(node.folder.store.values_under(prefix)) == []


async def test_the_log_of_a_table_without_a_stream_is_kept_only_briefly(node):
    await node.create_table(view_type=None)
    await node.put("k")
    await node.clock.advance(14 * 60)
    assert len(list(node.folder.store.values_under(keys.LOG))) == 1
    await node.clock.advance(2 * 60)
    assert list(node.folder.store.values_under(keys.LOG)) == []


def test_disk_space_comes_back(start_server):
    def used_mb():
        sizes = []
        for path in (server.data / "store").iterdir():
            with suppress(FileNotFoundError):
                sizes.append(path.stat().st_size)
        return sum(sizes) / 2**20

    def stream_is_empty():
        with suppress(streams.exceptions.TrimmedDataAccessException):
            return all_records(streams, arn) == []

    server = start_server()
    server.client().create_table(**table_request("things"))
    for n in range(100):
        noise = base64.b64encode(random.Random(n).randbytes(250_000)).decode()
        server.post(
            "PutItem", {"TableName": "things", "Item": key("k") | {"v": {"S": noise}}}
        ).raise_for_status()
    server.stop()
    assert used_mb() > 50

    server = start_server("--stream-retention", "1s")
    streams, arn = server.client("dynamodbstreams"), stream_arn(server.client(), "things")
    wait_until(lambda: used_mb() < 5 and stream_is_empty())
    assert server.client().get_item(TableName="things", Key=key("k"))["Item"]["v"]["S"] == noise

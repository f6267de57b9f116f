"""Windows and ages, with real handlers and a clock that the test moves."""

import json

import pytest

from streamdb.model.errors import Unavailable
from streamdb_consumers import control
from tests.support.functions import keys_in
from tests.support.node import HOUR, ManualClock, let_others_run, running_node, until
from tests.support.tables import key

COUNTING = "return {'state': {'count': event['state'].get('count', 0) + len(records)}}"
MINUTE_START = 1_750_000_020_000_000


@pytest.fixture
async def node(tmp_path):
    async with running_node(tmp_path / "data", ManualClock(MINUTE_START)) as running:
        await running.create_table()
        yield running


def windows(recorder):
    """Each call's keys, the minute of its window, the count that it was given, and whether it is the last."""
    return [
        (
            "".join(keys_in(e)),
            e["window"]["start"][14:16],
            e["state"].get("count", 0),
            e["isFinalInvokeForWindow"],
        )
        for e in recorder.events
    ]


async def test_a_batch_goes_when_it_is_full_or_its_window_ends(node, recorder):
    await node.deploy(recorder.source(), BatchSize=3, MaximumBatchingWindowInSeconds=10)
    for pk in "abcd":
        await node.put(pk)
    await until(lambda: recorder.batches)
    await node.clock.advance(9)
    await node.put("e")
    await let_others_run()
    await node.clock.advance(1)
    await node.wait()
    assert recorder.batches == ["abc", "de"]


async def test_old_records_are_dead_letters_and_their_neighbours_still_go(node, recorder):
    await node.put("a")
    await node.clock.advance(50)
    await node.put("b")
    name = await node.deploy(recorder.source("assert 'a' not in keys"), MaximumRecordAgeInSeconds=60)
    await until(lambda: node.catalog.live_tables()[0].consumers[name].error)
    await node.clock.advance(11)
    await node.wait()
    (letter,) = await node.dead_letters()
    assert (recorder.batches, keys_in(json.loads(letter.event))) == (["ab", "b"], ["a"])
    assert letter.failure["requestContext"]["condition"] == "RecordAgeExceeded"
    assert "responseContext" not in letter.failure


async def test_an_old_item_is_not_too_old_for_a_snapshot(node, recorder):
    await node.put("a")
    await node.clock.advance(HOUR)
    await node.deploy(recorder.source(), start="snapshot", MaximumRecordAgeInSeconds=60)
    await node.wait()
    assert (recorder.batches, await node.dead_letters()) == (["a"], [])


async def test_a_trigger_that_is_a_day_behind_loses_nothing_even_with_its_table_gone(node, recorder):
    name = await node.deploy(recorder.source(), Enabled=False)
    await node.put("a")
    await node.split()
    await node.put("b")
    table = await node.catalog.table("things")
    await node.call("DeleteTable", TableName="things")
    for _ in range(3):
        await node.clock.advance(13 * HOUR)
    assert (await node.call("ListStreams"))["Streams"] == []
    await table.consumers[name].set_paused(False)
    await until(lambda: not table.consumers[name].checkpoint.durable.cursors)
    assert recorder.batches == ["a", "b"]

    await node.triggers.remove(*node.triggers)
    await node.clock.advance(HOUR)
    assert node.catalog.by_id == {}


async def test_tumbling_windows(node, recorder):
    for pk, seconds in zip("abcd", (1, 1, 60, 0), strict=True):
        await node.put(pk)
        await node.clock.advance(seconds)
    await node.deploy(recorder.source(COUNTING), TumblingWindowInSeconds=60, BatchSize=2)
    await node.wait()
    await node.clock.advance(60)
    await until(lambda: len(recorder.events) == 5)
    assert windows(recorder) == [
        ("ab", "07", 0, False),
        ("c", "07", 2, False),
        ("", "07", 3, True),
        ("d", "08", 0, False),
        ("", "08", 1, True),
    ]
    first = recorder.events[0]
    assert first["window"] == {"start": "2025-06-15T15:07:00Z", "end": "2025-06-15T15:08:00Z"}
    assert first["shardId"] == (await node.shards(first["eventSourceARN"]))[0]["ShardId"]
    assert first["isWindowTerminatedEarly"] is False


async def test_a_windows_state_survives_a_restart_but_not_a_split_or_a_rewind(tmp_path, recorder):
    async with running_node(tmp_path / "data", ManualClock(MINUTE_START)) as node:
        await node.create_table()
        await node.put("a")
        name = await node.deploy(recorder.source(COUNTING), TumblingWindowInSeconds=60)
        await node.wait()
    async with running_node(tmp_path / "data", ManualClock(MINUTE_START + 1)) as node:
        await node.put("b")
        await node.wait()
        await control.rewind(node.catalog, "things", name, "oldest")
        await node.wait()
        await node.split()
        await node.put("c")
        await node.wait()
    assert [(keys, count) for keys, _, count, _ in windows(recorder)] == [
        ("a", 0),
        ("b", 1),
        ("ab", 0),
        ("", 2),
        ("c", 0),
    ]


async def test_too_much_state_ends_a_window_early(node, recorder):
    await node.put_many([key("a"), key("b")])
    body = "return {'state': {'big': 'x' * 2**20 * (keys == ['a'])}}"
    await node.deploy(recorder.source(body), TumblingWindowInSeconds=60, BatchSize=1)
    await node.wait()
    seen = [(keys_in(e), e["isWindowTerminatedEarly"], bool(e["state"])) for e in recorder.events]
    assert seen == [(["a"], False, False), ([], True, True), (["b"], False, False)]


async def test_a_call_without_state_fails_and_a_failed_final_call_keeps_its_state(node, recorder):
    await node.put_many([key("a"), key("b")])
    body = "assert records\nreturn {'state': {'count': 7}} if keys == ['a'] else {}"
    await node.deploy(recorder.source(body), TumblingWindowInSeconds=60, BatchSize=1, MaximumRetryAttempts=0)
    await node.wait()
    await node.clock.advance(60)
    await until(lambda: node.triggers.dead_letters.count("watcher") == 2)
    stateless, final = await node.dead_letters()
    assert "no `state`" in stateless.summary.error
    assert (json.loads(final.event)["state"], final.summary.record_count) == ({"count": 7}, 0)


async def test_a_batch_window_ends_before_its_records_are_too_old(node, recorder):
    await node.deploy(recorder.source(), MaximumBatchingWindowInSeconds=300, MaximumRecordAgeInSeconds=60)
    await node.put("a")
    await let_others_run()
    await node.clock.advance(56)
    await node.wait()
    assert recorder.batches == ["a"]


async def test_a_full_disk_puts_a_dead_letter_off(node, recorder, monkeypatch):
    refusals = []

    def refuse(_letter):
        refusals.append(node.clock.steady_seconds())
        raise Unavailable("planted")

    await node.put("a")
    await node.clock.advance(61)
    with monkeypatch.context() as patch:
        patch.setattr(node.triggers.dead_letters, "stage", refuse)
        await node.deploy(recorder.source(), MaximumRecordAgeInSeconds=60)
        await let_others_run()
    await node.clock.advance(1)
    await node.wait()
    assert (len(refusals), len(await node.dead_letters())) == (1, 1)

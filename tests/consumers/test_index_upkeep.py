"""Indexes through races, crashes, lag and splits."""

import asyncio
import random
from contextlib import suppress

import pytest

from streamdb.model import limits
from streamdb.model.errors import InUse, Invalid, LimitExceeded, Throttled, WaitTimeout
from streamdb_consumers import control
from streamdb_consumers.indexes import IndexWriter
from tests.support.node import HOUR, ManualClock, let_others_run, running_node, until
from tests.support.power import PowerSupply
from tests.support.tables import adding, assert_stream_rebuilds, dropping, identity, index, key

BY_COLOUR = index("by-colour", ["s_colour"])
CONSUMER = "index:by-colour"


def coloured(pk, colour="red"):
    return key(str(pk)) | {"s_colour": {"S": colour}}


async def assert_index_equals_table(node):
    await node.wait()
    expected = [item for item in await node.items() if "S" in item.get("s_colour", {})]
    assert sorted(await node.items(IndexName="by-colour"), key=identity) == sorted(expected, key=identity)
    described = (await node.call("DescribeTable", TableName="things"))["Table"]
    assert described["ItemCount"] == len(await node.items())
    assert described["GlobalSecondaryIndexes"][0]["ItemCount"] == len(expected)


async def churn(node, generator):
    while True:
        pk = generator.randrange(600)
        with suppress(Throttled):
            if generator.random() < 0.3:
                await node.call("DeleteItem", TableName="things", Key=key(str(pk)))
            else:
                await node.call("PutItem", TableName="things", Item=coloured(pk, generator.choice("ab")))
        await asyncio.sleep(0)


@pytest.mark.parametrize("applies_first", [None, False], ids=["plain", "with void commits"])
@pytest.mark.parametrize("seed", range(3))
async def test_a_backfill_races_writes_splits_and_power_cuts(tmp_path, seed, applies_first, monkeypatch):
    monkeypatch.setattr(limits, "SLICE_BYTES", 100)  # A snapshot of many small chunks.
    generator, clock, interrupted_backfills = random.Random(seed), ManualClock(), 0

    async def sometimes_void():
        if generator.random() < 0.05:
            raise Throttled("void")

    for life in range(6):
        async with running_node(tmp_path / str(life), clock, applies_first) as node:
            if life == 0:
                arn = await node.create_table()
                await node.put_many(
                    [coloured(n) for n in range(600)] + [key("unfit") | {"s_colour": {"N": "1"}}]
                )
            elif life == 5:
                await assert_index_equals_table(node)
                assert_stream_rebuilds(await node.records(arn), await node.items())
                break
            power = PowerSupply(node.folder)
            writers = [asyncio.create_task(churn(node, generator)) for _ in range(8)]
            if life == 3:
                await assert_no_ghosts(node, writers)
                writers = [asyncio.create_task(churn(node, generator)) for _ in range(8)]
                await node.call("UpdateTable", **dropping("things", "by-colour"))
            table = await node.catalog.table("things")
            if life in (0, 3):
                await node.call("UpdateTable", **adding("things", BY_COLOUR))
            else:
                await node.split()
            if applies_first is False:
                node.journal.pause = sometimes_void
            checkpoint = table.consumers[CONSUMER].checkpoint
            for _ in range(generator.randint(1, 5)):
                before = checkpoint.durable.cursors
                while checkpoint.durable.cursors == before:
                    await asyncio.sleep(0)
            interrupted_backfills += table.consumers[CONSUMER].in_snapshot
            power.cut(tmp_path / str(life + 1), generator)
            await stop(writers)
    assert interrupted_backfills or applies_first is None  # Only a steered journal sets the pace.


async def stop(tasks):
    for task in tasks:
        assert task.cancel(), task.result()
    await asyncio.wait(tasks)


async def assert_no_ghosts(node, writers):
    await node.wait()
    await stop(writers)
    await node.catalog.group.drain()
    await assert_index_equals_table(node)


async def test_while_an_index_backfills(node, monkeypatch):
    monkeypatch.setattr(limits, "INDEX_CATCH_UP_SECONDS", 0.01)
    await node.create_table()
    await node.put_many([coloured(n) for n in range(10)])
    monkeypatch.setattr(IndexWriter, "run", lambda *_: asyncio.Future())
    await node.call("UpdateTable", **adding("things", BY_COLOUR))
    described = (await node.call("DescribeTable", TableName="things"))["Table"]
    (backfilling,) = described["GlobalSecondaryIndexes"]
    assert (described["TableStatus"], backfilling["IndexStatus"], backfilling["Backfilling"]) == (
        "ACTIVE",
        "CREATING",
        True,
    )
    with pytest.raises(Invalid, match="backfilling"):
        await node.items(IndexName="by-colour")
    with pytest.raises(LimitExceeded):
        await node.call("UpdateTable", **adding("things", index("other", ["s_other"])))
    with pytest.raises(InUse):
        await node.call("DeleteTable", TableName="things")
    await node.call("UpdateTable", **dropping("things", "by-colour"))
    assert list(node.folder.store.values_under(b"k")) == []


async def test_a_lagging_index_throttles_writes_and_slows_no_other(tmp_path):
    async with running_node(tmp_path, index_max_lag=5) as node:
        await node.create_table(indexes=[BY_COLOUR, index("other", ["s_colour"])])
        await node.set_paused(CONSUMER, True)
        for n in range(5):
            await node.put_many([coloured(n)])
            await node.clock.advance(1)
        with pytest.raises(Throttled, match="by-colour is 5 changes behind"):
            await node.put("refused")
        await node.wait()
        assert len(await node.items(IndexName="other")) == 5
        status = await node.status(CONSUMER)
        assert (status.state, status.lag_records, status.lag_seconds) == ("paused", 5, 5)

        await node.set_paused(CONSUMER, False)
        await assert_index_equals_table(node)
        await node.put("taken")


async def test_index_delay_adds_lag_and_wait_names_the_laggard(tmp_path):
    async with running_node(tmp_path, index_delay="5s") as node:
        await node.create_table(indexes=[BY_COLOUR])
        await node.put_many([coloured("a")])
        await node.clock.advance(4)
        with pytest.raises(WaitTimeout, match="index:by-colour of table things is still 1 changes behind"):
            await node.wait(timeout_seconds=0.05)
        assert await node.items(IndexName="by-colour") == []
        await node.clock.advance(1.1)
        await assert_index_equals_table(node)


async def test_a_crashing_worker_is_shown_and_restarted(node, monkeypatch):
    def crash(self, batch):
        raise ZeroDivisionError("planted")

    await node.create_table(indexes=[BY_COLOUR])
    with monkeypatch.context() as patch:
        patch.setattr(IndexWriter, "stage", crash)
        await node.put_many([coloured("a")])
        await let_others_run()
        status = await node.status(CONSUMER)
        assert status.state == "retrying" and "planted" in status.error
    await assert_index_equals_table(node)
    assert (await node.status(CONSUMER)).error is None


@pytest.mark.parametrize(("budget", "rebuilds"), [("1MB", False), ("1KB", True)])
async def test_an_index_that_is_a_day_behind_catches_up_or_is_rebuilt(tmp_path, budget, rebuilds, caplog):
    clock = ManualClock()
    async with running_node(tmp_path, clock, consumer_log_budget=budget) as node:
        arn = await node.create_table(indexes=[BY_COLOUR])
        await node.put_many([coloured("gone")])
        await node.wait()
        await node.set_paused(CONSUMER, True)
        await node.call("DeleteItem", TableName="things", Key=key("gone"))
        await node.split()
        await node.put_many([coloured(n) for n in range(50)])
        await clock.advance(25 * HOUR)
        assert await node.records(arn) == []
    assert ("begins again from a snapshot" in caplog.text) is rebuilds
    async with running_node(tmp_path, clock) as node:
        await node.set_paused(CONSUMER, False)
        await assert_index_equals_table(node)
        await clock.advance(25 * HOUR)
        assert list(node.folder.store.values_under(b"l")) == []
        assert len(list(node.folder.store.values_under(b"i"))) == 100
        assert len(list(node.folder.store.values_under(b"h"))) == 2


async def test_rewinding_rebuilds_an_index(node):
    await node.create_table(indexes=[BY_COLOUR])
    await node.put_many([coloured(n) for n in range(5)])
    assert (await control.rewind(node.catalog, "things", CONSUMER, "oldest")).name == CONSUMER
    await assert_index_equals_table(node)
    with pytest.raises(Invalid, match="cannot skip"):
        await control.rewind(node.catalog, "things", CONSUMER, "latest")


async def test_work_in_flight_never_reaches_a_table_made_again(node):
    for generation in "abcd":
        await node.create_table(indexes=[BY_COLOUR])
        await node.put_many([coloured(f"{generation}{n}") for n in range(50)])
        if generation != "d":
            await node.call("DeleteTable", TableName="things")
    await assert_index_equals_table(node)
    assert len(list(node.folder.store.values_under(b"i"))) == 100


async def test_a_worker_stages_nothing_behind_its_tables_deletion(tmp_path):
    async with running_node(tmp_path, applies_first=True, index_delay="1s") as node:
        await node.create_table(indexes=[BY_COLOUR])
        await node.put_many([coloured("a")])
        await node.clock.advance(0)
        release = node.journal.hold()
        deleting = asyncio.ensure_future(node.call("DeleteTable", TableName="things"))
        await let_others_run()
        advancing = asyncio.ensure_future(node.clock.advance(2))
        await until(lambda: node.clock.steady_seconds() == 2)
        await let_others_run()
        release.set_result(None)
        await asyncio.gather(deleting, advancing, node.catalog.group.drain())
        assert [*node.folder.store.values_under(b"i"), *node.folder.store.values_under(b"k")] == []


async def test_a_worker_stays_awake_when_a_spent_partition_is_dropped(node):
    await node.create_table(indexes=[BY_COLOUR], view_type=None)
    await node.put_many([coloured(n) for n in range(400)])
    await node.split()
    await node.wait()
    await node.clock.advance(HOUR)
    await asyncio.gather(node.clock.advance(24 * HOUR), node.put_many([coloured("last")]))  # In one commit.
    await assert_index_equals_table(node)
    assert len((await node.catalog.table("things")).partitions) == 2


async def test_index_delay_counts_from_each_change(tmp_path):
    async with running_node(tmp_path, index_delay="5s") as node:
        await node.create_table(indexes=[BY_COLOUR])
        await node.split()
        for names in ("abcdef", "uvwxyz"):
            await node.put_many([coloured(name) for name in names])
            await node.clock.advance(3)
        checkpoint = (await node.catalog.table("things")).consumers[CONSUMER].checkpoint
        await until(lambda: checkpoint.durable.entry_count == 6)
        assert {item["pk"]["S"] for item in await node.items(IndexName="by-colour")} == set("abcdef")

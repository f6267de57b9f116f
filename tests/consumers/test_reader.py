"""The one way of reading a table that every consumer shares."""

import asyncio
import json
import random

import pytest

from streamdb.model.errors import Invalid, Trimmed
from streamdb_consumers.reader import Reader
from streamdb_consumers.starts import cursors_for
from tests.support.node import HOUR, let_others_run, running_node
from tests.support.tables import identity, key


def values_from(table, start):
    cursors, reader, values = cursors_for(table, start), Reader(table), []
    while batch := reader.read(cursors):
        values += [json.loads(change.new_json)["v"]["S"] for change in batch.changes]
        cursors = batch.advance(cursors)
    return "".join(values)


@pytest.mark.parametrize("checkpoints_lag", [False, True], ids=["exactly once", "at least once"])
@pytest.mark.parametrize("seed", range(5))
async def test_a_snapshot_joins_the_log_exactly(node, seed, checkpoints_lag):
    """The reader is restarted at random, also in the middle of batches, while writes and splits go on."""
    generator, seen = random.Random(seed), {}
    await node.create_table()
    await node.put_many([key(str(n)) for n in range(80)])
    table = await node.catalog.table("things")
    cursors = checkpoint = cursors_for(table, "snapshot")
    reader = Reader(table)
    for step in range(10_000):
        for _ in range(generator.randrange(3) if step < 150 else 0):
            pk = str(generator.randrange(100))
            deleting = generator.random() < 0.4
            await (
                node.call("DeleteItem", TableName="things", Key=key(pk))
                if deleting
                else node.put(pk, str(step))
            )
        if step in (5, 15, 40):
            await node.split()
        if (batch := reader.read(cursors, max_count=4)) is None:
            if step >= 150:
                break
            continue
        count = generator.choice([len(batch.changes), generator.randint(0, len(batch.changes))])
        for change in batch.changes[:count]:
            before = seen.pop(identity(json.loads(change.key_json)), b"")
            assert checkpoints_lag or before == change.old_json
            if change.new_json:
                seen[identity(json.loads(change.key_json))] = change.new_json
        if count == len(batch.changes):
            cursors = batch.advance(cursors)
        elif count:
            cursors = cursors | {batch.partition: batch.cursor_after(count - 1)}
        if not checkpoints_lag or generator.random() < 0.3:
            checkpoint = cursors
        if generator.random() < 0.15:
            cursors, reader = checkpoint, Reader(table, may_repeat=checkpoints_lag)
    assert {name: json.loads(image) for name, image in seen.items()} == {
        identity(i): i for i in await node.items()
    }
    assert len(cursors) == 8


async def test_a_snapshot_shows_nothing_before_it_is_durable(tmp_path):
    async with running_node(tmp_path, applies_first=True) as node:
        await node.create_table()
        await node.put("k", "a")
        table, release = await node.catalog.table("things"), node.journal.hold()
        write = asyncio.ensure_future(node.put("k", "b"))
        await let_others_run()
        assert values_from(table, "snapshot") == ""
        release.set_result(None)
        await write
        assert values_from(table, "snapshot") == "b"


async def test_starting_points_across_splits_and_trimming(node):
    await node.create_table()
    table = await node.catalog.table("things")
    for value in "abcd":
        await node.put("k", value)
        await node.clock.advance(HOUR)
        await node.split()
    starts = {
        "oldest": "abcd",
        "latest": "",
        "snapshot": "d",
        "150m ago": "cd",
        "2001-01-01T00:00:00Z": "abcd",
    }
    assert {start: values_from(table, start) for start in starts} == starts
    overtaken = cursors_for(table, "oldest")

    await node.clock.advance(21.5 * HOUR)
    assert values_from(table, "oldest") == values_from(table, "24h ago") == "cd"
    with pytest.raises(Trimmed):
        values_from(table, "25h ago")
    with pytest.raises(Trimmed):
        Reader(table).read(overtaken)
    for start, problem in {
        "2999-01-01T00:00:00Z": "future",
        "2025-01-01T00:00": "zone",
        "soon": "a time",
    }.items():
        with pytest.raises(Invalid, match=problem):
            cursors_for(table, start)


async def test_splits_of_an_emptied_log_are_no_gap(node):
    await node.create_table(view_type=None)
    table = await node.catalog.table("things")
    cursors = cursors_for(table, "latest")
    await node.split()
    await node.split()
    await node.clock.advance(60)
    while batch := Reader(table).read(cursors):
        cursors = batch.advance(cursors)
    assert cursors == cursors_for(table, "latest")

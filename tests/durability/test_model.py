"""Seeded clients race on a few keys, through void commits and power cuts. Then P1 to P4 are checked.

Every write stamps its item with a mark of its own, so the stream gives each key one order of states, and
every call must fit into that order between its start and its end.
"""

import asyncio
import itertools
import json
import math
import random
from collections import defaultdict
from dataclasses import dataclass

import pytest

from streamdb.model.errors import ConditionFailed, Throttled
from tests.support.node import ManualClock, running_node
from tests.support.power import PowerSupply
from tests.support.tables import assert_stream_rebuilds, key

KEYS = "abcd"
UNKNOWN = object()


@dataclass
class Call:
    key: str
    started: int
    ended: float = math.inf
    wrote: object = UNKNOWN
    """The mark that it tried to write, or None for a delete."""
    saw: object = UNKNOWN
    refused: bool = False


def mark_of(item):
    return item and item["mark"]["S"]


class Clients:
    def __init__(self, generator):
        self.generator = generator
        self.calls = []
        self.seen_records = []
        self._ticks = itertools.count()

    async def write_and_read(self, node):
        while True:
            call = Call(self.generator.choice(KEYS), next(self._ticks))
            self.calls.append(call)
            try:
                await self.generator.choice([self._put, self._add, self._add, self._delete, self._read])(
                    node, call
                )
            except Throttled:
                call.refused = True
            call.ended = next(self._ticks)
            await asyncio.sleep(0)

    async def _put(self, node, call):
        call.wrote = str(call.started)
        item = key(call.key) | {"mark": {"S": call.wrote}}
        if self.generator.random() < 0.5:
            await node.call("BatchWriteItem", RequestItems={"things": [{"PutRequest": {"Item": item}}]})
            return
        try:
            await node.call(
                "PutItem",
                TableName="things",
                Item=item,
                ConditionExpression="attribute_not_exists(pk)",
                ReturnValuesOnConditionCheckFailure="ALL_OLD",
            )
            call.saw = None
        except ConditionFailed as failure:
            call.refused, call.saw = True, mark_of(json.loads(failure.item_json))

    async def _add(self, node, call):
        call.wrote = str(call.started)
        reply = await node.call(
            "UpdateItem",
            TableName="things",
            Key=key(call.key),
            UpdateExpression="SET mark = :mark, l = list_append(if_not_exists(l, :none), :marks) ADD n :one",
            ExpressionAttributeValues={
                ":mark": {"S": call.wrote},
                ":marks": {"L": [{"S": call.wrote}]},
                ":none": {"L": []},
                ":one": {"N": "1"},
            },
            ReturnValues="ALL_OLD",
        )
        call.saw = mark_of(reply.get("Attributes"))

    async def _delete(self, node, call):
        call.wrote = None
        reply = await node.call("DeleteItem", TableName="things", Key=key(call.key), ReturnValues="ALL_OLD")
        call.saw = mark_of(reply.get("Attributes"))

    async def _read(self, node, call):
        if self.generator.random() < 0.5:
            item = (await node.call("GetItem", TableName="things", Key=key(call.key))).get("Item")
        else:
            item = next((item for item in await node.items() if item["pk"]["S"] == call.key), None)
        call.saw = mark_of(item)

    async def follow(self, node, arn):
        token = await node.iterator(arn)
        self.seen_records = []
        while True:
            page = await node.call("GetRecords", ShardIterator=token)
            self.seen_records += page["Records"]
            token = page["NextShardIterator"]
            await asyncio.sleep(0)


def assert_linearizable(calls, records):
    states = defaultdict(lambda: [None])
    for record in records:
        states[record["dynamodb"]["Keys"]["pk"]["S"]].append(mark_of(record["dynamodb"].get("NewImage")))
    for name, marks in states.items():
        own = [call for call in calls if call.key == name]
        written = [mark for mark in marks if mark]
        assert len(set(written)) == len(written), "a write was applied twice"
        assert set(written) <= {call.wrote for call in own if not call.refused}, "a refused write took effect"
        placed = []
        for call in (call for call in own if call.ended < math.inf):
            floor = max((index for ended, index in placed if ended < call.started), default=0)
            if isinstance(call.wrote, str) and not call.refused:
                assert call.wrote in marks, "an acknowledged write is lost"
                index = marks.index(call.wrote)
                assert index > floor and call.saw in (UNKNOWN, marks[index - 1])
            elif call.saw is not UNKNOWN:
                assert call.saw in marks[floor:], "a call saw a stale state, or one that a crash took back"
                assert call.saw is None or int(call.saw) < call.ended
                index = marks.index(call.saw, floor)
                if call.wrote is None and call.saw is not None:
                    index += 1
                    assert marks[index : index + 1] == [None], "an acknowledged delete is lost"
            else:
                continue
            placed.append((call.ended, index))


@pytest.mark.parametrize("applies_first", [None, True, False], ids=["plain", "apply first", "append first"])
@pytest.mark.parametrize("seed", range(3))
async def test_the_stream_explains_every_call_and_rebuilds_the_table(tmp_path, seed, applies_first):
    generator, clock = random.Random(seed), ManualClock()
    clients = Clients(generator)

    async def sometimes_void():
        await asyncio.sleep(0)
        if generator.random() < 0.1:
            raise Throttled("void")

    for life in range(8):
        clock.micros += generator.randint(-(10**9), 10**9)
        async with running_node(tmp_path / str(life), clock, applies_first) as node:
            if life == 0:
                arn = await node.create_table()
            records = await node.records(arn)
            assert records[: len(clients.seen_records)] == clients.seen_records
            assert_stream_rebuilds(records, await node.items())
            assert_linearizable(clients.calls, records)

            power = PowerSupply(node.folder)
            if applies_first is False:
                node.journal.pause = sometimes_void
            tasks = [asyncio.create_task(clients.write_and_read(node)) for _ in range(6)]
            tasks.append(asyncio.create_task(clients.follow(node, arn)))
            for step in range(generator.randint(1, 2)):
                if step:
                    node.folder.store.flush()
                goal = len(clients.calls) + generator.randint(1, 120)
                while len(clients.calls) < goal and not any(task.done() for task in tasks):
                    await asyncio.sleep(0)
            power.cut(tmp_path / str(life + 1), generator)
            for task in tasks:
                assert task.cancel(), task.result()
            await asyncio.wait(tasks)
    assert len(records) > 50

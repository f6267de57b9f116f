"""Three regions take writes through every kind of trouble, as a seed decides. Then they must agree."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass

import pytest

from streamdb.model.errors import Refusal
from tests.support.node import HOUR
from tests.support.regions import AP, EU, US, running_world
from tests.support.tables import assert_stream_rebuilds, index, key, time_to_live

MAX_SKEW_MICROS = 4_000_000
ROUNDS = 40


@dataclass
class Write:
    key: str
    mark: str | None
    """None for a delete."""
    expires: bool
    earliest_micros: int
    latest_micros: int
    is_acknowledged: bool = False
    replaced: str | None = None


class Simulation:
    def __init__(self, world):
        self.world, self.generator, self.writes = world, world.generator, []
        self._marks = map(str, itertools.count())

    async def write(self, region):
        node, generator = self.world[region], self.generator
        pk = f"k{generator.randrange(generator.choice([4, 150]))}"
        mark, expires = generator.choice([next(self._marks)] * 2 + [None]), generator.random() < 0.15
        now_micros = node.clock.micros
        # A hybrid clock runs ahead of its own region's, up to the fastest.
        write = Write(pk, mark, expires, now_micros, now_micros + MAX_SKEW_MICROS + 1_000_000)
        self.writes.append(write)
        item = key(pk) | {"v": {"S": mark}, "s_group": {"S": generator.choice("ab")}}
        item |= {"expires": {"N": str(now_micros // 1_000_000 + 20)}} if expires else {}
        request = {"Key": key(pk)} if mark is None else {"Item": item}
        with suppress(Refusal):
            operation = "DeleteItem" if mark is None else "PutItem"
            reply = await node.call(operation, TableName="things", ReturnValues="ALL_OLD", **request)
            write.is_acknowledged = True
            write.replaced = reply.get("Attributes", {}).get("v", {}).get("S")

    async def traffic(self):
        async def client(region):
            for _ in range(self.generator.randrange(8)):
                await self.write(region)

        await asyncio.gather(*map(client, list(self.world.nodes) * 2))

    async def trouble(self):
        world, generator = self.world, self.generator
        region, other = generator.sample(list(world.nodes), 2)
        match generator.choice(["cut", "isolate", "heal", "heal", "heal", "crash", "split", "repeat", "day"]):
            case "cut":
                world.cut.add((region, other))
            case "isolate":
                world.isolate(region)
            case "heal":
                world.cut.clear()
            case "crash":
                await world.crash(region)
            case "split":
                with suppress(Refusal):
                    if (table := world.table(region)) and len(table.open_partitions) < 4:
                        await world[region].split()
            case "repeat":
                await world.repeat_old_messages(20)
            case "day":
                await world.advance(25 * HOUR)

    async def run(self):
        world = self.world
        for clock in world.clocks.values():
            clock.pass_time(self.generator.randrange(MAX_SKEW_MICROS) / 1_000_000)
        await world.share(EU, indexes=[index("by-group", ["s_group"])])
        await world[US].call("UpdateTimeToLive", **time_to_live("things"))
        joining_round = self.generator.randrange(ROUNDS // 2)
        for number in range(ROUNDS):
            if number == joining_round:
                world.unruliness, world.cut = 0, world.cut - {(US, AP)}
                await world.add_replica(AP)
            world.unruliness = self.generator.choice([0, 0.05, 0.2])
            await self.traffic()
            await self.trouble()
            await world.advance(self.generator.choice([0, 1, 6, 6, 30]))

        world.unruliness, world.cut = 0, set()
        await world.advance(60)
        for _ in range(2):  # Expiry follows what arrives, and then travels itself.
            await world.settle()
            for node in world.nodes.values():
                await node.wait()
        await world.settle()


def assert_last_writers_won(writes, items):
    marks = {item["pk"]["S"]: item["v"]["S"] for item in items}
    for pk in {write.key for write in writes}:
        own = [write for write in writes if write.key == pk]
        last_micros = max((write.earliest_micros for write in own if write.is_acknowledged), default=None)
        overwritten = {write.replaced for write in own if write.replaced}
        possible = {
            None if write.expires else write.mark
            for write in own
            if write.latest_micros >= (last_micros or 0) and write.mark not in overwritten
        }
        assert marks.get(pk) in possible | ({None} if last_micros is None else set()), own


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.usefixtures("impatient_links")
async def test_regions_end_equal_and_go_quiet(tmp_path, seed):
    # With no budget, a link that is a day behind starts again from a snapshot.
    budget = {"consumer_log_budget": "1b"} if seed % 2 else {}
    async with running_world(tmp_path, seed=seed, **budget) as world:
        simulation = Simulation(world)
        await simulation.run()
        items = await world.contents()
        assert_last_writers_won(simulation.writes, items)

        rows_sent, positions = (
            world.rows_sent_to(US, EU, AP),
            [world.table(each).latest() for each in world.nodes],
        )
        await world.outlast_tombstones()
        assert world.rows_sent_to(US, EU, AP) == rows_sent
        assert [world.table(each).latest() for each in world.nodes] == positions

        await world.repeat_old_messages()
        assert await world.contents() == items
        for node in world.nodes.values():
            indexed = await node.items(IndexName="by-group")
            assert sorted(indexed, key=str) == sorted(items, key=str)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("impatient_links")
async def test_each_regions_stream_rebuilds_its_table_and_repeats_no_write(tmp_path, seed):
    async with running_world(tmp_path, seed=seed, stream_retention="10000h") as world:
        await Simulation(world).run()
        for node in world.nodes.values():
            arn = (await node.call("DescribeTable", TableName="things"))["Table"]["LatestStreamArn"]
            records = await node.records(arn)
            assert_stream_rebuilds(records, await node.items())
            marks = [
                each["dynamodb"]["NewImage"]["v"]["S"] for each in records if "NewImage" in each["dynamodb"]
            ]
            assert len(marks) == len(set(marks))

import asyncio
import itertools
import random

import pytest

from streamdb.model.errors import LimitExceeded, Trimmed
from tests.support.node import HOUR, running_node
from tests.support.power import PowerSupply
from tests.support.tables import assert_stream_rebuilds, key


def assert_whole_lineage(shards, children_each):
    ids = [shard["ShardId"] for shard in shards]
    assert ids == sorted(set(ids))
    for shard in shards:
        children = [child for child in shards if child.get("ParentShardId") == shard["ShardId"]]
        is_closed = "EndingSequenceNumber" in shard["SequenceNumberRange"]
        assert len(children) == children_each * is_closed
        assert all(child["ShardId"] > shard["ShardId"] for child in children)


async def keys_by_partition(node):
    table = await node.catalog.table("things")
    found = {partition: set() for partition in table.open_partitions}
    for item in await node.items():
        found[table.partition_of(table.keys.key_in(item))].add(item["pk"]["S"])
    return list(found.values())


@pytest.mark.parametrize("seed", range(4))
async def test_splits_under_load_and_a_power_cut(tmp_path, seed):
    async def count_up(pk):
        for n in itertools.count():
            await node.put(pk, str(n))

    generator = random.Random(seed)
    async with running_node(tmp_path / "before") as node:
        arn, power = await node.create_table(), PowerSupply(node.folder)
        tasks = [asyncio.create_task(count_up(pk)) for pk in "abcdefgh"]
        for _ in range(2):
            await node.split()
        tasks.append(asyncio.create_task(node.split()))
        table, goal = await node.catalog.table("things"), generator.randint(4, 7)
        while len(table.open_partitions) < goal:
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        power.cut(tmp_path / "after", generator)
        for task in tasks:
            task.cancel()
    async with running_node(tmp_path / "after") as node:
        await node.put("a", "after")
        assert_whole_lineage(await node.shards(arn), children_each=2)
        records = await node.records(arn)
        assert_stream_rebuilds(records, await node.items())
        for pk in "abcdefgh":
            numbers = [r["dynamodb"]["SequenceNumber"] for r in records if r["dynamodb"]["Keys"] == key(pk)]
            assert numbers == sorted(numbers)


async def test_describe_stream_pages_and_finds_children(node):
    arn = await node.create_table()
    for _ in range(2):
        await node.split()
    shards, paged, request = await node.shards(arn), [], {"StreamArn": arn, "Limit": 3}
    while True:
        page = (await node.call("DescribeStream", **request))["StreamDescription"]
        paged += page["Shards"]
        if "LastEvaluatedShardId" not in page:
            break
        request["ExclusiveStartShardId"] = page["LastEvaluatedShardId"]
    assert paged == shards and len(shards) == 7
    children_of_root = {"Type": "CHILD_SHARDS", "ShardId": shards[0]["ShardId"]}
    page = await node.call("DescribeStream", StreamArn=arn, ShardFilter=children_of_root)
    assert page["StreamDescription"]["Shards"] == shards[1:3]


async def test_shards_roll_over_every_four_hours_even_when_idle(node):
    arn = await node.create_table()
    await node.put("k", "a")
    await node.clock.advance(4 * HOUR - 1)
    assert len(await node.shards(arn)) == 1
    await node.clock.advance(1)
    await node.put("k", "b")
    await node.clock.advance(4 * HOUR)
    assert_whole_lineage(await node.shards(arn), children_each=1)
    assert [len(await node.read_from(await node.iterator(arn, shard=s))) for s in await node.shards(arn)] == [
        1,
        1,
        0,
    ]

    for _ in range(5):
        await node.clock.advance(4 * HOUR)
    token = await node.iterator(arn)
    await node.clock.advance(60)
    assert len(await node.shards(arn)) == 7
    with pytest.raises(Trimmed):
        await node.read_from(token)


async def test_a_large_partition_splits_in_the_middle_but_never_inside_a_key(tmp_path):
    async with running_node(tmp_path, split_size="30KB") as node:
        await node.create_table(sort_type="N")
        filler = {"v": {"S": "x" * 1000}}
        await node.put_many([key(str(n)) | {"sk": {"N": "0"}} | filler for n in range(40)])
        await node.clock.advance(5)
        assert all(18 <= len(keys) <= 22 for keys in await keys_by_partition(node))

        await node.put_many([key("whale") | {"sk": {"N": str(n)}} | filler for n in range(100)])
        for _ in range(5):
            await node.clock.advance(5)
        partitions = await keys_by_partition(node)
        assert {"whale"} in partitions and len(partitions) <= 4
        assert (await node.call("DescribeTable", TableName="things"))["Table"]["ItemCount"] == 140


@pytest.mark.parametrize("traffic", ["writes", "reads"])
async def test_sustained_heat_isolates_a_hot_key(tmp_path, traffic):
    async def heat(seconds):
        for _ in range(seconds):
            for _ in range(20 if traffic == "writes" else 70):
                await (node.put("hot", str(next(counter))) if traffic == "writes" else node.get("hot"))
            await node.clock.advance(1)

    counter = itertools.count()
    async with running_node(tmp_path, split_heat=10, split_heat_period="4s") as node:
        await node.create_table()
        await node.put_many([key(str(n)) | {"v": {"S": ""}} for n in [*range(50), "hot"]])
        for _ in range(2):
            await node.clock.advance(60)
            await heat(3)
        assert len(await keys_by_partition(node)) == 1
        await heat(20)
        partitions = await keys_by_partition(node)
        assert {"hot"} in partitions and len(partitions) == 3


async def test_partitions_are_limited(node):
    await node.create_table()
    for _ in range(8):
        await node.split()
    with pytest.raises(LimitExceeded, match="256 partitions"):
        await node.split()

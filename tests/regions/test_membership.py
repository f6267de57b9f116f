"""Regions join and leave a table, also at bad moments."""

import asyncio
import time

import pytest

from streamdb.api.replicas import seeded_percent
from streamdb.app import repair
from streamdb.model.errors import Fault, InUse, Invalid, TableNotFound
from streamdb.settings import Settings
from tests.support.node import running_node, until
from tests.support.regions import AP, EU, US, replica_update
from tests.support.tables import adding, dropping, index, key, time_to_live


async def description(node):
    return (await node.call("DescribeTable", TableName="things"))["Table"]


async def test_a_copy_goes_on_through_writes_and_crashes_at_both_ends(world):
    await world[US].create_table()
    await world[US].put_many([key(str(n)) for n in range(5000)])
    await world.add_replica(EU)
    await until(lambda: world.rows_sent_to(EU) > 1000)
    world.isolate(EU)

    source, copy = await description(world[US]), await description(world[EU])
    assert (source["TableStatus"], copy["TableStatus"]) == ("UPDATING", "CREATING")
    assert source["Replicas"][0]["ReplicaStatus"] == "CREATING"
    with pytest.raises(TableNotFound):
        await world[EU].get("1")
    with pytest.raises(InUse):
        await world[US].call("UpdateTable", **adding("things", index("late", ["s_group"])))
    for n in range(0, 5000, 100):
        await world[US].call("DeleteItem", TableName="things", Key=key(str(n)))
    await world[US].put("new")
    for region in (US, EU):
        await world.crash(region)
    world.cut.clear()
    await world.settle()

    assert len(await world.contents()) == 4951
    assert (await description(world[US]))["Replicas"] == [{"RegionName": EU, "ReplicaStatus": "ACTIVE"}]


async def test_a_copy_resumes_where_it_was(world):
    await world[US].create_table()
    await world[US].put_many([key(str(n)) for n in range(10_000)])
    await world.add_replica(EU)
    await until(lambda: seeded_percent(world.table(US), EU) >= 20)
    world.isolate(EU)
    await world.crash(US)
    assert 20 <= int((await description(world[US]))["Replicas"][0]["ReplicaStatusPercentProgress"]) < 100
    world.messages.clear()
    world.cut.clear()
    await world.settle()
    assert len(await world.contents()) == 10_000
    assert world.rows_sent_to(EU) < 8500


async def test_settings_changed_apart_are_merged(world):
    await world.share(EU, indexes=[index("old", ["s_old"])])
    await world[US].put_many([key("a") | {"s_new": {"S": "x"}}])
    await world.settle()
    world.isolate(EU)
    await world[US].call("UpdateTable", **adding("things", index("new", ["s_new"])))
    await world[EU].call("UpdateTable", **dropping("things", "old"))
    await world[EU].call("UpdateTimeToLive", **time_to_live("things"))
    await world[EU].call("UpdateTable", TableName="things", DeletionProtectionEnabled=True)
    world.cut.clear()
    await world.settle()

    for region in (US, EU):
        await world[region].wait()
        table = await description(world[region])
        assert [each["IndexName"] for each in table["GlobalSecondaryIndexes"]] == ["new"]
        assert table["DeletionProtectionEnabled"] == (region == EU)
        assert world.table(region).spec.time_to_live.attribute == "expires"
        assert len(await world[region].items(IndexName="new")) == 1


async def test_a_write_that_reached_one_survivor_reaches_the_other(world):
    await world.share(EU, AP)
    await world[US].put("doomed")
    await world.settle()
    world.cut.add((AP, US))
    await world[AP].put("a", "last words")
    await world[AP].call("DeleteItem", TableName="things", Key=key("doomed"))
    await world.settle()
    await world.stop(AP)
    await world.remove_replica(AP)
    await world.settle()
    assert [await world.values(pk) for pk in ("a", "doomed")] == [{"last words"}, {None}]
    await world.outlast_tombstones()


async def test_a_live_region_hands_its_last_writes_over_before_it_goes(world):
    await world.share(EU)
    link = world.table(EU).consumers[f"replica:{US}"]
    await link.set_paused(True)
    await world[EU].put("a")
    with pytest.raises(Invalid, match="is paused, with 1 changes to go"):
        await world.remove_replica(EU)
    await world[EU].put("b")
    await asyncio.gather(link.set_paused(False), world.remove_replica(EU))

    assert world.table(EU) is None
    assert len(await world[US].items()) == 2
    assert "Replicas" not in await description(world[US])


async def test_deleting_a_replica_leaves_the_others(world):
    await world.share(EU, AP)
    await world[US].put("a")
    await world[US].call("DeleteTable", TableName="things")
    await world.settle()
    assert world.table(US) is None
    assert await world.values("a") == {"v"}
    assert [each["RegionName"] for each in (await description(world[EU]))["Replicas"]] == [AP]


async def test_a_replica_that_cannot_hand_over_is_not_deleted(world):
    await world.share(EU)
    world.isolate(EU)
    with pytest.raises(InUse, match="replica remove"):
        await world[US].call("DeleteTable", TableName="things")


async def test_a_removed_region_that_returns_is_not_heard_and_can_start_afresh(world):
    await world.share(EU)
    await world[US].put("a")
    await world.settle()
    world.isolate(EU)
    await world[EU].put("b", "too late")
    await world.remove_replica(EU)
    await world[US].call("DeleteItem", TableName="things", Key=key("a"))
    world.cut.clear()
    await until(lambda: world.table(EU) is None)
    await world.repeat_old_messages()
    assert world.table(EU) is None

    await world[US].put("c")
    await world.add_replica(EU)
    await world.settle()
    await world.repeat_old_messages()
    assert [item["pk"]["S"] for item in await world.contents()] == ["c"]


async def test_regions_that_removed_each_other_both_keep_their_data(world):
    await world.share(EU)
    world.isolate(EU)
    for here, there in ((US, EU), (EU, US)):
        await world[here].put("a", here)
        await world.remove_replica(there, by=here)
    world.cut.clear()
    with pytest.raises(Invalid, match="already has a table"):
        await world.add_replica(EU)
    assert await world.values("a") == {US, EU}


async def test_a_protected_replica_outlives_its_removal(world):
    await world.share(EU)
    await world[EU].call("UpdateTable", TableName="things", DeletionProtectionEnabled=True)
    with pytest.raises(Invalid, match="protected against deletion"):
        await world.remove_replica(EU)
    world.isolate(EU)
    await world[EU].put("a")
    await world.remove_replica(EU)
    world.cut.clear()
    await until(lambda: not world.table(EU).is_global)
    assert await world[EU].get("a") == "v"


async def test_a_region_that_lost_its_disk_is_filled_again(world):
    await world.share(EU, AP)
    world.cut.add((EU, US))
    await world[EU].put("a")
    await world.settle()
    await world.stop(EU)
    await world.start(EU)
    world.cut.clear()
    await world.advance(5)
    await world.settle()
    assert [await node.get("a") for node in world.nodes.values()] == ["v"] * 3


async def test_an_older_copy_of_a_folder_catches_up_once_it_is_repaired(world):
    await world.share(EU)
    await world[US].put("deleted later")
    await world.settle()
    older = await world.stop(EU)
    await world.start(EU, world.copy(older))
    await world[US].put("a")
    await world[EU].put("b")
    await world[US].call("DeleteItem", TableName="things", Key=key("deleted later"))
    await world.settle()
    await world.stop(EU)
    await repair(Settings(data=older))
    world.clocks[EU].micros = world.clocks[US].micros = time.time_ns() // 1000
    await world.start(EU, older)
    await world.settle()
    assert sorted(item["pk"]["S"] for item in await world.contents()) == ["a", "b"]


async def test_a_folder_stays_with_its_region(world):
    await world.share(EU)
    with pytest.raises(Fault, match=f"--region {EU}"):
        async with running_node(await world.stop(EU), region=AP):
            pass


@pytest.mark.parametrize("ahead_seconds", [0, 30])
async def test_a_region_that_went_its_own_way_can_be_emptied_and_added_again(world, ahead_seconds):
    await world.share(EU)
    world.isolate(EU)
    await world[US].put("a")
    for here, there in ((US, EU), (EU, US)):
        await world.remove_replica(there, by=here)
    world.cut.clear()
    world.clocks[EU].pass_time(ahead_seconds)
    await world[EU].call("DeleteTable", TableName="things")
    await world.add_replica(EU)
    await world.settle()
    assert [await world[each].get("a") for each in (US, EU)] == ["v", "v"]


async def test_removing_the_holder_of_a_lost_regions_write_keeps_the_write(world):
    await world.share(EU, AP)
    world.cut.add((AP, US))
    await world[AP].put("a")
    await world.settle()
    await world.stop(AP)
    await world[US].set_paused(f"replica:{EU}", True)
    await world.remove_replica(AP)
    await world.remove_replica(EU)
    assert await world[US].get("a") == "v"


async def test_the_only_complete_replica_outlives_its_removal(world):
    await world[US].create_table()
    await world[US].put_many([key(str(n)) for n in range(3000)])
    await world.add_replica(EU)
    await until(lambda: world.rows_sent_to(EU))
    world.isolate(EU)
    await world.remove_replica(US, by=EU)
    world.cut.clear()
    await until(lambda: not (world.table(US) and world.table(US).is_global))
    assert len(await world[US].items()) == 3000


async def test_an_incomplete_replica_cannot_remove_its_running_source(world):
    await world[US].create_table()
    await world[US].put_many([key(str(n)) for n in range(3000)])
    await world.add_replica(EU)
    await until(lambda: world.rows_sent_to(EU))
    await world[US].set_paused(f"replica:{EU}", True)
    with pytest.raises(InUse, match="is being created"):
        await world.remove_replica(US, by=EU)


@pytest.mark.parametrize("regions", [(US, EU), (US, EU, AP)])
async def test_a_table_that_all_regions_delete_at_once_is_gone_where_that_succeeded(world, regions):
    await world.share(*regions[1:])

    async def delete(region):
        try:
            await world[region].call("DeleteTable", TableName="things")
        except (InUse, Invalid) as refusal:  # The region that it asked went first.
            assert len(regions) > 2 and "version" not in refusal.message
        else:
            assert world.table(region) is None

    await asyncio.gather(*map(delete, regions))


async def test_updating_a_replica_does_not_undo_its_removal(world):
    await world.share(EU, AP)
    world.isolate(AP)
    await world.remove_replica(EU)
    await world.advance(1)
    await world[AP].call("UpdateTable", **replica_update("things", "Update", EU, KMSMasterKeyId="key"))
    world.cut.clear()
    await world.settle()
    assert world.table(EU) is None


async def test_a_delete_that_reached_one_survivor_long_ago_reaches_the_other(world):
    await world.share(EU, AP)
    await world[US].put("a")
    await world.settle()
    world.cut.add((AP, US))
    await world[AP].call("DeleteItem", TableName="things", Key=key("a"))
    await world.beat()
    await world.stop(AP)
    await world.remove_replica(AP)
    await world.settle()
    assert await world.values("a") == {None}


async def test_times_heard_before_a_departure_do_not_shut_the_departed_writes_out(world):
    await world.share(EU, AP)
    world.cut.add((AP, US))
    await world[AP].put("a")
    await world[US].call("DeleteItem", TableName="things", Key=key("other"))
    await world.beat()
    await world.stop(AP)
    world.cut.add((EU, US))
    await world.remove_replica(AP)
    await world.beat()
    world.cut.clear()
    await world.settle()
    assert await world.values("a") == {"v"}


async def test_a_region_takes_no_writes_once_it_has_handed_over(world):
    await world.share(EU)
    await world[EU].replicas.drain(world.table(EU), [US], is_final=True)
    with pytest.raises(InUse, match="is being removed"):
        await world[EU].put("a")


async def test_a_delete_that_is_passed_on_keeps_its_origin(world):
    await world.share(EU, AP)
    await world[US].put("a")
    await world.settle()
    world.cut.add((AP, US))
    world.clocks[EU].pass_time(1)
    await world[AP].call("DeleteItem", TableName="things", Key=key("a"))
    await world.settle()
    await world.stop(AP)
    await world.remove_replica(AP)
    await world.settle()
    table = world.table(US)
    removal = table.open_partitions[0].change_at(2)
    assert table.spec.replication.origins[removal.author] == AP


async def test_regions_that_remove_each_other_at_once_go_on_taking_writes(world):
    await world.share(EU)
    await asyncio.gather(world.remove_replica(EU), world.remove_replica(US, by=EU), return_exceptions=True)
    survivors = [region for region in (US, EU) if world.table(region)]
    for region in survivors:
        await world[region].put("a")
    assert survivors and await world.values("a") == {"v"}

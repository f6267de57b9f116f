"""Who wins, and what is left of the loser."""

import asyncio

import pytest

from streamdb.model.errors import ConditionFailed, Unavailable
from tests.support.node import HOUR, until
from tests.support.regions import AP, EU, US, running_world
from tests.support.tables import key, time_to_live


def delete(node, pk):
    return node.call("DeleteItem", TableName="things", Key=key(pk))


async def events(node):
    arn = (await node.call("DescribeTable", TableName="things"))["Table"]["LatestStreamArn"]
    return [record["eventName"] for record in await node.records(arn)]


async def heal(world):
    world.cut.clear()
    await world.settle()


@pytest.fixture
async def apart(world):
    """Two regions that both have the item `a`, and cannot reach each other."""
    await world.share(EU)
    await world[US].put("a", "first")
    await world.settle()
    world.isolate(EU)
    return world


async def test_the_later_write_wins_and_the_loser_is_kept_for_a_day(apart):
    await apart[EU].put("a", "earlier")
    await apart.advance(1)
    await apart[US].put("a", "later")
    await heal(apart)

    assert await apart.values("a") == {"later"}
    assert [await events(apart[each]) for each in (US, EU)] == [
        ["INSERT", "MODIFY"],
        ["INSERT", *["MODIFY"] * 2],
    ]
    (conflict,) = await apart.conflicts()
    assert (conflict.loser, conflict.winner) == (EU, US)
    assert b"earlier" in conflict.lost_json and b"later" in conflict.won_json
    await apart.advance(25 * HOUR)
    assert await apart.conflicts() == []


async def test_a_tie_goes_by_the_regions_name(apart):
    await apart.advance(1)
    for region in (US, EU):
        await apart[region].put("a", region)
    await heal(apart)
    assert await apart.values("a") == {max(US, EU)}


async def test_a_write_beats_what_its_region_had_seen_however_slow_its_clock(world):
    await world.share(EU)
    world.clocks[US].pass_time(30)
    await world[US].put("a", "by the fast clock")
    await world.settle()
    await world[EU].put("a", "by the slow clock")
    await world.settle()
    assert await world.values("a") == {"by the slow clock"}
    assert await world.conflicts() == []


async def test_a_put_that_changes_nothing_still_wins(apart):
    await apart[EU].put("a", "earlier")
    await apart.advance(1)
    await apart[US].put("a", "first")
    await heal(apart)
    assert await apart.values("a") == {"first"}
    assert await events(apart[US]) == ["INSERT"]


async def test_deleting_a_missing_item_still_wins(apart):
    await apart[EU].put("b")
    await apart.advance(1)
    await delete(apart[US], "b")
    await heal(apart)
    assert await apart.values("b") == {None}
    assert await events(apart[US]) == ["INSERT"]


async def test_a_failed_condition_leaves_no_version(apart):
    await apart[EU].put("a", "earlier")
    await apart.advance(1)
    with pytest.raises(ConditionFailed):
        await apart[US].put("a", "refused", ConditionExpression="attribute_not_exists(pk)")
    await heal(apart)
    assert await apart.values("a") == {"earlier"}


async def test_transactions_and_batches_carry_versions_too(apart):
    await apart[EU].put_many([key(pk) | {"v": {"S": "earlier"}} for pk in "abc"])
    await apart.advance(1)
    actions = [{"Delete": {"TableName": "things", "Key": key(pk)}} for pk in "ab"]
    await apart[US].call("TransactWriteItems", TransactItems=actions)
    await heal(apart)
    assert [item["pk"]["S"] for item in await apart.contents()] == ["c"]


async def test_a_refresh_elsewhere_beats_a_later_expiry(world):
    await world.share(EU)
    await world[US].call("UpdateTimeToLive", **time_to_live("things"))
    due = {"N": str(world.clocks[US].micros // 1_000_000 + 60)}
    await world[US].put_many([key("a") | {"v": {"S": "old"}, "expires": due}])
    await world.settle()
    world.isolate(EU)
    await world[EU].put("a", "refreshed")
    await world.advance(120)
    await until(lambda: world.tombstone_count(US))
    await heal(world)
    assert await world.values("a") == {"refreshed"}


async def test_tombstones_stay_for_as_long_as_any_region_is_away(world):
    await world.share(EU, AP)
    world.isolate(AP)
    await world[AP].put("a", "older than the delete")
    await world.advance(1)
    await delete(world[US], "a")
    for _ in range(10):
        await world.settle()
        await world.advance(10 * HOUR)
    assert [world.tombstone_count(each) for each in (US, EU)] == [1, 1]
    await heal(world)
    await world.outlast_tombstones()
    assert await world.values("a") == {None}


@pytest.mark.usefixtures("impatient_links")
async def test_past_the_log_budget_a_link_resynchronises_with_its_deletes(tmp_path, caplog):
    async with running_world(tmp_path, (US, EU), consumer_log_budget="1b") as world:
        await world.share(EU)
        for pk in "abc":
            await world[US].put(pk, "old")
        await world.settle()
        world.isolate(EU)
        await delete(world[US], "a")
        await world[US].put("b", "new")
        for _ in range(2):
            await world.advance(25 * HOUR)
        assert "begins again from a snapshot" in caplog.text
        assert world.table(US).open_partitions[0].head.durable.deleted_position == 5
        await world.crash(US)
        await heal(world)
        assert [await world.values(pk) for pk in "abc"] == [{None}, {"new"}, {"old"}]


async def test_writes_from_the_far_future_are_held_back_and_reported(world):
    await world.share(EU)
    world.clocks[US].pass_time(HOUR)
    await world[US].put("a")
    link = world.table(US).consumers[f"replica:{EU}"]
    await until(lambda: "3,600 s ahead of its clock" in (link.error or ""))
    assert await world[EU].get("a") is None
    world.clocks[EU].pass_time(HOUR)
    await world.settle()
    assert await world.values("a") == {"v"}


async def test_a_backlog_arrives_whole_and_in_order(apart):
    for number in range(12):
        await apart[US].put_many([key(str(n)) | {"v": {"N": str(number)}} for n in range(100)])
    apart.unruliness = 0.1
    await heal(apart)
    assert len(await events(apart[EU])) == len(await events(apart[US])) == 1201


async def test_a_link_whose_rows_are_refused_backs_off_and_keeps_saying_why(apart, monkeypatch, caplog):
    def refuse():
        raise Unavailable("The disk is full")

    await heal(apart)
    link = apart.table(US).consumers[f"replica:{EU}"]
    with monkeypatch.context() as patch:
        patch.setattr(apart[EU].journal, "check_room", refuse)
        await apart[US].put("b")
        await until(lambda: apart.rows_sent_to(EU) > 5)
        assert caplog.text.count("The disk is full") == 1
    await until(lambda: link.error is None)
    assert await apart[EU].get("b") == "v"


async def test_a_clock_that_was_wrong_while_nothing_was_written_leaves_no_mark(world):
    await world.share(EU)
    right_micros = world.clocks[US].micros
    world.clocks[US].pass_time(365 * 24 * HOUR)
    for _ in range(3):
        await world.advance(5)
        await asyncio.sleep(0.02)
    world.clocks[US].micros = right_micros + 15_000_000
    await world[US].put("a")
    async with asyncio.timeout(5):
        await world.settle()
    assert await world[EU].get("a") == "v"


async def test_old_conflicts_are_cleared_in_ranges_that_do_not_overlap(apart, monkeypatch):
    for pk in "ab":
        apart.isolate(EU)
        for region in (EU, US):
            await apart[region].put(pk, region)
            await apart.advance(HOUR)
        await heal(apart)
    table, cleared = apart.table(EU), []
    commit = apart[EU].journal.commit
    monkeypatch.setattr(
        apart[EU].journal, "commit", lambda each: cleared.extend(each.cleared) or commit(each)
    )
    for hours in (23, 2):
        await apart.advance(hours * HOUR)
    assert await apart.conflicts() == []
    start, end = table.versions.conflicts
    first, second = (each for each in cleared if start <= each[0] < end)
    assert first[1] <= second[0]


async def test_a_write_is_not_sent_back(world):
    await world.share(EU)
    await world[US].put("a")
    await world.settle()
    assert (world.rows_sent_to(EU), world.rows_sent_to(US)) == (1, 0)


async def test_a_write_after_the_clock_went_back_is_not_taken_for_a_late_duplicate(world):
    await world.share(EU)
    await world[US].put("a")
    await delete(world[US], "a")
    await world.settle()
    await world.outlast_tombstones()
    world.clocks[US].micros -= HOUR * 1_000_000
    await world[US].put("b")
    await world.settle()
    assert await world.values("b") == {"v"}


async def test_a_delayed_write_is_not_taken_for_a_late_duplicate(world):
    await world.share(EU)
    world.table(US).consumers[f"replica:{EU}"].edit().delay_seconds = HOUR
    await world[US].put("a")
    await delete(world[EU], "other")
    await world.beat()
    assert await world[EU].get("a") is None
    await world.advance(HOUR)
    await world.settle()
    assert await world.values("a") == {"v"}


async def test_a_delivery_whose_commit_is_void_is_sent_again(apart, monkeypatch):
    def fail_once(effects):
        if not effects.changes:
            return commit(effects)
        monkeypatch.setattr(journal, "commit", commit)
        raise Unavailable("The commit is void")

    journal = apart[EU].journal
    commit = journal.commit
    monkeypatch.setattr(journal, "commit", fail_once)
    await apart[US].put("b")
    await heal(apart)
    assert await apart.values("b") == {"v"}

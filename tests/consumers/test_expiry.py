import asyncio
import time

import pytest

from streamdb.model.errors import Invalid
from streamdb_consumers import control
from tests.support.node import HOUR, ManualClock, let_others_run, running_node, until
from tests.support.server import wait_until
from tests.support.tables import all_records, index, key, stream_arn, time_to_live

YEAR = 365 * 24 * HOUR


def expiring(node, pk, seconds):
    return key(pk) | {"expires": {"N": str(node.clock.micros // 10**6 + seconds)}}


async def keys_left(node, **request):
    await node.wait()
    return {item["pk"]["S"] for item in await node.items(**request)}


def test_an_item_goes_by_itself_and_its_record_names_the_service(dynamodb, streams, table):
    assert dynamodb.describe_time_to_live(TableName=table)["TimeToLiveDescription"] == {
        "TimeToLiveStatus": "DISABLED"
    }
    dynamodb.update_time_to_live(**time_to_live(table))
    described = dynamodb.describe_time_to_live(TableName=table)["TimeToLiveDescription"]
    assert described == {"TimeToLiveStatus": "ENABLED", "AttributeName": "expires"}
    for pk, seconds in (("later", HOUR), ("soon", 0.3)):
        dynamodb.put_item(TableName=table, Item=key(pk) | {"expires": {"N": str(time.time() + seconds)}})
    wait_until(lambda: dynamodb.scan(TableName=table)["Count"] == 1, timeout_seconds=20)
    dynamodb.delete_item(TableName=table, Key=key("later"))
    *_, expired, deleted = all_records(streams, stream_arn(dynamodb, table))
    assert (expired["eventName"], expired["dynamodb"]["Keys"]) == ("REMOVE", key("soon"))
    assert expired["userIdentity"] == {"Type": "Service", "PrincipalId": "dynamodb.amazonaws.com"}
    assert "userIdentity" not in deleted


async def test_the_setting_changes_only_in_steps(node):
    await node.create_table()
    for request, problem in (
        (time_to_live("things", False), "already disabled"),
        (time_to_live("things"), None),
        (time_to_live("things"), "already enabled"),
        (time_to_live("things", True, "other"), "different AttributeName"),
        (time_to_live("things", False, "other"), "different AttributeName"),
        (time_to_live("things", False), None),
    ):
        if problem is None:
            await node.call("UpdateTimeToLive", **request)
        else:
            with pytest.raises(Invalid, match=problem):
                await node.call("UpdateTimeToLive", **request)


async def test_which_items_expire(node):
    await node.create_table(indexes=[index("copy", ["pk"])])
    now = node.clock.micros // 10**6
    staying = {
        "zero": "0",
        "negative": "-5",
        "ancient": str(now - 5 * YEAR),
        "millis": f"{now}000",
        "huge": "1e99",
    }
    going = {"old": str(now - 4 * YEAR), "fraction": f"{now + 9}.5", "exponent": f"{now / 1e9}e9"}
    await node.put_many([key(pk) | {"expires": {"N": text}} for pk, text in (staying | going).items()])
    await node.put_many([key("text") | {"expires": {"S": str(now)}}, key("none")])
    await node.call("UpdateTimeToLive", **time_to_live("things"))
    await node.clock.advance(9.4)
    assert await keys_left(node) == {*staying, "text", "none", "fraction"}
    await node.clock.advance(0.2)
    assert await keys_left(node, IndexName="copy") == {*staying, "text", "none"}


async def test_more_than_a_slice_expires_across_a_restart(tmp_path):
    async with running_node(tmp_path) as node:
        await node.create_table()
        await node.call("UpdateTimeToLive", **time_to_live("things"))
        await node.put_many([expiring(node, str(n), 10 + n % 7) for n in range(700)])
        await node.split()
    node.clock.micros += 60 * 10**6
    async with running_node(tmp_path, ManualClock(node.clock.micros)) as node:
        assert await keys_left(node) == set()
        assert list(node.folder.store.values_under(b"x")) == []


@pytest.mark.parametrize("rescue", ["extend", "remove", "retype", "disable"])
async def test_an_item_rescued_after_it_was_selected_survives(tmp_path, rescue):
    """The rescue is staged but not durable, so the expiry index still says that the item is due."""
    async with running_node(tmp_path, applies_first=False) as node:
        await node.create_table()
        await node.call("UpdateTimeToLive", **time_to_live("things"))
        await node.put_many([expiring(node, "k", 10)])
        await node.wait()
        release = node.journal.hold()
        items = {
            "extend": expiring(node, "k", 99),
            "remove": key("k"),
            "retype": key("k") | {"expires": {"S": "1"}},
        }
        rescuing = asyncio.ensure_future(
            node.put_many([items[rescue]])
            if rescue in items
            else node.call("UpdateTimeToLive", **time_to_live("things", False))
        )
        await let_others_run()
        advancing = asyncio.ensure_future(node.clock.advance(11))
        await until(lambda: node.clock.steady_seconds() == 11)
        await let_others_run()
        release.set_result(None)
        await asyncio.gather(rescuing, advancing)
        assert await keys_left(node) == {"k"}
        await node.clock.advance(100)
        assert await keys_left(node) == (set() if rescue == "extend" else {"k"})


async def test_paused_expiry_deletes_nothing(node):
    await node.create_table()
    await node.call("UpdateTimeToLive", **time_to_live("things"))
    await node.put_many([expiring(node, "k", 10)])
    await node.wait()
    await node.set_paused("ttl:expiry", True)
    await node.clock.advance(60)
    assert await keys_left(node) == {"k"}
    await node.set_paused("ttl:expiry", False)
    assert await keys_left(node) == set()


@pytest.mark.parametrize("jump_seconds", [1, HOUR, YEAR, -1, -HOUR, -YEAR])
async def test_a_jump_of_the_clock_pauses_expiry_and_trimming(node, jump_seconds, caplog):
    arn = await node.create_table()
    await node.call("UpdateTimeToLive", **time_to_live("things"))
    await node.put_many([expiring(node, "live", 1800), expiring(node, "due", 30)])
    await node.wait()
    shards = await node.shards(arn)
    node.clock.micros += jump_seconds * 10**6
    await node.clock.advance(60)
    await node.split()
    assert await keys_left(node) == {"live", "due"}
    assert len(await node.records(arn)) == 2 and "clock jumped" in caplog.text
    ids = [shard["ShardId"] for shard in await node.shards(arn)]
    assert ids == sorted(ids) and ids[0] == shards[0]["ShardId"]

    node.clock.micros -= jump_seconds * 10**6
    await node.clock.advance(1)
    await node.clock.advance(601)
    assert await keys_left(node) == {"live"}


async def test_a_rebuild_does_not_resume_paused_expiry(node):
    await node.create_table()
    await node.call("UpdateTimeToLive", **time_to_live("things"))
    await node.set_paused("ttl:expiry", True)
    await node.put_many([expiring(node, "k", -10)])
    assert (await control.rewind(node.catalog, "things", "ttl:expiry", "oldest")).state == "paused"
    assert await keys_left(node) == {"k"}


async def test_a_stuck_index_does_not_stop_expiry(tmp_path):
    async with running_node(tmp_path, index_max_lag=5) as node:
        await node.create_table(indexes=[index("copy", ["pk"])])
        await node.call("UpdateTimeToLive", **time_to_live("things"))
        await node.set_paused("index:copy", True)
        await node.put_many([expiring(node, str(n), -10) for n in range(5)])
        assert await keys_left(node) == set()

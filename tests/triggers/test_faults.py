"""P7: every record is handled or is a dead letter, and first deliveries keep each key's order."""

import asyncio
import json
import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from streamdb.model.errors import Throttled
from streamdb_consumers import control
from tests.support.functions import create_function, create_mapping, dead_letters, invoke, wait_for, zipped
from tests.support.node import let_others_run, running_node, until
from tests.support.power import PowerSupply
from tests.support.server import wait_until
from tests.support.tables import all_records, key, stream_arn, table_request

# It fails in each way that a handler can, and writes down only what it has really handled.
UNRELIABLE = """
import json, os, random
def handler(event, context):
    records = event["Records"]
    bad = [r["dynamodb"]["NewImage"]["v"]["S"].endswith("!") or random.random() < 0.02 for r in records]
    good_count = bad.index(True) if True in bad else len(records)
    with open({path!r}, "a") as file:
        file.write(json.dumps({{"Records": records[:good_count]}}) + "\\n")
    if good_count < len(records):
        number = records[good_count]["dynamodb"]["SequenceNumber"]
        if random.random() < 0.2:
            raise ValueError
        return {{"batchItemFailures": [{{"itemIdentifier": random.choice([number, number, ""])}}]}}
"""
TEN_LANES = {
    "ParallelizationFactor": 10,
    "BatchSize": 5,
    "BisectBatchOnFunctionError": True,
    "MaximumRetryAttempts": 0,
    "FunctionResponseTypes": ["ReportBatchItemFailures"],
}


def assert_accounted_for(stream, handled, given_up):
    assert {record["eventID"] for record in stream} == {record["eventID"] for record in handled + given_up}
    assert len({json.dumps(record) for record in handled + given_up}) == len(stream)
    dead = {record["eventID"] for record in given_up}
    numbers = defaultdict(dict)
    for record in handled:
        if record["eventID"] not in dead:
            numbers[str(record["dynamodb"]["Keys"])].setdefault(record["dynamodb"]["SequenceNumber"])
    assert all(list(each) == sorted(each) for each in numbers.values())


def random_items(generator, start, count):
    values = (f"{n}{'!' * (generator.random() < 0.05)}" for n in range(start, start + count))
    return [key(str(generator.randrange(30))) | {"v": {"S": value}} for value in values]


@pytest.mark.parametrize("seed", range(3))
async def test_ten_lanes_through_poison_splits_void_commits_and_power_cuts(tmp_path, recorder, seed):
    generator, stream = random.Random(seed), []

    async def sometimes_void():
        await let_others_run()
        if generator.random() < 0.03:
            raise Throttled("planted")

    for life in range(4):
        async with running_node(tmp_path / f"life{life}", applies_first=False, max_handlers=8) as node:
            power = PowerSupply(node.folder)
            if life == 0:
                arn = await node.create_table()
                await node.deploy(UNRELIABLE.format(path=str(recorder.path)), **TEN_LANES)
            elif life == 1:
                await node.split()
            node.journal.pause = sometimes_void
            for item in random_items(generator, 100 * life, 100):
                with suppress(Throttled):
                    await node.call("PutItem", TableName="things", Item=item)
            node.journal.pause = let_others_run
            if life < 3:
                wanted = len(recorder.events) + 1
                await node.put("0", f"last of {life}")
                await until(lambda wanted=wanted: len(recorder.events) >= wanted)
                power.cut(tmp_path / f"life{life + 1}", generator)
                continue
            await node.wait()
            stream = await node.records(arn)
            given_up = [
                each for letter in await node.dead_letters() for each in json.loads(letter.event)["Records"]
            ]
    assert len(stream) > 300
    assert_accounted_for(stream, recorder.records, given_up)


async def test_a_fast_lane_does_not_hide_a_stuck_one(node, recorder):
    await node.create_table()
    await node.put_many([key(pk) for pk in "abcdefghijklmnopqrstuvwxy"])
    name = await node.deploy(recorder.source("assert keys != ['c']"), ParallelizationFactor=10, BatchSize=1)
    await until(lambda: len(set(recorder.batches)) > 18)
    await node.put("z")
    await until(lambda: "z" in recorder.batches)
    await node.catalog.group.drain()
    assert (await node.status(name)).lag_records >= 24


async def test_a_void_dead_letter_is_written_again(tmp_path, recorder):
    """Its lane is ahead of a stuck one, so no checkpoint moves with it, and a later one could pass it."""
    body = f"""
        while keys == ["a"] and not os.path.exists({str(tmp_path / "release")!r}):
            time.sleep(0.01)
        assert keys == ["a"]
    """
    async with running_node(tmp_path / "data", applies_first=False) as node:
        await node.create_table()
        await node.put_many([key("a"), key("b")])
        name = await node.deploy(
            recorder.source(body),
            Enabled=False,
            ParallelizationFactor=10,
            BatchSize=1,
            MaximumRetryAttempts=0,
        )
        await node.set_paused(name, False)
        held = node.journal.hold()
        await until(lambda: node.triggers.dead_letters._counts.pending)
        held.set_exception(Throttled("planted"))
        await node.catalog.group.drain()
        (tmp_path / "release").touch()
        await node.wait()
        assert [
            json.loads(letter.event)["Records"][0]["dynamodb"]["Keys"] for letter in await node.dead_letters()
        ] == [key("b")]


async def test_a_rewind_during_a_call_is_not_undone_by_it(node, recorder, tmp_path):
    body = f"while not os.path.exists({str(tmp_path / 'release')!r}): time.sleep(0.01)"
    await node.create_table()
    await node.put("a")
    name = await node.deploy(recorder.source(body), start="latest")
    await node.put("b")
    await until(lambda: recorder.batches)
    await control.rewind(node.catalog, "things", name, "oldest")
    (tmp_path / "release").touch()
    await node.wait()
    assert recorder.batches == ["b", "ab"]


@pytest.mark.parametrize("seed", range(2))
async def test_a_snapshot_under_writes_gives_each_item_once_and_then_its_changes(node, recorder, seed):
    generator = random.Random(seed)
    await node.create_table()
    await node.put_many([key(str(n)) | {"v": {"S": "first"}} for n in range(2500)])
    await node.deploy(recorder.source(), start="snapshot", ParallelizationFactor=3, BatchSize=40)
    for n in range(200):
        pk = str(generator.randrange(3000))
        await (node.put(pk, str(n)) if n % 3 else node.call("DeleteItem", TableName="things", Key=key(pk)))
        if n == 20:
            await node.split()
    await node.wait()
    rebuilt = {}
    for change in (record["dynamodb"] for record in recorder.records):
        assert change.get("OldImage") == rebuilt.pop(str(change["Keys"]), None)
        rebuilt |= {str(change["Keys"]): change["NewImage"]} if "NewImage" in change else {}
    assert sorted(rebuilt.values(), key=str) == sorted(await node.items(), key=str)
    for unique in (lambda record: record["eventID"], lambda record: record["dynamodb"]["SequenceNumber"]):
        assert len(set(map(unique, recorder.records))) == len(recorder.records)


async def test_a_snapshot_resumes_at_the_row_that_failed(tmp_path, recorder):
    body = f"""
        call_count = len(open({str(recorder.path)!r}).readlines())
        assert call_count < 3 or os.path.exists({str(tmp_path / "mended")!r})
    """
    async with running_node(tmp_path / "data") as node:
        await node.create_table()
        await node.put_many([key(pk) for pk in "abcdefgh"])
        name = await node.deploy(recorder.source(body), start="snapshot", BatchSize=2)
        await until(lambda: node.catalog.live_tables()[0].consumers[name].error)
    (tmp_path / "mended").touch()
    async with running_node(tmp_path / "data") as node:
        await node.wait()
    first, second, failed, again, last = recorder.batches
    assert (failed, sorted(first + second + again + last)) == (again, list("abcdefgh"))


def test_redeploying_and_restarting_lose_no_record_and_repeat_none(start_server, recorder):
    server, source = start_server(), recorder.source("time.sleep(0.02)")
    dynamodb, client = server.client(), server.lambda_client
    dynamodb.create_table(**table_request("things"))
    name = create_function(server, source)
    uuid, done = (
        create_mapping(server, "things", name, BatchSize=3, ParallelizationFactor=4),
        threading.Event(),
    )

    def write():
        for item in random_items(random.Random(0), 0, 1500):
            if not done.is_set():
                dynamodb.put_item(TableName="things", Item=item)

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write)
        for lanes in (2, 7, 1):
            seen = len(recorder.events)
            wait_until(lambda seen=seen: len(recorder.events) > seen + 4)
            client.update_function_code(FunctionName=name, ZipFile=zipped({"app.py": source}))
            client.update_event_source_mapping(UUID=uuid, Enabled=False)
            client.update_event_source_mapping(UUID=uuid, Enabled=True, ParallelizationFactor=lanes)
        done.set()
        writing.result()
    client.update_event_source_mapping(UUID=uuid, BatchSize=100)
    wait_for(server, "things")
    client.update_event_source_mapping(UUID=uuid, BatchSize=1)
    dynamodb.batch_write_item(
        RequestItems={"things": [{"PutRequest": {"Item": key(f"k{n}")}} for n in range(25)]}
    )
    assert server.stop() == 0

    server = start_server()
    wait_for(server, "things")
    stream = all_records(server.client("dynamodbstreams"), stream_arn(server.client(), "things"))
    assert len(recorder.records) == len(stream)
    assert_accounted_for(stream, recorder.records, [])


def test_everything_survives_kill_9(start_server, recorder, tmp_path):
    server = start_server()
    dynamodb = server.client()
    dynamodb.create_table(**table_request("things"))
    body = f"""
        assert "b" not in keys
        while not records and not os.path.exists({str(tmp_path / "go")!r}):
            time.sleep(0.01)
        return "alive"
    """
    name = create_function(server, recorder.source(body))
    uuid = create_mapping(server, "things", name, BatchSize=1, MaximumRetryAttempts=0)
    for pk in "abc":
        dynamodb.put_item(TableName="things", Item=key(pk))
    wait_for(server, "things")
    server.lambda_client.update_event_source_mapping(UUID=uuid, Enabled=False)
    dynamodb.put_item(TableName="things", Item=key("d"))
    server.lambda_client.invoke(FunctionName=name, InvocationType="Event", Payload=b'{"Records": []}')
    wait_until(lambda: "" in recorder.batches)
    server.kill()

    (tmp_path / "go").touch()
    server = start_server()
    wait_until(lambda: recorder.batches.count("") == 2)
    assert server.lambda_client.get_event_source_mapping(UUID=uuid)["State"] == "Disabled"
    server.lambda_client.update_event_source_mapping(UUID=uuid, Enabled=True)
    wait_for(server, "things")
    assert recorder.batches == ["a", "b", "c", "", "", "d"]
    assert (len(dead_letters(server, name)), invoke(server, name, {})) == (1, (False, "alive"))


async def test_nothing_is_delivered_before_it_is_durable(tmp_path, recorder):
    async with running_node(tmp_path / "data", applies_first=True) as node:
        await node.create_table()
        await node.deploy(recorder.source())
        held, writing = node.journal.hold(), asyncio.ensure_future(node.put("a"))
        await let_others_run()
        await node.triggers.functions.invoke("watcher", b'{"Records": []}')
        assert recorder.batches == [""]
        held.set_result(None)
        await writing
        await node.wait()
        assert recorder.batches == ["", "a"]


async def test_lanes_that_ran_ahead_do_not_repeat_after_a_restart(tmp_path, recorder):
    body = f"assert keys != ['a'] or os.path.exists({str(tmp_path / 'mended')!r})"
    async with running_node(tmp_path / "data") as node:
        await node.create_table()
        await node.put_many([key(pk) for pk in "abcdefghijklmnopqrstuvwxy"])
        await node.deploy(recorder.source(body), ParallelizationFactor=10, BatchSize=1)
        await until(lambda: len(recorder.batches) > 15)
        await node.triggers.stop(60)
    (tmp_path / "mended").touch()
    async with running_node(tmp_path / "data") as node:
        await node.wait()
    assert "".join(sorted(recorder.batches)) == "aabcdefghijklmnopqrstuvwxy"


async def test_a_full_host_neither_blocks_a_deployment_nor_calls_after_a_pause(tmp_path, recorder):
    body = f"while not os.path.exists({str(tmp_path / 'release')!r}): time.sleep(0.01)"
    async with running_node(tmp_path / "data", max_handlers=1) as node:
        await node.create_table()
        await node.put_many([key(pk) for pk in "abcdefgh"])
        await node.deploy(recorder.source(body), ParallelizationFactor=10, BatchSize=1)
        await until(lambda: recorder.batches)
        name = await node.deploy(recorder.source(body), Enabled=False)
        (tmp_path / "release").touch()
        await until(lambda: not any(each.is_busy for each in node.triggers.deliveries.values()))
        assert len(recorder.batches) == 1
        await node.set_paused(name, False)
        await node.wait()
        assert sorted(recorder.batches) == list("abcdefgh")


async def test_a_snapshot_that_is_cut_short_says_so(node, recorder):
    await node.create_table()
    await node.put("a")
    name = await node.deploy(recorder.source(), start="snapshot", Enabled=False)
    await node.call("UpdateTable", TableName="things", StreamSpecification={"StreamEnabled": False})
    await node.set_paused(name, False)
    await node.wait()
    assert "before its snapshot was complete" in (await node.status(name)).error

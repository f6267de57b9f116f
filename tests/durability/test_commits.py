"""Nothing leaves before it is durable, whichever comes first: applying a commit or making it durable."""

import asyncio
import errno

import pytest

from streamdb.model import limits
from streamdb.model.errors import ConditionFailed, Fault, NotFound, TableNotFound, Throttled
from tests.support.node import let_others_run, running_node
from tests.support.tables import assert_stream_rebuilds, key


@pytest.fixture(params=[True, False], ids=["apply, then sync", "append, then apply"])
async def node(request, tmp_path):
    async with running_node(tmp_path, applies_first=request.param) as running:
        yield running


async def start(*calls):
    tasks = [asyncio.ensure_future(call) for call in calls]
    await let_others_run()
    return tasks


async def outcomes(tasks):
    results = await asyncio.gather(*tasks, return_exceptions=True)
    return [type(result) if isinstance(result, Exception) else result for result in results]


async def test_whatever_could_have_seen_a_write_waits_for_it_and_nothing_else_does(node):
    arn = await node.create_table()
    await node.create_table("others")
    await node.put("quiet", "old")
    release = node.journal.hold()
    waiting = await start(node.put("k", "new"))
    batch = {"things": [{"PutRequest": {"Item": key("k") | {"v": {"S": "new"}}}}]}
    waiting += await start(
        node.put("k", "new"),
        node.call("BatchWriteItem", RequestItems=batch),
        node.put("k", "other", ConditionExpression="attribute_not_exists(pk)"),
        node.get("k"),
        node.items(),
        node.call("BatchGetItem", RequestItems={"things": {"Keys": [key("k")]}}),
    )
    assert [task.done() for task in waiting] == [False] * 7

    assert await node.get("quiet") == "old"
    assert await node.put("quiet", "old") == {}
    assert await node.items("others") == []
    assert len(await node.records(arn)) == 1
    assert await node.read_from(await node.iterator(arn, "LATEST")) == []
    assert (await node.call("DescribeTable", TableName="things"))["Table"]["ItemCount"] == 1

    release.set_result(None)
    assert (await outcomes(waiting))[:4] == [{}, {}, {"UnprocessedItems": {}}, ConditionFailed]
    assert len(await node.records(arn)) == 2


async def test_a_write_that_arrives_during_a_sync_waits_for_the_next(node):
    await node.create_table()
    first_release = node.journal.hold()
    (first,) = await start(node.put("a"))
    (second,) = await start(node.put("b"))
    second_release = node.journal.hold()
    first_release.set_result(None)
    await first
    await let_others_run()
    assert not second.done()
    second_release.set_result(None)
    await second


async def test_a_table_is_not_seen_before_it_is_durable(node):
    release = node.journal.hold()
    waiting = await start(node.create_table(), node.get("k"))
    assert (await node.call("ListTables"))["TableNames"] == []
    assert not any(task.done() for task in waiting)
    release.set_result(None)
    assert (await outcomes(waiting))[1] is None


async def test_a_write_cannot_slip_in_behind_its_tables_deletion(node):
    arn = await node.create_table()
    tasks = await start(node.put("before"), node.call("DeleteTable", TableName="things"), node.put("after"))
    before, _, after = await outcomes(tasks)
    assert before == {} and issubclass(after, NotFound)
    assert [record["dynamodb"]["Keys"] for record in await node.records(arn)] == [key("before")]
    assert list(node.folder.store.values_under(b"i")) == []


async def test_a_void_commit_takes_all_that_was_staged_after_it(tmp_path):
    async with running_node(tmp_path, applies_first=False) as node:
        arn = await node.create_table()
        await node.put("k", "kept")
        release = node.journal.hold()
        tasks = await start(node.put("k", "void"))
        tasks += await start(
            node.put("k", "void"), node.put("j"), node.call("DeleteTable", TableName="things")
        )
        release.set_exception(Throttled("void"))
        assert await outcomes(tasks) == [Throttled] * 4

        await node.put("k", "next")
        records = await node.records(arn)
        assert [record["dynamodb"]["NewImage"]["v"]["S"] for record in records] == ["kept", "next"]
        assert_stream_rebuilds(records, await node.items())


async def test_a_caller_that_gives_up_harms_nobody(node):
    await node.create_table()
    release = node.journal.hold()
    impatient, patient = await start(node.put("a"), node.put("b"))
    impatient.cancel()
    release.set_result(None)
    await patient
    assert len(await node.items()) == 2


async def test_staged_writes_are_bounded(node, monkeypatch):
    monkeypatch.setattr(limits, "GATHERING_COMMIT_BYTES", 2500)
    await node.create_table()
    tasks = await start(*(node.put(str(n), "x" * 1000) for n in range(5)))
    assert await outcomes(tasks) == [{}, {}, {}, Throttled, Throttled]


async def test_after_a_failed_sync_nothing_is_written_or_shown(tmp_path):
    with pytest.raises(Fault, match="Input/output"):
        async with running_node(tmp_path, applies_first=True) as node:
            await node.create_table()
            release = node.journal.hold()
            tasks = await start(node.put("k"))
            release.set_exception(OSError(errno.EIO, "Input/output error"))
            results = await outcomes(tasks) + await outcomes([node.put("j"), node.get("k"), node.items()])
    assert results == [Fault] * 4


async def test_a_batch_does_not_call_items_missing_because_their_table_is_going(tmp_path):
    async with running_node(tmp_path) as node:
        await node.create_table()
        await node.put("b")
        in_flight = asyncio.ensure_future(node.put("a"))
        await asyncio.sleep(0)
        reading = node.call("BatchGetItem", RequestItems={"things": {"Keys": [key("a"), key("b")]}})
        batch, *_ = await outcomes([reading, node.call("DeleteTable", TableName="things"), in_flight])
    assert batch is TableNotFound or key("b") | {"v": {"S": "v"}} in batch["Responses"]["things"]

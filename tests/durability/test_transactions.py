"""P5: a transaction is all or nothing, with its token, through power cuts and void commits."""

import asyncio
import random
from contextlib import suppress

import pytest

from streamdb.model.errors import Cancelled, Throttled
from streamdb.storage import keys
from tests.support.node import let_others_run, running_node
from tests.support.power import PowerSupply
from tests.support.tables import assert_stream_rebuilds, key

ACCOUNTS = [(table, str(n)) for table in ("left", "right") for n in range(3)]


def add(table, pk, amount):
    change = {
        "UpdateExpression": "ADD n :amount",
        "ExpressionAttributeValues": {":amount": {"N": str(amount)}},
    }
    return {"Update": {"TableName": table, "Key": key(pk), **change}}


def transfer(node, number):
    source, target = random.Random(number).sample(ACCOUNTS, 2)
    items = [add(*source, -number), add(*target, number), add("left", "transfers", 1)]
    return node.call("TransactWriteItems", TransactItems=items, ClientRequestToken=str(number))


async def balances(node):
    gets = [{"Get": {"TableName": table, "Key": key(pk)}} for table, pk in [("left", "transfers"), *ACCOUNTS]]
    responses = (await node.call("TransactGetItems", TransactItems=gets))["Responses"]
    return [int(each["Item"]["n"]["N"]) if each else 0 for each in responses]


@pytest.mark.parametrize("seed", range(4))
async def test_transfers_that_are_retried_through_faults_each_count_once(tmp_path, seed):
    generator, streams = random.Random(seed), {}

    async def sometimes_void():
        await let_others_run()
        if generator.random() < 0.2:
            raise Throttled("planted")

    async def attempt(node, number):
        await asyncio.sleep(generator.random() / 50)
        with suppress(Throttled):
            await transfer(node, number)
            assert sum((await balances(node))[1:]) == 0

    for life in range(4):
        async with running_node(tmp_path / f"life{life}", applies_first=False) as node:
            power = PowerSupply(node.folder)
            if life == 0:
                streams = {name: await node.create_table(name) for name in ("left", "right")}
            await node.split("left")
            assert sum((await balances(node))[1:]) == 0
            node.journal.pause = sometimes_void if life < 3 else let_others_run
            attempts = asyncio.gather(*(attempt(node, number) for number in [*range(1, 41)] * 2))
            if life < 3:
                await asyncio.sleep(generator.random() / 100)
                power.cut(tmp_path / f"life{life + 1}", generator)
            await attempts
            if life == 3:
                assert (await balances(node))[0] == 40
                for name, arn in streams.items():
                    assert_stream_rebuilds(await node.records(arn), await node.items(name))


@pytest.mark.parametrize("applies_first", [True, False])
async def test_a_replay_a_cancellation_and_a_read_all_wait_for_what_they_saw(tmp_path, applies_first):
    async with running_node(tmp_path / "data", applies_first=applies_first) as node:
        for name in ("left", "right"):
            await node.create_table(name)
        held = node.journal.hold()
        first = asyncio.ensure_future(transfer(node, 1))
        await let_others_run()
        check = {
            "TableName": "left",
            "Key": key("transfers"),
            "ConditionExpression": "attribute_not_exists(n)",
        }
        cancelled = node.call("TransactWriteItems", TransactItems=[{"ConditionCheck": check}])
        others = list(map(asyncio.ensure_future, (transfer(node, 1), balances(node), cancelled)))
        await let_others_run()
        assert not any(each.done() for each in others)
        held.set_result(None)
        *_, outcome = await asyncio.gather(first, *others, return_exceptions=True)
        assert isinstance(outcome, Cancelled)


async def test_a_token_lasts_ten_minutes_and_then_takes_no_room(node):
    for name in ("left", "right"):
        await node.create_table(name)
    await transfer(node, 1)
    await node.clock.advance(500)
    await transfer(node, 2)
    await node.clock.advance(101)
    for number in (1, 2):
        await transfer(node, number)
    assert (await balances(node))[0] == 3
    for number in (3, 4):
        await node.clock.advance(601)
        await transfer(node, number)
    assert len(list(node.folder.store.values_under(keys.RECEIPTS))) == 1 + 2

import asyncio
import random

import pytest

from streamdb.model import limits
from streamdb.model.errors import Cancelled, CollectionTooLarge
from tests.support.node import let_others_run, running_node
from tests.support.tables import all_items, index, invalid, pages, table_request, time_to_live

BY_SCORE = index("by-score", ["pk"], ["n_score"], "INCLUDE", ["colour"])
BY_NAME = index("by-name", ["pk"], ["s_name"])
OF_A = {"KeyConditionExpression": "pk = :a", "ExpressionAttributeValues": {":a": {"S": "a"}}}


def item(sk, pk="a", **attributes):
    typed = {name: {"N" if isinstance(value, int) else "S": str(value)} for name, value in attributes.items()}
    return {"pk": {"S": pk}, "sk": {"S": sk}} | typed


@pytest.fixture
def table(make_table):
    return make_table(sort_type="S", local_indexes=[BY_SCORE, BY_NAME])


def test_unprojected_attributes_are_fetched_when_they_are_asked_for(dynamodb, table):
    low, high = item("y", n_score=9, colour="red", note="low"), item("x", n_score=10, note="high")
    for each in (low, high, item("unscored")):
        dynamodb.put_item(TableName=table, Item=each)

    def query(**more):
        request = {"TableName": table, "IndexName": "by-score", "ConsistentRead": True} | OF_A | more
        reply = dynamodb.query(**request, ReturnConsumedCapacity="INDEXES")
        assert reply["ConsumedCapacity"]["LocalSecondaryIndexes"] == {"by-score": {"CapacityUnits": 1}}
        return reply["Items"], reply["ConsumedCapacity"]["Table"]["CapacityUnits"]

    entries = [item("y", n_score=9, colour="red"), item("x", n_score=10)]
    assert query() == (entries, 0)
    assert query(Select="ALL_ATTRIBUTES") == ([low, high], 2)
    assert query(ProjectionExpression="note", ScanIndexForward=False, Limit=1) == (
        [{"note": {"S": "high"}}],
        1,
    )
    assert query(FilterExpression="size(note) > size(colour) OR attribute_not_exists(colour)") == (
        entries[1:],
        2,
    )


def test_fetched_items_count_toward_a_page(dynamodb, table):
    for n in range(8):
        dynamodb.put_item(TableName=table, Item=item(str(n), n_score=n, filling="x" * 300_000))
    found = pages(dynamodb.query, TableName=table, IndexName="by-score", Select="ALL_ATTRIBUTES", **OF_A)
    assert [[each["sk"]["S"] for each in page["Items"]] for page in found] == [list("0123"), list("4567"), []]


def test_an_item_and_its_entries_share_400_kb(dynamodb, table):
    dynamodb.put_item(TableName=table, Item=item("x", filling="x" * 300_000))
    with invalid("local secondary indexes"):
        dynamodb.put_item(TableName=table, Item=item("x", filling="x" * 300_000, s_name="indexed whole"))
    with invalid("Type mismatch for Index Key n_score"):
        dynamodb.put_item(TableName=table, Item=item("x", n_score="text"))


def test_item_collection_metrics(dynamodb, table, make_table):
    plain, wanted = make_table(sort_type="S"), {"ReturnItemCollectionMetrics": "SIZE"}
    metrics = {"ItemCollectionKey": {"pk": {"S": "a"}}, "SizeEstimateRangeGB": [0, 1]}
    assert dynamodb.put_item(TableName=table, Item=item("x"), **wanted)["ItemCollectionMetrics"] == metrics
    assert "ItemCollectionMetrics" not in dynamodb.put_item(TableName=plain, Item=item("x"), **wanted)
    puts = [{"PutRequest": {"Item": item(sk)}} for sk in "yz"]
    reply = dynamodb.batch_write_item(RequestItems={table: puts, plain: puts}, **wanted)
    assert reply["ItemCollectionMetrics"] == {table: [metrics]}
    reply = dynamodb.transact_write_items(
        TransactItems=[{"Delete": {"TableName": table, "Key": item("x")}}], **wanted
    )
    assert reply["ItemCollectionMetrics"] == {table: [metrics]}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"sort_type": None, "local_indexes": [BY_NAME]}, "does not have a range key"),
        ({"local_indexes": [index("other", ["s_other"], ["s_name"])]}, "same leading hash key"),
        ({"local_indexes": [index("bare", ["pk"])]}, "does not have a range key for index: bare"),
        ({"local_indexes": [BY_NAME | {"IndexName": f"index{n}"} for n in range(6)]}, "limit of 5"),
        ({"local_indexes": [BY_NAME], "indexes": [BY_NAME]}, "Duplicate index name"),
    ],
)
def test_bad_definitions(make_table, options, problem):
    with invalid(problem):
        make_table(**{"sort_type": "S"} | options)


@pytest.mark.parametrize("seed", range(3))
async def test_entries_and_sizes_follow_every_kind_of_write(node, seed):
    generator = random.Random(seed)
    await node.call("CreateTable", **table_request("things", "S", local_indexes=[BY_SCORE, BY_NAME]))
    await node.call("UpdateTimeToLive", **time_to_live("things"))

    def random_item(sk):
        attributes = {
            "n_score": generator.randrange(3),
            "s_name": "n",
            "expires": node.clock.micros // 10**6 + 1,
        }
        return item(sk, generator.choice("ab"), **dict(generator.sample(sorted(attributes.items()), 2)))

    for step in range(120):
        first, second = map(random_item, generator.sample("uvwxyz", 2))
        located = {"TableName": "things", "Key": {name: second[name] for name in ("pk", "sk")}}
        removal = located | {"UpdateExpression": "REMOVE n_score"}
        operation, request = generator.choice(
            [
                ("PutItem", {"TableName": "things", "Item": first}),
                ("DeleteItem", located),
                ("UpdateItem", removal),
                (
                    "BatchWriteItem",
                    {"RequestItems": {"things": [{"PutRequest": {"Item": i}} for i in (first, second)]}},
                ),
                (
                    "TransactWriteItems",
                    {"TransactItems": [{"Put": {"TableName": "things", "Item": first}}, {"Update": removal}]},
                ),
            ]
        )
        await node.call(operation, **request)
        if step % 40 == 20:
            await node.split()
            await node.clock.advance(2)
            await node.wait()
        items = await node.items()
        entries = await node.items(IndexName="by-score", Select="ALL_ATTRIBUTES")
        assert sorted(entries, key=str) == sorted((each for each in items if "n_score" in each), key=str)

    described = (await node.call("DescribeTable", TableName="things"))["Table"]
    indexes, table = described["LocalSecondaryIndexes"], await node.catalog.table("things")
    assert indexes[0]["ItemCount"] == len(entries)
    total_bytes = described["TableSizeBytes"] + sum(each["IndexSizeBytes"] for each in indexes)
    assert sum(table.local_indexes.collection_bytes(item("", pk)) for pk in "ab") == total_bytes


async def test_a_full_collection_can_only_shrink(node, monkeypatch):
    monkeypatch.setattr(limits, "ITEM_COLLECTION_BYTES", 1000)
    await node.call("CreateTable", **table_request("things", "S", local_indexes=[BY_NAME]))
    large = {"TableName": "things", "Item": item("y", filling="x" * 300)}
    await node.call("PutItem", TableName="things", Item=item("x", s_name="x" * 400))
    with pytest.raises(CollectionTooLarge):
        await node.call("PutItem", **large)
    with pytest.raises(Cancelled, match="ItemCollectionSizeLimitExceeded"):
        await node.call("TransactWriteItems", TransactItems=[{"Put": large}])
    await node.call("PutItem", TableName="things", Item=item("y", "b", filling="x" * 300))
    await node.call("PutItem", TableName="things", Item=item("x"))
    await node.call("PutItem", **large)
    assert len(await node.items()) == 3


def test_an_index_survives_kill_9(start_server):
    dynamodb = (server := start_server()).client()
    dynamodb.create_table(**table_request("things", "S", local_indexes=[BY_NAME]))
    dynamodb.put_item(TableName="things", Item=item("x", s_name="n"))
    server.kill()
    dynamodb = start_server().client()
    assert all_items(dynamodb.query, TableName="things", IndexName="by-name", **OF_A) == [
        item("x", s_name="n")
    ]
    assert dynamodb.describe_table(TableName="things")["Table"]["LocalSecondaryIndexes"][0]["ItemCount"] == 1


@pytest.mark.parametrize("applies_first", [True, False])
async def test_a_page_that_fetches_loses_no_item_that_is_moving(tmp_path, applies_first):
    async with running_node(tmp_path / "data", applies_first=applies_first) as node:
        await node.create_table(sort_type="S", local_indexes=[BY_SCORE])
        await node.put_many([item(sk, n_score=0) for sk in "wxyz"])

        async def keep_moving(sk):
            for score in range(1, 30):
                await node.call("PutItem", TableName="things", Item=item(sk, n_score=score))

        writers = []
        for sk in "xyz":  # Out of step, so that one commit always follows another.
            writers.append(asyncio.ensure_future(keep_moving(sk)))
            await let_others_run()
        while not all(each.done() for each in writers):
            page = await node.call(
                "Query", TableName="things", IndexName="by-score", Select="ALL_ATTRIBUTES", **OF_A
            )
            scores = [int(each["n_score"]["N"]) for each in page["Items"]]
            assert (len(scores), scores) == (4, sorted(scores))
            await asyncio.sleep(0)


async def test_a_fetch_waits_until_what_it_saw_is_durable(tmp_path):
    async with running_node(tmp_path / "data", applies_first=True) as node:
        await node.create_table(sort_type="S", local_indexes=[BY_SCORE])
        await node.put_many([item("x", n_score=0)])
        held, noted = node.journal.hold(), item("x", n_score=0, note="not projected")
        put = asyncio.ensure_future(node.put_many([noted]))
        await let_others_run()
        scan = asyncio.ensure_future(node.items(IndexName="by-score", Select="ALL_ATTRIBUTES"))
        await let_others_run()
        assert not scan.done()
        held.set_result(None)
        assert await asyncio.gather(put, scan) == [None, [noted]]

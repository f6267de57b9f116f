import json
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from streamdb_consumers import subscribe
from tests.support.tables import all_items, all_records, index, invalid, key, refused, stream_arn


def put(table, pk, **more):
    return {"Put": {"TableName": table, "Item": key(pk) | more.pop("attributes", {}), **more}}


def on(action, table, pk, **more):
    return {action: {"TableName": table, "Key": key(pk), **more}}


def add(table, pk, amount, **more):
    values = {":amount": {"N": str(amount)}}
    return on("Update", table, pk, UpdateExpression="ADD n :amount", ExpressionAttributeValues=values, **more)


def reasons_of(call, items, **more):
    with refused("TransactionCanceledException") as caught:
        call(TransactItems=items, **more)
    return caught.value.response["CancellationReasons"]


def test_all_four_actions_across_tables(dynamodb, make_table):
    first, second = make_table(), make_table()
    dynamodb.transact_write_items(TransactItems=[put(first, "old"), put(second, "kept")])
    check = on("ConditionCheck", second, "kept", ConditionExpression="attribute_exists(pk)")
    dynamodb.transact_write_items(
        TransactItems=[put(first, "a"), on("Delete", first, "old"), add(second, "a", 5), check]
    )
    gets = [on("Get", first, "a"), on("Get", first, "old"), on("Get", second, "a", ProjectionExpression="n")]
    gets.append(on("Get", second, "kept", ProjectionExpression="absent"))
    responses = dynamodb.transact_get_items(TransactItems=gets)["Responses"]
    assert responses == [{"Item": key("a")}, {}, {"Item": {"n": {"N": "5"}}}, {}]


def test_a_cancelled_transaction_gives_every_reason_and_writes_nothing(dynamodb, streams, table):
    text = key("text") | {"n": {"S": "x"}}
    dynamodb.put_item(TableName=table, Item=text)
    dynamodb.put_item(TableName=table, Item=key("taken"))
    absent = {
        "ConditionExpression": "attribute_not_exists(pk)",
        "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
    }
    items = [put(table, "new"), put(table, "taken", **absent), add(table, "text", 1)]
    assert reasons_of(dynamodb.transact_write_items, items) == [
        {"Code": "None"},
        {"Code": "ConditionalCheckFailed", "Message": "The conditional request failed", "Item": key("taken")},
        {
            "Code": "ValidationError",
            "Message": "An operand in the update expression has an incorrect data type",
        },
    ]
    assert (
        len(all_records(streams, stream_arn(dynamodb, table)))
        == len(all_items(dynamodb.scan, TableName=table))
        == 2
    )


def test_what_is_refused_before_it_begins(dynamodb, table):
    large = {"filling": {"S": "x" * 400_000}}
    for items, problem in [
        ([put(table, "a"), on("Delete", table, "a")], "multiple operations on one item"),
        ([put(table, "a") | on("Delete", table, "b")], "only contain one of"),
        ([{}], "should contain"),
        ([put(table, str(n)) for n in range(101)], "less than or equal to 100"),
        ([put(table, str(n), attributes=large) for n in range(11)], "4MB"),
        ([put(table, "a"), put(table, "")], "empty string"),
        ([on("ConditionCheck", table, "a")], "conditionExpression"),
    ]:
        with invalid(problem):
            dynamodb.transact_write_items(TransactItems=items)
    with refused("ResourceNotFoundException"):
        dynamodb.transact_write_items(TransactItems=[put(table, "a"), put("missing", "a")])
    assert all_items(dynamodb.scan, TableName=table) == []


def test_a_token_makes_a_retry_harmless(dynamodb, table):
    def write(amount, **more):
        request = {"ClientRequestToken": table, "ReturnConsumedCapacity": "TOTAL"}
        return dynamodb.transact_write_items(TransactItems=[add(table, "a", amount, **more)], **request)

    with refused("TransactionCanceledException"):
        write(9, ConditionExpression="attribute_exists(pk)")
    with ThreadPoolExecutor(8) as threads:
        consumed = [reply["ConsumedCapacity"][0] for reply in threads.map(write, [1] * 8)]
    assert sorted("WriteCapacityUnits" in each for each in consumed) == [False] * 7 + [True]
    with refused("IdempotentParameterMismatchException"):
        write(2)
    assert all_items(dynamodb.scan, TableName=table) == [key("a") | {"n": {"N": "1"}}]


def test_capacity_is_doubled_for_the_table_only(dynamodb, make_table):
    table = make_table(indexes=[index("by-colour", ["s_colour"], projection="KEYS_ONLY")])
    item = put(table, "a", attributes={"s_colour": {"S": "red"}, "filling": {"S": "x" * 5000}})
    report = {"ReturnConsumedCapacity": "INDEXES"}
    (written,) = dynamodb.transact_write_items(TransactItems=[item], **report)["ConsumedCapacity"]
    assert (written["WriteCapacityUnits"], written["Table"]["CapacityUnits"]) == (11, 10)
    gets = [on("Get", table, "a"), on("Get", table, "missing")]
    (read,) = dynamodb.transact_get_items(TransactItems=gets, **report)["ConsumedCapacity"]
    assert (read["CapacityUnits"], read["Table"]["ReadCapacityUnits"]) == (6, 6)


def test_subscribers_see_the_id_the_index_and_the_count(server, dynamodb, make_table):
    table, other = make_table(), make_table()
    dynamodb.put_item(TableName=table, Item=key("same"))
    items = [put(table, "z"), put(table, "same"), put(other, "x"), put(table, "a")]
    dynamodb.transact_write_items(TransactItems=items)
    with subscribe(server.url, table, start="oldest") as changes:
        alone, first, last = islice(changes, 3)
    assert alone.transaction is None
    assert [(c.key["pk"], c.transaction.index, c.transaction.count) for c in (first, last)] == [
        ("z", 0, 3),
        ("a", 2, 3),
    ]
    assert first.transaction.id == last.transaction.id


def test_readers_never_see_money_in_transit(server, dynamodb, make_table):
    tables = make_table(), make_table()
    accounts = [(table, str(n)) for table in tables for n in range(4)]
    dynamodb.transact_write_items(TransactItems=[add(*account, 0) for account in accounts])
    server.http.post(f"/v1/tables/{tables[0]}/split")

    def transfer(seed):
        source, target = random.Random(seed).sample(accounts, 2)
        dynamodb.transact_write_items(TransactItems=[add(*source, -seed), add(*target, seed)])
        responses = dynamodb.transact_get_items(TransactItems=[on("Get", *each) for each in accounts])[
            "Responses"
        ]
        return sum(int(each["Item"]["n"]["N"]) for each in responses)

    with ThreadPoolExecutor(16) as threads:
        assert set(threads.map(transfer, range(400))) == {0}


@pytest.mark.parametrize("operation", ["TransactWriteItems", "ExecuteTransaction"])
def test_a_token_is_remembered_across_kill_9(start_server, operation):
    server = start_server()
    server.http.post("/v1/tables", json={"name": "things", "partition_key": {"name": "pk"}})
    server.http.put("/v1/tables/things/items/a", json={"n": 0})
    request = {"ClientRequestToken": "once"} | {
        "TransactWriteItems": {"TransactItems": [add("things", "a", 1)]},
        "ExecuteTransaction": {
            "TransactStatements": [{"Statement": "UPDATE things SET n = n + 1 WHERE pk = 'a'"}]
        },
    }[operation]
    assert server.post(operation, request).status_code == 200
    server.kill()
    server = start_server()
    assert server.post(operation, request).status_code == 200
    assert json.loads(server.http.get("/v1/tables/things/items/a").text)["n"] == 1

import itertools

import pytest

from tests.support.server import wait_until
from tests.support.tables import adding, all_items, dropping, index, invalid, key, refused, table_request

BY_COLOUR = index("by-colour", ["s_colour"], ["n_rank"])


def thing(pk, colour=None, rank=None, **more):
    attributes = {"s_colour": colour and {"S": colour}, "n_rank": rank is not None and {"N": str(rank)}}
    return key(pk) | {name: value for name, value in attributes.items() if value} | more


def colour_query(table, colour="red", name="by-colour"):
    return {
        "TableName": table,
        "IndexName": name,
        "KeyConditionExpression": "s_colour = :colour",
        "ExpressionAttributeValues": {":colour": {"S": colour}},
    }


def described_indexes(dynamodb, table):
    return dynamodb.describe_table(TableName=table)["Table"].get("GlobalSecondaryIndexes")


def test_an_index_follows_its_table_with_no_sleep(dynamodb, make_table):
    table = make_table(indexes=[BY_COLOUR])
    for item in (thing("a", "red", 2), thing("b", "red", 1), thing("sparse", "red"), thing("c", "red", 3)):
        dynamodb.put_item(TableName=table, Item=item)
    assert dynamodb.query(**colour_query(table))["Items"] == [
        thing("b", "red", 1),
        thing("a", "red", 2),
        thing("c", "red", 3),
    ]
    dynamodb.put_item(TableName=table, Item=thing("a", "blue", 2))
    dynamodb.update_item(TableName=table, Key=key("b"), UpdateExpression="REMOVE n_rank")
    dynamodb.delete_item(TableName=table, Key=key("c"))
    assert dynamodb.scan(TableName=table, IndexName="by-colour")["Items"] == [thing("a", "blue", 2)]
    (described,) = described_indexes(dynamodb, table)
    assert described.items() >= (BY_COLOUR | {"IndexStatus": "ACTIVE", "ItemCount": 1}).items()
    assert "Backfilling" not in described


def test_projections(dynamodb, make_table):
    indexes = [index("keys", ["s_colour"], projection="KEYS_ONLY")]
    indexes.append(index("some", ["s_colour"], projection="INCLUDE", included=["x", "absent"]))
    table, x = make_table(indexes=indexes), {"L": [{"N": "1"}]}
    dynamodb.put_item(TableName=table, Item=thing("a", "red", x=x, y=x))
    assert dynamodb.query(**colour_query(table, name="keys"))["Items"] == [thing("a", "red")]
    assert dynamodb.query(**colour_query(table, name="some"))["Items"] == [thing("a", "red", x=x)]
    for problem, request in {
        "does not project [y]": {"ProjectionExpression": "x, y"},
        "projection type is not ALL": {"Select": "ALL_ATTRIBUTES"},
        "Consistent reads are not supported": {"ConsistentRead": True},
    }.items():
        with invalid(problem):
            dynamodb.query(**colour_query(table, name="some"), **request)


@pytest.mark.parametrize("forward", [True, False])
def test_paging_through_ties(dynamodb, make_table, forward):
    table = make_table(sort_type="N", indexes=[BY_COLOUR])
    items = [
        thing(pk, "red", rank, sk={"N": f"{rank}{n}"})
        for pk in ("a", "b" * 2000)
        for rank in (1, 2, 3)
        for n in range(3)
    ]
    dynamodb.batch_write_item(RequestItems={table: [{"PutRequest": {"Item": item}} for item in items]})
    request = colour_query(table) | {"KeyConditionExpression": "s_colour = :colour AND n_rank <= :two"}
    request["ExpressionAttributeValues"][":two"] = {"N": "2"}
    found = all_items(dynamodb.query, **request, Limit=4, ScanIndexForward=forward)
    assert [item["n_rank"]["N"] for item in found] == sorted("12" * 6, reverse=not forward)
    assert all(item in found for item in items if item["n_rank"] != {"N": "3"})
    assert dynamodb.query(**request, Limit=1)["LastEvaluatedKey"].keys() == {"pk", "sk", "s_colour", "n_rank"}
    segments = ({"Segment": n, "TotalSegments": 3, "Limit": 4} for n in range(3))
    scanned = [all_items(dynamodb.scan, TableName=table, IndexName="by-colour", **each) for each in segments]
    assert sum(map(len, scanned)) == len(items)


def test_multi_attribute_keys(dynamodb, make_table):
    table = make_table(indexes=[index("multi", ["s_a", "n_b"], ["s_c", "n_d"])])
    for a, b, c, d in itertools.product("xy", "12", ("p", "pq"), ("9", "10")):
        item = key(a + b + c + d) | {"s_a": {"S": a}, "n_b": {"N": b}, "s_c": {"S": c}, "n_d": {"N": d}}
        dynamodb.put_item(TableName=table, Item=item)

    def found(condition):
        values = {":a": {"S": "x"}, ":b": {"N": "2"}, ":c": {"S": "p"}, ":d": {"N": "9"}}
        items = all_items(
            dynamodb.query,
            TableName=table,
            IndexName="multi",
            KeyConditionExpression=condition,
            ExpressionAttributeValues={name: value for name, value in values.items() if name in condition},
            Limit=1,
        )
        return [item["pk"]["S"] for item in items]

    both = "n_b = :b AND s_a = :a"
    assert found(both) == found(f"{both} AND begins_with(s_c, :c)") == ["x2p9", "x2p10", "x2pq9", "x2pq10"]
    assert found(f"{both} AND s_c = :c") == ["x2p9", "x2p10"]
    assert found(f"{both} AND s_c > :c") == ["x2pq9", "x2pq10"]
    assert found(f"{both} AND s_c = :c AND n_d > :d") == ["x2p10"]
    for condition in ("s_a = :a", f"{both} AND n_d = :d", f"{both} AND s_c > :c AND n_d = :d"):
        with invalid():
            found(condition)


@pytest.mark.parametrize("colour", [{"N": "1"}, {"S": ""}, {"S": "x" * 2049}, {"NULL": True}], ids=str)
def test_an_unfit_index_key_is_refused_now_and_skipped_if_it_was_there_before(dynamodb, table, colour):
    dynamodb.put_item(TableName=table, Item=key("old") | {"s_colour": colour})
    dynamodb.update_table(**adding(table, index("by-colour", ["s_colour"])))
    with invalid("IndexName: by-colour"):
        dynamodb.put_item(TableName=table, Item=key("new") | {"s_colour": colour})
    update = {"TableName": table, "Key": key("old"), "ExpressionAttributeValues": {":v": colour}}
    with invalid("secondary index key" if colour == {"S": ""} else "IndexName: by-colour"):
        dynamodb.update_item(**update, UpdateExpression="SET s_colour = :v")
    dynamodb.update_item(**update, UpdateExpression="SET unindexed = :v")
    wait_until(lambda: described_indexes(dynamodb, table)[0]["IndexStatus"] == "ACTIVE")
    assert dynamodb.scan(TableName=table, IndexName="by-colour")["Items"] == []


def test_adding_and_removing_an_index(server, dynamodb, table):
    dynamodb.put_item(TableName=table, Item=thing("a", "red", 1))
    described = dynamodb.update_table(**adding(table, BY_COLOUR))["TableDescription"]
    (added,) = described["GlobalSecondaryIndexes"]
    assert (described["TableStatus"], added["IndexStatus"], added["Backfilling"]) == (
        "UPDATING",
        "CREATING",
        False,
    )
    server.http.post("/v1/wait", params={"table": table}).raise_for_status()
    assert dynamodb.query(**colour_query(table))["Count"] == 1
    rest = server.http.post(f"/v1/tables/{table}/query", json={"index": "by-colour", "partition_key": "red"})
    assert rest.json()["items"] == [{"pk": "a", "s_colour": "red", "n_rank": 1}]
    with invalid("already exists"):
        dynamodb.update_table(**adding(table, BY_COLOUR))

    described = dynamodb.update_table(**dropping(table, "by-colour"))["TableDescription"]
    assert described["GlobalSecondaryIndexes"][0]["IndexStatus"] == "DELETING"
    assert described["AttributeDefinitions"] == [{"AttributeName": "pk", "AttributeType": "S"}]
    assert described_indexes(dynamodb, table) is None
    with invalid("does not have the specified index"):
        dynamodb.query(**colour_query(table))
    with refused("ResourceNotFoundException"):
        dynamodb.update_table(**dropping(table, "by-colour"))


@pytest.mark.parametrize(
    ("indexes", "problem"),
    [
        ([index(f"index{n}", ["s_a"]) for n in range(21)], "limit of 20"),
        ([BY_COLOUR, BY_COLOUR], "Duplicate index name"),
        ([index("bad", [], ["s_a"])], "not a HASH"),
        ([index("bad", [f"s_{n}" for n in range(5)])], "maximum of 4 HASH"),
        ([index("bad", ["s_a"], ["s_a"])], "same name"),
        ([index("bad", ["s_a"], projection="INCLUDE")], "NonKeyAttributes is not specified"),
        ([index("bad", ["s_a"], included=["x"])], "NonKeyAttributes is specified"),
        (
            [index(f"index{n}", ["s_a"], (), "INCLUDE", list("abcdefghijklmnopqrst")) for n in range(6)],
            "of 100",
        ),
    ],
)
def test_a_bad_definition_is_refused(dynamodb, table_name, indexes, problem):
    with invalid(problem):
        dynamodb.create_table(**table_request(table_name, indexes=indexes))


def test_capacity_counts_each_index_that_changes(dynamodb, make_table):
    table = make_table(indexes=[index("keys", ["s_colour"], projection="KEYS_ONLY")])

    def units(item):
        reply = dynamodb.put_item(TableName=table, Item=item, ReturnConsumedCapacity="INDEXES")
        return (
            reply["ConsumedCapacity"].get("GlobalSecondaryIndexes", {}).get("keys", {}).get("CapacityUnits")
        )

    assert [units(thing("a", colour, rank)) for colour, rank in (("red", 1), ("red", 2), ("blue", 2))] == [
        1,
        None,
        2,
    ]


def test_an_update_cannot_create_an_item_that_an_index_would_leave_out(dynamodb, make_table):
    table = make_table(indexes=[index("by-key", ["s_colour"], ["pk"])])
    with invalid("IndexName: by-key"):
        dynamodb.update_item(TableName=table, Key=key("x" * 1500))


@pytest.mark.parametrize(
    ("name", "value", "kind"), [("s_a", {"S": ""}, "string"), ("b_a", {"B": b""}, "binary")]
)
def test_an_empty_index_key_is_refused_in_the_words_for_a_put_or_an_update(
    dynamodb, make_table, name, value, kind
):
    table = make_table(indexes=[index("by-a", [name])])
    problem = (
        f"is not supported. The AttributeValue for a key attribute cannot contain an empty {kind} value."
    )
    put = {"TableName": table, "Item": key("a") | {name: value}}
    with invalid(f"A value specified for a secondary index key {problem} IndexName: by-a, IndexKey: {name}"):
        dynamodb.put_item(**put)
    update = {"UpdateExpression": f"SET {name} = :v", "ExpressionAttributeValues": {":v": value}}
    with invalid() as caught:
        dynamodb.transact_write_items(
            TransactItems=[{"Update": {"TableName": table, "Key": key("a"), **update}}]
        )
    assert caught.value.response["Error"]["Message"] == (
        "One or more parameter values are not valid. The update expression attempted to update a secondary "
        f"index key to a value that {problem}"
    )

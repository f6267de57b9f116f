import pytest

from tests.support.tables import invalid, key, refused


def put(item):
    return {"PutRequest": {"Item": item}}


def test_a_batch_spans_tables(dynamodb, make_table):
    one, other = make_table(), make_table()
    dynamodb.put_item(TableName=one, Item=key("old"))
    reply = dynamodb.batch_write_item(
        RequestItems={
            one: [put(key("a") | {"v": {"N": "1"}}), {"DeleteRequest": {"Key": key("old")}}],
            other: [put(key("a"))],
        },
        ReturnConsumedCapacity="TOTAL",
    )
    assert reply["UnprocessedItems"] == {}
    assert [each["CapacityUnits"] for each in reply["ConsumedCapacity"]] == [2, 1]
    reply = dynamodb.batch_get_item(
        RequestItems={
            one: {"Keys": [key("a"), key("old")], "ProjectionExpression": "v"},
            other: {"Keys": [key("a")], "ConsistentRead": True},
        }
    )
    assert reply["Responses"] == {one: [{"v": {"N": "1"}}], other: [key("a")]}
    assert reply["UnprocessedKeys"] == {}


def test_a_bad_batch_writes_nothing(dynamodb, table, make_table):
    good = put(key("a"))
    for problem, requests in {
        "contains duplicates": [good, {"DeleteRequest": {"Key": key("a")}}],
        "does not match the schema": [good, put({})],
        "exactly one of": [good, {}],
        "less than or equal to 25": [put(key(str(n))) for n in range(26)],
    }.items():
        with invalid(problem):
            dynamodb.batch_write_item(RequestItems={table: requests})
    with invalid("Too many items"):
        dynamodb.batch_write_item(
            RequestItems={table: [put(key(str(n))) for n in range(25)], make_table(): [good]}
        )
    with refused("ResourceNotFoundException"):
        dynamodb.batch_write_item(RequestItems={table: [good], "missing": [good]})
    assert dynamodb.scan(TableName=table)["Count"] == 0


def test_a_bad_read_batch_is_refused(dynamodb, table):
    for problem, keys in {
        "contains duplicates": [key("a"), key("a")],
        "less than or equal to 100": [key(str(n)) for n in range(101)],
        "greater than or equal to 1": [],
    }.items():
        with invalid(problem):
            dynamodb.batch_get_item(RequestItems={table: {"Keys": keys}})


def test_keys_past_16_mb_come_back_unprocessed(dynamodb, table):
    keys = [key(str(n)) for n in range(45)]
    for each in keys:
        dynamodb.put_item(TableName=table, Item=each | {"v": {"S": "x" * 400_000}})
    first = dynamodb.batch_get_item(RequestItems={table: {"Keys": keys, "ConsistentRead": True}})
    assert first["UnprocessedKeys"] == {table: {"Keys": keys[41:], "ConsistentRead": True}}
    second = dynamodb.batch_get_item(RequestItems=first["UnprocessedKeys"])
    found = first["Responses"][table] + second["Responses"][table]
    assert [item["pk"] for item in found] == [each["pk"] for each in keys]


@pytest.mark.parametrize(
    ("operation", "part", "message"),
    [
        ("batch_get_item", {"Keys": [{"pk": {"N": "1"}}, {"pk": {"N": "1.0"}}]}, "contains duplicates"),
        ("batch_write_item", [put({"n": {"N": "1"}}), put({"n": {"N": "x"}})], "numeric value: x"),
        ("batch_write_item", [{"DeleteRequest": {"Key": {"pk": {"SS": []}}}}], "may not be empty"),
        ("batch_write_item", [{}], "exactly one of PutRequest and DeleteRequest"),
    ],
)
def test_a_bad_request_is_reported_before_a_missing_table_or_a_key_mismatch(
    dynamodb, table, operation, part, message
):
    for name in ("missing", table):
        with invalid(message):
            getattr(dynamodb, operation)(RequestItems={name: part})

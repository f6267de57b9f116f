import pytest

from tests.support.strategies import nested
from tests.support.tables import invalid, key, refused

ALL_TYPES = {
    "s": {"S": 'quote " slash \\ nul \x00 語 \U0001f600'},
    "empty": {"S": ""},
    "n": {"N": "-1234567890123456789.0123456789012345678"},
    "b": {"B": bytes(range(256))},
    "bool": {"BOOL": False},
    "null": {"NULL": True},
    "ss": {"SS": ["", "a"]},
    "ns": {"NS": ["-1", "2.5", "10"]},
    "bs": {"BS": [b"\x00", b"\xff"]},
    "l": {"L": [{"L": []}, {"N": "1"}]},
    "m": {"M": {"%b %s": {"M": {}}}},
}


def test_every_type_comes_back_exactly(dynamodb, table):
    item = key("a") | ALL_TYPES
    dynamodb.put_item(TableName=table, Item=item)
    assert dynamodb.get_item(TableName=table, Key=key("a"), ConsistentRead=True)["Item"] == item
    assert dynamodb.put_item(TableName=table, Item=key("a"), ReturnValues="ALL_OLD")["Attributes"] == item
    assert dynamodb.delete_item(TableName=table, Key=key("a"), ReturnValues="ALL_OLD")["Attributes"] == key(
        "a"
    )
    assert "Item" not in dynamodb.get_item(TableName=table, Key=key("a"))


def test_a_number_key_has_one_spelling(dynamodb, make_table):
    table = make_table(partition_type="N")
    dynamodb.put_item(TableName=table, Item={"pk": {"N": "1.50"}})
    assert dynamodb.get_item(TableName=table, Key={"pk": {"N": "15e-1"}})["Item"] == {"pk": {"N": "1.5"}}


def test_projection(dynamodb, table):
    dynamodb.put_item(TableName=table, Item=key("a") | ALL_TYPES)
    request = {"TableName": table, "Key": key("a")}
    reply = dynamodb.get_item(
        **request, ProjectionExpression="l[1], #n", ExpressionAttributeNames={"#n": "null"}
    )
    assert reply["Item"] == {"l": {"L": [{"N": "1"}]}, "null": {"NULL": True}}
    assert dynamodb.get_item(**request, ProjectionExpression="absent")["Item"] == {}


@pytest.mark.parametrize("operation", ["put_item", "update_item", "delete_item"])
def test_a_failed_condition_changes_nothing_and_can_show_the_item(dynamodb, table, operation):
    item = key("a") | ALL_TYPES
    dynamodb.put_item(TableName=table, Item=item)
    request = {"TableName": table, "Item" if operation == "put_item" else "Key": key("a")}
    request["ConditionExpression"] = "attribute_not_exists(pk)"
    for wanted, shown in (("NONE", None), ("ALL_OLD", item)):
        with refused("ConditionalCheckFailedException", "The conditional request failed") as caught:
            getattr(dynamodb, operation)(**request, ReturnValuesOnConditionCheckFailure=wanted)
        assert caught.value.response.get("Item") == shown
    assert dynamodb.get_item(TableName=table, Key=key("a"))["Item"] == item


_OLD = {"n": {"N": "1"}, "m": {"M": {"x": {"N": "1"}, "y": {"N": "1"}}}, "gone": {"S": "g"}}
_NEW = {"n": {"N": "1"}, "m": {"M": {"x": {"N": "2"}, "y": {"N": "1"}}}, "z": {"N": "1"}}


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("NONE", None),
        ("ALL_OLD", key("a") | _OLD),
        ("ALL_NEW", key("a") | _NEW),
        ("UPDATED_OLD", {"m": {"M": {"x": {"N": "1"}}}, "gone": {"S": "g"}}),
        ("UPDATED_NEW", {"m": {"M": {"x": {"N": "2"}}}, "z": {"N": "1"}}),
    ],
)
def test_update_return_values(dynamodb, table, wanted, expected):
    dynamodb.put_item(TableName=table, Item=key("a") | _OLD)
    reply = dynamodb.update_item(
        TableName=table,
        Key=key("a"),
        UpdateExpression="SET m.x = m.x + n, z = n REMOVE gone",
        ReturnValues=wanted,
    )
    assert reply.get("Attributes") == expected


def test_an_update_creates_an_item_unless_it_only_removes(dynamodb, table):
    dynamodb.update_item(TableName=table, Key=key("removed"), UpdateExpression="REMOVE a")
    dynamodb.update_item(TableName=table, Key=key("bare"))
    assert dynamodb.scan(TableName=table)["Items"] == [key("bare")]


def test_a_condition_does_not_see_the_key_of_a_missing_item(dynamodb, table):
    with refused("ConditionalCheckFailedException"):
        dynamodb.update_item(TableName=table, Key=key("a"), ConditionExpression="attribute_exists(pk)")


def test_item_size_at_its_limit_and_past_it(dynamodb, table):
    def item(length):
        return key("a") | {"v": {"S": "x" * length}}

    room = 400 * 1024 - len("pkav")
    dynamodb.put_item(TableName=table, Item=item(room))
    with invalid("Item size has exceeded"):
        dynamodb.put_item(TableName=table, Item=item(room + 1))
    update = {"TableName": table, "Key": key("a"), "ExpressionAttributeValues": {":v": {"S": ""}}}
    with invalid("Item size to update has exceeded"):
        dynamodb.update_item(**update, UpdateExpression="SET w = :v")
    dynamodb.update_item(**update, UpdateExpression="SET w = :v REMOVE v")
    assert dynamodb.describe_table(TableName=table)["Table"]["TableSizeBytes"] == len("pkaw")


def test_an_update_cannot_nest_too_deeply_or_touch_the_key(dynamodb, table):
    dynamodb.put_item(TableName=table, Item=key("a") | {"m": {"M": {}}})
    update = {"TableName": table, "Key": key("a"), "ExpressionAttributeValues": {":v": nested(32)}}
    with invalid("Nesting Levels"):
        dynamodb.update_item(**update, UpdateExpression="SET m.deep = :v")
    with invalid("Cannot update attribute pk"):
        dynamodb.update_item(**update, UpdateExpression="SET pk = :v")


@pytest.mark.parametrize(
    ("pk", "sk", "problem"),
    [
        ({"S": "é" * 1024}, {"B": b"x" * 1024}, None),
        ({"S": "é" * 1024 + "x"}, {"B": b"x"}, "Size of hashkey"),
        ({"S": "a"}, {"B": b"x" * 1025}, "range keys"),
        ({"S": ""}, {"B": b"x"}, "empty string value. Key: pk"),
        ({"S": "a"}, {"B": b""}, "empty binary value. Key: sk"),
        ({"N": "1"}, {"B": b"x"}, "Type mismatch for key pk expected: S actual: N"),
    ],
)
def test_key_values(dynamodb, make_table, pk, sk, problem):
    table, item = make_table(sort_type="B"), {"pk": pk, "sk": sk}
    if problem is None:
        dynamodb.put_item(TableName=table, Item=item)
        assert dynamodb.get_item(TableName=table, Key=item)["Item"] == item
    else:
        with invalid(problem):
            dynamodb.put_item(TableName=table, Item=item)


@pytest.mark.parametrize("bad_key", [{}, {"pk": {"N": "1"}}, {"x": {"S": "a"}}, key("a") | {"x": {"S": "a"}}])
def test_a_key_must_match_the_schema(dynamodb, table, bad_key):
    for operation in (dynamodb.get_item, dynamodb.update_item, dynamodb.delete_item):
        with invalid("The provided key element does not match the schema"):
            operation(TableName=table, Key=bad_key)


def test_all_broken_constraints_are_listed(dynamodb, table):
    with invalid("2 validation errors detected: Value 'X' at 'returnValues'"):
        dynamodb.put_item(TableName=table, Item=key("a"), ReturnValues="X", ReturnConsumedCapacity="Y")
    with invalid("ReturnValues can only be ALL_OLD or NONE"):
        dynamodb.put_item(TableName=table, Item=key("a"), ReturnValues="ALL_NEW")


def test_consumed_capacity(dynamodb, table):
    def units(operation, **request):
        return operation(TableName=table, ReturnConsumedCapacity="TOTAL", **request)["ConsumedCapacity"]

    assert units(dynamodb.put_item, Item=key("a") | {"v": {"S": "x" * 5000}}) == {
        "TableName": table,
        "CapacityUnits": 5,
    }
    assert units(dynamodb.get_item, Key=key("a"), ConsistentRead=True)["CapacityUnits"] == 2
    assert units(dynamodb.get_item, Key=key("missing"))["CapacityUnits"] == 0.5
    assert units(dynamodb.scan, Select="COUNT")["CapacityUnits"] == 1
    assert units(dynamodb.delete_item, Key=key("a"))["CapacityUnits"] == 5


def test_updated_new_shows_what_was_written_wherever_it_ends_up(dynamodb, table):
    dynamodb.put_item(TableName=table, Item=key("a") | {"l": {"L": [{"S": text} for text in "abc"]}})
    reply = dynamodb.update_item(
        TableName=table,
        Key=key("a"),
        UpdateExpression="REMOVE l[0] SET l[1] = :v, l[9] = l[0]",
        ExpressionAttributeValues={":v": {"S": "v"}},
        ReturnValues="UPDATED_NEW",
    )
    assert reply["Attributes"] == {"l": {"L": [{"S": "v"}, {"S": "a"}]}}


@pytest.mark.parametrize(
    "text",
    [
        "SET " + ",".join(f"a{n}=:v" for n in range(400)),
        "SET a=" + "list_append(:v," * 100 + ":v" + ")" * 100,
    ],
)
def test_an_update_that_repeats_a_large_value_is_refused(dynamodb, table, text):
    values = {":v": {"L": [{"NULL": True}] * 20_000}}
    with invalid("exceeded the maximum allowed size"):
        dynamodb.update_item(
            TableName=table, Key=key("a"), UpdateExpression=text, ExpressionAttributeValues=values
        )

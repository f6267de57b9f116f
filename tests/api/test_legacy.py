import pytest

from streamdb.model import limits
from tests.support.tables import invalid, key, refused, table_request

ONE, TWO, THREE = ({"N": str(n)} for n in (1, 2, 3))
TEXT = {"S": "hello"}
ITEM = key("a") | {"n": TWO, "s": TEXT, "tags": {"SS": ["x", "y"]}, "list": {"L": [ONE]}, "a.b[0]": ONE}


def when(operator, *operands):
    return {"ComparisonOperator": operator, "AttributeValueList": list(operands)}


@pytest.fixture
def stocked(dynamodb, table):
    dynamodb.put_item(TableName=table, Item=ITEM)
    return table


@pytest.fixture(scope="module")
def ranged(dynamodb):
    dynamodb.create_table(**table_request("legacy-ranged", sort_type="N"))
    for n in (ONE, TWO, THREE):
        dynamodb.put_item(TableName="legacy-ranged", Item=key("a") | {"sk": n, "n": n})
    return {"TableName": "legacy-ranged", "KeyConditions": {"pk": when("EQ", {"S": "a"})}}


@pytest.mark.parametrize(
    ("name", "condition", "holds"),
    [
        ("n", when("EQ", {"N": "2.0"}), True),
        ("n", when("EQ", {"S": "2"}), False),
        ("list", when("EQ", {"L": [ONE]}), True),
        ("tags", when("EQ", {"SS": ["y", "x"]}), True),
        ("a.b[0]", when("EQ", ONE), True),
        ("n", when("NE", TWO), False),
        ("missing", when("NE", TWO), True),
        ("n", when("LT", TWO), False),
        ("n", when("LE", TWO), True),
        ("n", when("GT", TWO), False),
        ("n", when("GE", TWO), True),
        ("n", when("BETWEEN", ONE, {"N": "10"}), True),
        ("n", when("IN", ONE, TWO), True),
        ("n", when("IN", ONE, THREE), False),
        ("n", when("NULL"), False),
        ("n", when("NOT_NULL"), True),
        ("s", when("BEGINS_WITH", {"S": "he"}), True),
        ("s", when("CONTAINS", {"S": "ell"}), True),
        ("list", when("CONTAINS", ONE), True),
        ("tags", when("NOT_CONTAINS", {"S": "x"}), False),
        ("tags", when("NOT_CONTAINS", {"S": "z"}), True),
    ],
)
def test_comparisons(dynamodb, stocked, name, condition, holds):
    assert dynamodb.scan(TableName=stocked, ScanFilter={name: condition})["Count"] == holds
    if holds:
        dynamodb.delete_item(TableName=stocked, Key=key("a"), Expected={name: condition})
    else:
        with refused("ConditionalCheckFailedException"):
            dynamodb.delete_item(TableName=stocked, Key=key("a"), Expected={name: condition})


def test_expected_values_and_conditional_operator(dynamodb, stocked):
    true = {"n": {"Value": TWO}, "s": {"Exists": True, "Value": TEXT}, "missing": {"Exists": False}}
    dynamodb.put_item(TableName=stocked, Item=ITEM, Expected=true)
    mixed = {"pk": {"Exists": False}, "n": {"ComparisonOperator": "GT", "Value": ONE}}
    dynamodb.update_item(TableName=stocked, Key=key("a"), Expected=mixed, ConditionalOperator="OR")
    with refused("ConditionalCheckFailedException"):
        dynamodb.update_item(TableName=stocked, Key=key("a"), Expected=mixed)
    dynamodb.put_item(TableName=stocked, Item=ITEM, Expected={})


@pytest.mark.parametrize(
    ("operation", "member"), [("put_item", "Item"), ("delete_item", "Key"), ("update_item", "Key")]
)
def test_an_operator_must_have_conditions_to_join(dynamodb, table, operation, member):
    with invalid("ConditionalOperator cannot be used without Filter or Expected"):
        getattr(dynamodb, operation)(TableName=table, ConditionalOperator="AND", **{member: key("a")})


def test_many_conditions(dynamodb, stocked):
    absent = {f"a{n}": {"Exists": False} for n in range(limits.LEGACY_NAMES_AND_VALUES)}
    dynamodb.put_item(TableName=stocked, Item=ITEM, Expected=absent)
    with invalid("can hold at most"):
        dynamodb.put_item(TableName=stocked, Item=ITEM, Expected=absent | {"more": {"Exists": False}})


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ({}, "Value must be provided when Exists is null for Attribute: n"),
        ({"Exists": True}, "Value must be provided when Exists is true"),
        ({"Exists": False, "Value": ONE}, "Value cannot be used when Exists is false"),
        (when("EQ", ONE) | {"Value": ONE}, "Value and AttributeValueList cannot be used together"),
        (when("EQ", ONE) | {"Exists": True}, "Exists and ComparisonOperator cannot be used together"),
        (
            {"ComparisonOperator": "EQ"},
            "Value or AttributeValueList must be used with ComparisonOperator: EQ",
        ),
        ({"AttributeValueList": [ONE]}, "AttributeValueList can only be used with a ComparisonOperator"),
        (when("IN"), "Invalid number of argument(s) for the IN ComparisonOperator"),
        (when("NULL", ONE), "Invalid number of argument(s) for the NULL ComparisonOperator"),
        (when("IN", ONE, TEXT), "must be of same type"),
        (when("BEGINS_WITH", ONE), "ComparisonOperator BEGINS_WITH is not valid for N AttributeValue type"),
        (when("BETWEEN", TWO, ONE), "lower bound is greater than the upper bound"),
        (when("EQ", {}), "Supplied AttributeValue is empty"),
        (when("LIKE", ONE), "at 'expected.n.member.comparisonOperator' failed to satisfy"),
    ],
)
def test_bad_conditions(dynamodb, table, expected, message):
    with invalid(message):
        dynamodb.put_item(TableName=table, Item=ITEM, Expected={"n": expected})


def test_attribute_updates(dynamodb, stocked):
    updates = {
        "a.b[0]": {"Value": TEXT},
        "n": {"Action": "ADD", "Value": ONE},
        "list": {"Action": "ADD", "Value": {"L": [TWO]}},
        "new list": {"Action": "ADD", "Value": {"L": [TWO]}},
        "tags": {"Action": "DELETE", "Value": {"SS": ["x"]}},
        "s": {"Action": "DELETE"},
    }
    changed = {
        "a.b[0]": TEXT,
        "n": THREE,
        "list": {"L": [ONE, TWO]},
        "new list": {"L": [TWO]},
        "tags": {"SS": ["y"]},
    }
    request = {"TableName": stocked, "Key": key("a")}
    reply = dynamodb.update_item(**request, AttributeUpdates=updates, ReturnValues="UPDATED_NEW")
    assert reply["Attributes"] == changed
    assert dynamodb.get_item(**request)["Item"] == key("a") | changed
    # The update must not have stuck to the cached expressions of a request without any.
    assert dynamodb.update_item(**request, ReturnValues="ALL_NEW")["Attributes"] == key("a") | changed


def test_deleting_attributes_creates_no_item(dynamodb, table):
    dynamodb.update_item(TableName=table, Key=key("a"), AttributeUpdates={"n": {"Action": "DELETE"}})
    assert "Item" not in dynamodb.get_item(TableName=table, Key=key("a"))


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ({"n": {}}, "Only DELETE action is allowed when no attribute value is specified"),
        ({"n": {"Action": "ADD", "Value": TEXT}}, "ADD action is not supported for the type S"),
        (
            {"n": {"Action": "DELETE", "Value": ONE}},
            "DELETE action with value is not supported for the type N",
        ),
        ({"s": {"Action": "ADD", "Value": ONE}}, "Type mismatch for attribute to update"),
        ({"pk": {"Value": TEXT}}, "Cannot update attribute pk"),
        ({"": {"Value": TEXT}}, "Empty attribute name"),
    ],
)
def test_bad_updates(dynamodb, stocked, updates, message):
    with invalid(message):
        dynamodb.update_item(TableName=stocked, Key=key("a"), AttributeUpdates=updates)


def test_attributes_to_get(dynamodb, stocked):
    wanted, item = {"AttributesToGet": ["a.b[0]", "missing"]}, {"a.b[0]": ONE}
    assert dynamodb.get_item(TableName=stocked, Key=key("a"), **wanted)["Item"] == item
    assert dynamodb.scan(TableName=stocked, Select="SPECIFIC_ATTRIBUTES", **wanted)["Items"] == [item]
    batch = dynamodb.batch_get_item(RequestItems={stocked: {"Keys": [key("a")], **wanted}})
    assert batch["Responses"] == {stocked: [item]}


def test_query(dynamodb, ranged):
    def found(**more):
        return [item["n"] for item in dynamodb.query(**ranged | more)["Items"]]

    assert found(KeyConditions={"sk": when("GT", ONE)} | ranged["KeyConditions"]) == [TWO, THREE]
    assert found(QueryFilter={"n": when("NE", TWO)}, AttributesToGet=["n"]) == [ONE, THREE]
    assert found(FilterExpression="n = :0", ExpressionAttributeValues={":0": TWO}) == [TWO]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"KeyConditions": {}}, "Conditions can be of length 1 or 2 only"),
        ({"KeyConditions": {"pk": when("NE", TEXT)}}, "not an indexable operation"),
        ({"KeyConditions": {"sk": when("EQ", ONE)}}, "missed key schema element: pk"),
        ({"KeyConditions": {"pk": when("EQ", ONE)}}, "does not match schema type"),
        ({"QueryFilter": {"sk": when("EQ", ONE)}}, "QueryFilter can only contain non-primary key attributes"),
        ({"QueryFilter": {"n": {}}}, "Member must not be null"),
        ({"ConditionalOperator": "OR"}, "cannot be used without Filter or Expected"),
        ({"ConditionalOperator": "OR", "QueryFilter": {"n": when("NULL")}}, "has two or more elements"),
        ({"AttributesToGet": ["n" * 65_536]}, "Attribute name is too large"),
        ({"QueryFilter": {"n" * 65_536: when("NULL")}}, "Attribute name is too large"),
        ({"AttributesToGet": []}, "Member must have length greater than or equal to 1"),
        ({"AttributesToGet": ["n", "n"]}, "Duplicate value in attribute name: n"),
        ({"AttributesToGet": ["n"], "Select": "COUNT"}, "Cannot specify the AttributesToGet"),
        ({"ExpressionAttributeValues": {":v": ONE}}, "can only be specified when using expressions"),
        (
            {"KeyConditionExpression": "pk = :v"},
            "Non-expression parameters: {KeyConditions} Expression parameters: {KeyConditionExpression}",
        ),
        (
            {"AttributesToGet": ["n"], "QueryFilter": {}, "FilterExpression": "a = b"},
            "{AttributesToGet, QueryFilter} Expression parameters: {FilterExpression}",
        ),
    ],
)
def test_bad_queries(dynamodb, ranged, more, message):
    with invalid(message):
        dynamodb.query(**ranged | more)

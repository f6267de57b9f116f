import pytest

from tests.support.tables import index, invalid, key, refused, table_request


def test_a_table_is_active_at_once_and_counts_its_items(dynamodb, table_name):
    request = table_request(table_name, sort_type="N")
    created = dynamodb.create_table(**request)["TableDescription"]
    assert created["TableStatus"] == "ACTIVE"
    assert created["TableArn"] == f"arn:aws:dynamodb:us-east-1:000000000000:table/{table_name}"
    assert created["BillingModeSummary"]["BillingMode"] == "PAY_PER_REQUEST"
    for member in ("KeySchema", "AttributeDefinitions", "StreamSpecification"):
        assert created[member] == request[member]

    for sort_key, note in (("1", "long"), ("2", "gone"), ("1", "ab")):
        dynamodb.put_item(TableName=table_name, Item=key("a") | {"sk": {"N": sort_key}, "n": {"S": note}})
    dynamodb.delete_item(TableName=table_name, Key=key("a") | {"sk": {"N": "2"}})
    assert dynamodb.describe_table(TableName=table_name)["Table"] == created | {
        "ItemCount": 1,
        "TableSizeBytes": 10,
    }
    with refused("ResourceInUseException", f"Table already exists: {table_name}"):
        dynamodb.create_table(**request)


def test_a_table_made_again_is_empty(dynamodb, table):
    dynamodb.put_item(TableName=table, Item=key("a"))
    deleted = dynamodb.delete_table(TableName=table)["TableDescription"]
    assert deleted["TableStatus"] == "DELETING"
    with refused("ResourceNotFoundException", f"Table: {table} not found"):
        dynamodb.describe_table(TableName=table)
    with refused("ResourceNotFoundException"):
        dynamodb.get_item(TableName=table, Key=key("a"))
    assert dynamodb.create_table(**table_request(table))["TableDescription"]["TableId"] != deleted["TableId"]
    assert dynamodb.scan(TableName=table)["Items"] == []


def test_listing_pages_in_order(start_server):
    dynamodb = start_server().client()
    for name in ("ccc", "aaa", "Zzz", "bbb"):
        dynamodb.create_table(**table_request(name))
    pages = dynamodb.get_paginator("list_tables").paginate(PaginationConfig={"PageSize": 2})
    assert [page["TableNames"] for page in pages] == [["Zzz", "aaa"], ["bbb", "ccc"]]


def test_settings_are_echoed(dynamodb, table):
    throughput = {"ReadCapacityUnits": 5, "WriteCapacityUnits": 7}
    described = dynamodb.update_table(
        TableName=table,
        BillingMode="PROVISIONED",
        ProvisionedThroughput=throughput,
        TableClass="STANDARD_INFREQUENT_ACCESS",
        SSESpecification={"Enabled": True, "KMSMasterKeyId": "my-key"},
        WarmThroughput={"ReadUnitsPerSecond": 20_000},
    )["TableDescription"]
    assert described["ProvisionedThroughput"].items() >= throughput.items()
    assert described["BillingModeSummary"]["BillingMode"] == "PROVISIONED"
    assert described["TableClassSummary"] == {"TableClass": "STANDARD_INFREQUENT_ACCESS"}
    assert described["SSEDescription"]["KMSMasterKeyArn"].endswith(":key/my-key")
    assert described["WarmThroughput"]["ReadUnitsPerSecond"] == 20_000
    with invalid("will not change"):
        dynamodb.update_table(TableName=table, ProvisionedThroughput=throughput)
    described = dynamodb.update_table(
        TableName=table, BillingMode="PAY_PER_REQUEST", OnDemandThroughput={"MaxReadRequestUnits": 9}
    )["TableDescription"]
    assert described["ProvisionedThroughput"]["ReadCapacityUnits"] == 0
    assert described["OnDemandThroughput"] == {"MaxReadRequestUnits": 9}


def test_deletion_protection(dynamodb, table):
    dynamodb.update_table(TableName=table, DeletionProtectionEnabled=True)
    with invalid("protected against deletion"):
        dynamodb.delete_table(TableName=table)
    dynamodb.update_table(TableName=table, DeletionProtectionEnabled=False)
    dynamodb.delete_table(TableName=table)


def _keys(*roles):
    return [{"AttributeName": name, "KeyType": role} for name, role in zip(("pk", "sk"), roles, strict=False)]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (
            {"TableName": "ab"},
            "Value 'ab' at 'tableName' failed to satisfy constraint: Member must have length",
        ),
        ({"TableName": "abc\n"}, "regular expression pattern: [a-zA-Z0-9_.-]+"),
        ({"TableName": None}, "The parameter 'TableName' is required"),
        ({"KeySchema": [{}]}, "Value null at 'keySchema.1.member.attributeName'"),
        ({"KeySchema": _keys("HASH", "NOPE")}, "'keySchema.2.member.keyType'"),
        ({"KeySchema": _keys("RANGE", "HASH")}, "first KeySchemaElement is not a HASH"),
        ({"KeySchema": _keys("HASH", "HASH")}, "second KeySchemaElement is not a RANGE"),
        ({"KeySchema": _keys("HASH")}, "does not exactly match"),
        ({"KeySchema": [{"AttributeName": "x", "KeyType": "HASH"}]}, "not defined in AttributeDefinitions"),
        ({"BillingMode": None}, "must both be specified"),
        ({"ProvisionedThroughput": {"ReadCapacityUnits": 1, "WriteCapacityUnits": 1}}, "Neither"),
        ({"StreamSpecification": {"StreamEnabled": True}}, "StreamViewType is required"),
        ({"ResourcePolicy": "{}"}, "streamdb does not support the parameter ResourcePolicy"),
    ],
)
def test_a_bad_definition_is_refused(dynamodb, table_name, change, problem):
    with invalid(problem):
        dynamodb.create_table(**table_request(table_name, sort_type="S") | change)


def units(read, write=5):
    return {"ProvisionedThroughput": {"ReadCapacityUnits": read, "WriteCapacityUnits": write}}


def warm(read):
    return {"WarmThroughput": {"ReadUnitsPerSecond": read}}


def index_update(**members):
    return {"GlobalSecondaryIndexUpdates": [{"Update": {"IndexName": "by-s", **members}}]}


@pytest.fixture
def provisioned(dynamodb, table_name):
    request = table_request(table_name, indexes=[index("by-s", ["s"]) | units(5)])
    dynamodb.create_table(**request | {"BillingMode": "PROVISIONED"} | units(5))
    return table_name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"BillingMode": "PROVISIONED"}, "ProvisionedThroughput must be specified"),
        (units(10**12 + 1), "Given value 1000000000001 for ReadCapacityUnits is out of bounds"),
        (warm(4), "decreasing WarmThroughput is not supported"),
        (warm(9) | units(10), "decreasing WarmThroughput is not supported"),
        (warm(11_999) | {"BillingMode": "PAY_PER_REQUEST"}, "decreasing WarmThroughput is not supported"),
        (index_update(**warm(4)), "decreasing WarmThroughput is not supported"),
        (index_update(**units(5)), "throughput for the index by-s will not change"),
        (index_update(), "must be specified to update index: by-s"),
    ],
)
def test_bad_changes_of_throughput(dynamodb, provisioned, change, message):
    with invalid(message):
        dynamodb.update_table(TableName=provisioned, **change)


def test_index_updates_are_checked_before_the_table_is_looked_up(dynamodb):
    twice = [{"Delete": {"IndexName": "by-s"}}] * 2
    with invalid("Only one global secondary index update per index"):
        dynamodb.update_table(TableName="missing", GlobalSecondaryIndexUpdates=twice)


def test_warm_throughput_is_the_most_there_has_been(dynamodb, provisioned):
    for change, expected in ((warm(7), 7), (units(9), 9), (units(1), 9), (warm(9), 9)):
        described = dynamodb.update_table(TableName=provisioned, **change)["TableDescription"]
        assert described["WarmThroughput"]["ReadUnitsPerSecond"] == expected


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (warm(11_999), "lower than current WarmThroughput (12000)"),
        ({"Tags": [{"Key": "a!", "Value": ""}]}, "The Tag Key provided is invalid"),
        ({"Tags": [{"Key": "é +-=._:/@", "Value": "a,b"}]}, "The Tag Value provided is invalid"),
        (
            {"GlobalSecondaryIndexes": [index("by-pk", ["pk"], (), "INCLUDE", list(map(str, range(21))))]},
            "Value '[0, 1, 2, ",
        ),
    ],
)
def test_bad_options_of_a_new_table(dynamodb, table_name, more, message):
    with invalid(message):
        dynamodb.create_table(**table_request(table_name) | more)

import pytest

from tests.support.tables import invalid, key, refused, table_request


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

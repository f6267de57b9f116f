import pytest

from tests.support.tables import invalid, key, refused, table_request, time_to_live


@pytest.fixture
def arn(dynamodb, table):
    return dynamodb.describe_table(TableName=table)["Table"]["TableArn"]


def tags(**pairs):
    return [{"Key": name, "Value": value} for name, value in pairs.items()]


def test_tags(dynamodb, table_name):
    arn = dynamodb.create_table(**table_request(table_name), Tags=tags(a="1", b="2"))["TableDescription"][
        "TableArn"
    ]
    dynamodb.tag_resource(ResourceArn=arn, Tags=tags(b="", c="3"))
    dynamodb.untag_resource(ResourceArn=arn, TagKeys=["a", "unknown"])
    assert dynamodb.list_tags_of_resource(ResourceArn=arn)["Tags"] == tags(b="", c="3")
    for added, problem in [
        (tags(**{f"t{n}": "" for n in range(49)}), "limit"),
        (tags(a="") * 2, "Duplicate"),
    ]:
        with invalid(problem):
            dynamodb.tag_resource(ResourceArn=arn, Tags=added)
    with invalid("Invalid TableArn"):
        dynamodb.tag_resource(ResourceArn=table_name, Tags=tags(a=""))
    with refused("ResourceNotFoundException"):
        dynamodb.tag_resource(ResourceArn=f"{arn}-missing", Tags=tags(a=""))


def test_an_arn_stands_for_a_name(dynamodb, streams, table, arn):
    consumed = dynamodb.put_item(TableName=arn, Item=key("a"), ReturnConsumedCapacity="TOTAL")[
        "ConsumedCapacity"
    ]
    assert consumed["TableName"] == arn
    assert dynamodb.get_item(TableName=arn, Key=key("a"))["Item"] == key("a")
    assert dynamodb.batch_get_item(RequestItems={arn: {"Keys": [key("a")]}})["Responses"] == {arn: [key("a")]}
    assert dynamodb.scan(TableName=arn)["Count"] == 1
    assert dynamodb.execute_statement(Statement=f'SELECT * FROM "{arn}"')["Items"] == [key("a")]
    assert streams.list_streams(TableName=arn)["Streams"][0]["TableName"] == table
    dynamodb.update_time_to_live(**time_to_live(arn))
    with invalid("multiple operations"):
        dynamodb.transact_write_items(
            TransactItems=[{"Put": {"TableName": n, "Item": key("a")}} for n in (table, arn)]
        )
    with invalid("duplicates"):
        dynamodb.batch_write_item(
            RequestItems={n: [{"PutRequest": {"Item": key("a")}}] for n in (table, arn)}
        )
    with invalid("region"):
        dynamodb.scan(TableName=arn.replace("us-east-1", "eu-west-1"))
    with refused("AccessDeniedException"):
        dynamodb.scan(TableName=arn.replace("000000000000", "111111111111"))
    dynamodb.delete_table(TableName=arn)
    assert dynamodb.create_table(**table_request(arn))["TableDescription"]["TableName"] == table


def test_throughput_changes_are_recorded(dynamodb, table):
    def update(**members):
        dynamodb.update_table(TableName=table, **members)
        return dynamodb.describe_table(TableName=table)["Table"]

    update(OnDemandThroughput={"MaxReadRequestUnits": 5, "MaxWriteRequestUnits": 6})
    assert update(OnDemandThroughput={"MaxReadRequestUnits": -1})["OnDemandThroughput"] == {
        "MaxWriteRequestUnits": 6
    }
    for units in (9, 8, 7):
        throughput = {"ReadCapacityUnits": units, "WriteCapacityUnits": 1}
        described = update(BillingMode="PROVISIONED", ProvisionedThroughput=throughput)
    assert "OnDemandThroughput" not in described
    assert "LastDecreaseDateTime" in described["ProvisionedThroughput"]
    assert "LastIncreaseDateTime" not in described["ProvisionedThroughput"]


def test_features_that_are_off_answer_as_on_aws(server, dynamodb, table, arn):
    backups = dynamodb.describe_continuous_backups(TableName=table)["ContinuousBackupsDescription"]
    assert backups["PointInTimeRecoveryDescription"] == {"PointInTimeRecoveryStatus": "DISABLED"}
    assert dynamodb.describe_contributor_insights(TableName=table)["ContributorInsightsStatus"] == "DISABLED"
    assert (
        dynamodb.describe_kinesis_streaming_destination(TableName=table)["KinesisDataStreamDestinations"]
        == []
    )
    assert dynamodb.list_backups(TableName=table)["BackupSummaries"] == []
    assert dynamodb.describe_limits()["TableMaxReadCapacityUnits"] == 40_000
    assert dynamodb.describe_endpoints()["Endpoints"][0]["Address"] == f"127.0.0.1:{server.port}"
    with pytest.raises(dynamodb.exceptions.PolicyNotFoundException):
        dynamodb.get_resource_policy(ResourceArn=arn)
    with pytest.raises(dynamodb.exceptions.TableNotFoundException):
        dynamodb.describe_continuous_backups(TableName="missing")


def test_every_operation_in_the_model_is_served_or_refused_by_name(server, dynamodb):
    for operation in dynamodb.meta.service_model.operation_names:
        reply = server.http.post("/", json={}, headers={"X-Amz-Target": f"DynamoDB_20120810.{operation}"})
        assert reply.status_code in (200, 400)
        assert "UnknownOperation" not in reply.text or operation in reply.json()["message"]

"""Requests and checks that work on any client with boto3's methods."""

import json
from contextlib import contextmanager

import pytest
from botocore.exceptions import ClientError


def table_request(
    name, sort_type=None, partition_type="S", view_type="NEW_AND_OLD_IMAGES", indexes=(), local_indexes=()
):
    keys = [("pk", partition_type, "HASH")] + ([("sk", sort_type, "RANGE")] if sort_type else [])
    request = {
        "TableName": name,
        "KeySchema": [{"AttributeName": key, "KeyType": role} for key, _, role in keys],
        "AttributeDefinitions": [{"AttributeName": key, "AttributeType": tag} for key, tag, _ in keys],
        "BillingMode": "PAY_PER_REQUEST",
    }
    request["AttributeDefinitions"] += definitions_for(*indexes, *local_indexes)
    if indexes:
        request["GlobalSecondaryIndexes"] = list(indexes)
    if local_indexes:
        request["LocalSecondaryIndexes"] = list(local_indexes)
    if view_type:
        request["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": view_type}
    return request


def key(pk):
    return {"pk": {"S": pk}}


@contextmanager
def refused(code, message=""):
    with pytest.raises(ClientError) as caught:
        yield caught
    error = caught.value.response["Error"]
    assert error["Code"] == code, error
    assert message in error["Message"]


def invalid(message=""):
    return refused("ValidationException", message)


def pages(call, **request):
    while True:
        page = call(**request)
        yield page
        if "LastEvaluatedKey" not in page:
            return
        request["ExclusiveStartKey"] = page["LastEvaluatedKey"]


def all_items(call, **request):
    return [item for page in pages(call, **request) for item in page["Items"]]


def stream_arn(dynamodb, table):
    return dynamodb.describe_table(TableName=table)["Table"]["LatestStreamArn"]


def shards_of(streams, arn):
    return streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]


def iterator(streams, arn, kind="TRIM_HORIZON", shard=None, **more):
    shard_id = (shard or shards_of(streams, arn)[0])["ShardId"]
    reply = streams.get_shard_iterator(StreamArn=arn, ShardId=shard_id, ShardIteratorType=kind, **more)
    return reply["ShardIterator"]


def read_from(streams, token):
    records = []
    while token and (page := streams.get_records(ShardIterator=token))["Records"]:
        records += page["Records"]
        token = page.get("NextShardIterator")
    return records


def all_records(streams, arn):
    """Shards are listed parents first."""
    tokens = (iterator(streams, arn, shard=shard) for shard in shards_of(streams, arn))
    return [record for token in tokens for record in read_from(streams, token)]


def identity(item):
    return json.dumps([item["pk"], item.get("sk")], default=repr)


def assert_stream_rebuilds(records, items):
    """P4: each record's old image is the previous new one, and the last images are the table."""
    rebuilt = {}
    for record in records:
        change = record["dynamodb"]
        old, new = rebuilt.pop(identity(change["Keys"]), None), change.get("NewImage")
        assert change.get("OldImage") == old != new
        assert record["eventName"] == ("INSERT" if old is None else "REMOVE" if new is None else "MODIFY")
        if new is not None:
            rebuilt[identity(new)] = new
    assert rebuilt == {identity(item): item for item in items}
    assert len({record["eventID"] for record in records}) == len(records)


def index(name, partition, sort=(), projection="ALL", included=None):
    """Each key is a list of attribute names, whose first letters give their types: `s`, `n` or `b`."""
    roles = [(attribute, "HASH") for attribute in partition] + [(attribute, "RANGE") for attribute in sort]
    return {
        "IndexName": name,
        "KeySchema": [{"AttributeName": attribute, "KeyType": role} for attribute, role in roles],
        "Projection": {"ProjectionType": projection} | ({"NonKeyAttributes": included} if included else {}),
    }


def definitions_for(*indexes):
    names = {element["AttributeName"] for each in indexes for element in each["KeySchema"]} - {"pk", "sk"}
    return [{"AttributeName": name, "AttributeType": name[0].upper()} for name in sorted(names)]


def adding(table, new_index):
    return {
        "TableName": table,
        "AttributeDefinitions": definitions_for(new_index),
        "GlobalSecondaryIndexUpdates": [{"Create": new_index}],
    }


def dropping(table, name):
    return {"TableName": table, "GlobalSecondaryIndexUpdates": [{"Delete": {"IndexName": name}}]}


def time_to_live(table, enabled=True, attribute="expires"):
    return {"TableName": table, "TimeToLiveSpecification": {"Enabled": enabled, "AttributeName": attribute}}

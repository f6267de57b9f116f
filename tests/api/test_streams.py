import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.tables import (
    all_records,
    invalid,
    iterator,
    key,
    read_from,
    refused,
    shards_of,
    stream_arn,
    table_request,
)

OFF = {"StreamEnabled": False}
KEYS_ONLY = {"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"}


def keys_in(records):
    return "".join(record["dynamodb"]["Keys"]["pk"]["S"] for record in records)


def at_timestamp(server, streams, arn, seconds):
    """Older SDKs lack this type of iterator."""
    shard = {"StreamArn": arn, "ShardId": shards_of(streams, arn)[0]["ShardId"]}
    return server.post(
        "GetShardIterator", shard | {"ShardIteratorType": "AT_TIMESTAMP", "Timestamp": seconds}
    ).json()


def put_each(dynamodb, table, names):
    for name in names:
        dynamodb.put_item(TableName=table, Item=key(name))


@pytest.mark.parametrize(
    ("view_type", "shown", "sizes"),
    [
        ("KEYS_ONLY", (), [6, 6, 6]),
        ("NEW_IMAGE", ("NewImage",), [12, 20, 6]),
        ("OLD_IMAGE", ("OldImage",), [6, 12, 20]),
        ("NEW_AND_OLD_IMAGES", ("NewImage", "OldImage"), [12, 26, 20]),
    ],
)
def test_records(dynamodb, streams, make_table, view_type, shown, sizes):
    table = make_table(view_type=view_type)
    first, second = key("Fred"), key("Fred") | {"name": {"S": "Fred"}}
    for item in (first, second):
        dynamodb.put_item(TableName=table, Item=item)
    dynamodb.delete_item(TableName=table, Key=first)

    records = all_records(streams, stream_arn(dynamodb, table))
    expected = [
        ("INSERT", {"NewImage": first}),
        ("MODIFY", {"OldImage": first, "NewImage": second}),
        ("REMOVE", {"OldImage": second}),
    ]
    numbers = [record["dynamodb"].pop("SequenceNumber") for record in records]
    assert numbers == sorted(set(numbers)) and all(re.fullmatch(r"1\d{26}", number) for number in numbers)
    for record, (name, images), size in zip(records, expected, sizes, strict=True):
        assert re.fullmatch("[0-9a-f]{32}", record.pop("eventID"))
        assert datetime.now(UTC) - record["dynamodb"].pop("ApproximateCreationDateTime") < timedelta(
            minutes=5
        )
        assert record == {
            "eventName": name,
            "eventVersion": "1.1",
            "eventSource": "aws:dynamodb",
            "awsRegion": "us-east-1",
            "dynamodb": {"Keys": first, "SizeBytes": size, "StreamViewType": view_type}
            | {member: image for member, image in images.items() if member in shown},
        }


def test_a_write_that_changes_nothing_has_no_record(dynamodb, streams, table):
    item = key("a") | {"m": {"M": {"x": {"N": "1"}, "y": {"SS": ["a", "b"]}}}}
    dynamodb.put_item(TableName=table, Item=item)
    respelt = {"m": {"M": {"y": {"SS": ["b", "a"]}, "x": {"N": "1.0"}}}} | key("a")
    dynamodb.put_item(TableName=table, Item=respelt)
    dynamodb.batch_write_item(
        RequestItems={table: [{"PutRequest": {"Item": item}}, {"DeleteRequest": {"Key": key("missing")}}]}
    )
    dynamodb.update_item(TableName=table, Key=key("a"), UpdateExpression="REMOVE absent SET m.x = m.x")
    dynamodb.update_item(TableName=table, Key=key("missing"), UpdateExpression="REMOVE absent")
    with refused("ConditionalCheckFailedException"):
        dynamodb.delete_item(TableName=table, Key=key("a"), ConditionExpression="attribute_exists(absent)")
    assert keys_in(all_records(streams, stream_arn(dynamodb, table))) == "a"


def test_iterator_types(server, dynamodb, streams, table):
    arn = stream_arn(dynamodb, table)
    put_each(dynamodb, table, "abc")
    second = all_records(streams, arn)[1]["dynamodb"]["SequenceNumber"]
    start = shards_of(streams, arn)[0]["SequenceNumberRange"]["StartingSequenceNumber"]
    tokens = {
        "abcd": iterator(streams, arn, "AT_SEQUENCE_NUMBER", SequenceNumber=start),
        "bcd": iterator(streams, arn, "AT_SEQUENCE_NUMBER", SequenceNumber=second),
        "cd": iterator(streams, arn, "AFTER_SEQUENCE_NUMBER", SequenceNumber=second),
        "d": iterator(streams, arn, "LATEST"),
    }
    put_each(dynamodb, table, "d")
    for expected, token in [*tokens.items()] * 2:
        assert keys_in(read_from(streams, token)) == expected
    assert keys_in(read_from(streams, at_timestamp(server, streams, arn, 1e9)["ShardIterator"])) == "abcd"
    assert "future" in at_timestamp(server, streams, arn, 1e10)["message"]


def test_a_page_ends_at_its_limit_or_at_1_mb(dynamodb, streams, table):
    for n in range(4):
        dynamodb.put_item(TableName=table, Item=key("a") | {"v": {"S": str(n) * 400_000}})
    token = iterator(streams, stream_arn(dynamodb, table))
    assert len(streams.get_records(ShardIterator=token, Limit=1)["Records"]) == 1
    counts = []
    for _ in range(3):
        page = streams.get_records(ShardIterator=token)
        counts.append(len(page["Records"]))
        token = page["NextShardIterator"]
    assert counts == [2, 2, 0]


def test_each_stream_shows_the_changes_while_it_was_on(dynamodb, streams, make_table):
    table = make_table(view_type=None)
    put_each(dynamodb, table, "a")
    with invalid("no stream"):
        dynamodb.update_table(TableName=table, StreamSpecification=OFF)
    first = dynamodb.update_table(TableName=table, StreamSpecification=KEYS_ONLY)["TableDescription"]
    with invalid("already has an enabled stream"):
        dynamodb.update_table(TableName=table, StreamSpecification=KEYS_ONLY)
    arn = first["LatestStreamArn"]
    token = iterator(streams, arn)
    put_each(dynamodb, table, "bc")
    disabled = dynamodb.update_table(TableName=table, StreamSpecification=OFF)["TableDescription"]
    assert "StreamSpecification" not in disabled and disabled["LatestStreamArn"] == arn
    put_each(dynamodb, table, "d")
    dynamodb.update_table(TableName=table, StreamSpecification=KEYS_ONLY)
    put_each(dynamodb, table, "e")

    page = streams.get_records(ShardIterator=token)
    assert keys_in(page["Records"]) == "bc" and "NextShardIterator" not in page
    described = streams.describe_stream(StreamArn=arn)["StreamDescription"]
    assert described["StreamStatus"] == "DISABLED"
    ending = described["Shards"][0]["SequenceNumberRange"]["EndingSequenceNumber"]
    assert ending == page["Records"][-1]["dynamodb"]["SequenceNumber"]
    assert keys_in(all_records(streams, stream_arn(dynamodb, table))) == "e"


def test_a_stream_outlives_its_table(dynamodb, streams, table):
    arns = []
    for name in "abc":
        put_each(dynamodb, table, name)
        arns.append(stream_arn(dynamodb, table))
        dynamodb.delete_table(TableName=table)
        dynamodb.create_table(**table_request(table, view_type=None if name == "c" else "NEW_IMAGE"))
    dynamodb.delete_table(TableName=table)
    assert [keys_in(all_records(streams, arn)) for arn in arns] == ["a", "b", "c"]

    page = streams.list_streams(TableName=table, Limit=2)
    rest = streams.list_streams(TableName=table, ExclusiveStartStreamArn=page["LastEvaluatedStreamArn"])
    assert [stream["StreamArn"] for stream in page["Streams"] + rest["Streams"]] == arns
    assert "LastEvaluatedStreamArn" not in rest


def test_describe_stream(dynamodb, streams, table):
    arn = stream_arn(dynamodb, table)
    assert re.fullmatch(
        rf"arn:aws:dynamodb:us-east-1:\d{{12}}:table/{table}/stream/[\d-]+T[\d:]+\.\d{{3}}", arn
    )
    described = streams.describe_stream(StreamArn=arn, Limit=1)["StreamDescription"]
    (shard,) = described["Shards"]
    assert re.fullmatch(r"shardId-\d{20}-[0-9a-f]{8}", shard["ShardId"])
    assert described["KeySchema"] == [{"AttributeName": "pk", "KeyType": "HASH"}]
    assert (described["StreamStatus"], described.get("LastEvaluatedShardId")) == ("ENABLED", None)
    for narrowed in (
        {"ExclusiveStartShardId": shard["ShardId"]},
        {"ShardFilter": {"Type": "CHILD_SHARDS", "ShardId": shard["ShardId"]}},
    ):
        assert streams.describe_stream(StreamArn=arn, **narrowed)["StreamDescription"]["Shards"] == []


def test_bad_requests(dynamodb, streams, table):
    arn = stream_arn(dynamodb, table)
    token = iterator(streams, arn)
    for call in (
        lambda: streams.describe_stream(StreamArn="x" * 40),
        lambda: streams.describe_stream(StreamArn=arn, ShardFilter={"Type": "CHILD_SHARDS"}),
        lambda: streams.describe_stream(
            StreamArn=arn, ShardFilter={"Type": "CHILD_SHARDS", "ShardId": "x" * 30}
        ),
        lambda: streams.list_streams(Limit=101),
        lambda: streams.list_streams(ExclusiveStartStreamArn="x" * 40),
        lambda: iterator(streams, arn, "SOMEWHERE"),
        lambda: iterator(streams, arn, "AT_SEQUENCE_NUMBER"),
        lambda: iterator(streams, arn, "LATEST", SequenceNumber="1" + "0" * 26),
        lambda: iterator(streams, arn, "AT_SEQUENCE_NUMBER", SequenceNumber=f"1{5:020}000000"),
        lambda: iterator(streams, arn, "AT_SEQUENCE_NUMBER", SequenceNumber=f"1{0:020}000001"),
        lambda: streams.get_records(ShardIterator="junk é"),
        lambda: streams.get_records(ShardIterator=token[:-8]),
        lambda: streams.get_records(ShardIterator=token, Limit=1001),
    ):
        with invalid():
            call()
    for call in (
        lambda: streams.describe_stream(StreamArn=arn + "0"),
        lambda: streams.describe_stream(StreamArn=arn.replace("us-east-1", "eu-west-1")),
        lambda: streams.list_streams(TableName="missing"),
        lambda: iterator(streams, arn, shard={"ShardId": f"shardId-{0:020}-00000000"}),
    ):
        with refused("ResourceNotFoundException"):
            call()

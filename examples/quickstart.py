"""Write an item with boto3, then read its changes back from the table's stream.

Start a server with `streamdb serve`, then run `python examples/quickstart.py`.
"""

import os
import uuid

import boto3

# On loopback, streamdb takes any credentials. `streamdb env` exports the real ones.
connection = {
    "endpoint_url": os.environ.get("AWS_ENDPOINT_URL", "http://127.0.0.1:8000"),
    "region_name": os.environ.get("AWS_REGION", "us-east-1"),
    "aws_access_key_id": os.environ.get("AWS_ACCESS_KEY_ID", "local"),
    "aws_secret_access_key": os.environ.get("AWS_SECRET_ACCESS_KEY", "local"),
}
streams = boto3.client("dynamodbstreams", **connection)

orders = boto3.resource("dynamodb", **connection).create_table(
    TableName=f"quickstart-{uuid.uuid4().hex[:8]}",
    KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
    AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
    BillingMode="PAY_PER_REQUEST",
    StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
)
stream_arn = orders.latest_stream_arn

orders.put_item(Item={"id": "order-1", "stage": "placed"})
orders.update_item(
    Key={"id": "order-1"},
    UpdateExpression="SET stage = :next",
    ExpressionAttributeValues={":next": "shipped"},
)
orders.delete_item(Key={"id": "order-1"})
orders.delete()  # The stream outlives its table.

for shard in streams.describe_stream(StreamArn=stream_arn)["StreamDescription"]["Shards"]:
    iterator = streams.get_shard_iterator(
        StreamArn=stream_arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON"
    )["ShardIterator"]
    for record in streams.get_records(ShardIterator=iterator)["Records"]:
        old, new = (record["dynamodb"].get(image) for image in ("OldImage", "NewImage"))
        print(record["eventName"], old and old["stage"]["S"], "->", new and new["stage"]["S"])

"""Keep a total of a table's orders: first those that exist, then each change as it happens.

Start a server with `streamdb serve`, then run `python examples/running_total.py`.
"""

import asyncio
import os
import uuid

import boto3

from streamdb_consumers import subscribe

endpoint = os.environ.get("STREAMDB_ENDPOINT", "http://127.0.0.1:8000")
dynamodb = boto3.resource(
    "dynamodb", "us-east-1", endpoint_url=endpoint, aws_access_key_id="local", aws_secret_access_key="local"
)
orders = dynamodb.create_table(
    TableName=f"orders-{uuid.uuid4().hex[:8]}",
    KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
    AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
    BillingMode="PAY_PER_REQUEST",
)
orders.put_item(Item={"id": "order-1", "price": 30})

next_writes = [
    lambda: orders.put_item(Item={"id": "order-2", "price": 12}),
    lambda: orders.put_item(Item={"id": "order-1", "price": 25}),
    lambda: orders.delete_item(Key={"id": "order-2"}),
]


async def keep_total():
    total = 0
    async with subscribe(endpoint, orders.name, group="totals", start="snapshot") as changes:
        async for change in changes:
            total += (change.new or {}).get("price", 0) - (change.old or {}).get("price", 0)
            print(f"{change.kind} {change.key['id']}: total {total}")
            if not next_writes:
                break
            await asyncio.to_thread(next_writes.pop(0))


asyncio.run(keep_total())
orders.delete()

"""boto3's resource API keeps a shop's orders."""

from decimal import Decimal

import boto3
import pytest
from boto3.dynamodb.conditions import Attr, Key
from boto3.dynamodb.types import Binary
from botocore.config import Config

from tests.support.functions import wait_for
from tests.support.tables import index, table_request

ORDERS = [
    {"pk": customer, "sk": number, "state": "open" if number % 10 else "late", "total": Decimal(number) / 4}
    for customer in ("ada", "bob")
    for number in range(1, 31)
]


@pytest.fixture
def orders(guarded_server, table_name):
    resource = boto3.Session(*guarded_server.admin_key, region_name="us-east-1").resource(
        "dynamodb", endpoint_url=guarded_server.url, config=Config(proxies={})
    )
    by_state = index("by-state", ["state"], ["sk"], projection="KEYS_ONLY")
    table = resource.create_table(**table_request(table_name, sort_type="N", indexes=[by_state]))
    table.wait_until_exists()
    with table.batch_writer(overwrite_by_pkeys=["pk", "sk"]) as batch:
        batch.put_item({"pk": "ada", "sk": 1, "state": "draft"})
        for order in ORDERS:
            batch.put_item(order)
    yield table
    table.delete()
    table.wait_until_not_exists()
    assert table not in resource.tables.all()


def test_paginators_and_condition_builders(guarded_server, orders):
    client = orders.meta.client
    request = {"TableName": orders.name, "PaginationConfig": {"PageSize": 7}}
    newest_first = client.get_paginator("query").paginate(
        KeyConditionExpression=Key("pk").eq("ada") & Key("sk").between(5, 24),
        FilterExpression=Attr("state").ne("late"),
        ScanIndexForward=False,
        **request,
    )
    assert [([order["sk"] for order in page["Items"]], page["ScannedCount"]) for page in newest_first] == [
        ([24, 23, 22, 21, 19, 18], 7),
        ([17, 16, 15, 14, 13, 12, 11], 7),
        ([9, 8, 7, 6, 5], 6),
    ]

    scan = client.get_paginator("scan")
    segments = [scan.paginate(Segment=segment, TotalSegments=3, **request) for segment in range(3)]
    scanned = [order for pages in segments for order in pages.search("Items[]")]
    assert sorted(scanned, key=lambda order: (order["pk"], order["sk"])) == ORDERS

    wait_for(guarded_server, orders.name)
    late = orders.query(
        IndexName="by-state", KeyConditionExpression=Key("state").eq("late") & Key("sk").gt(10)
    )
    assert [order["sk"] for order in late["Items"]] == [20, 20, 30, 30]
    orders.reload()
    assert (orders.table_status, orders.item_count) == ("ACTIVE", 60)


def test_an_order_ships_once(orders):
    parcel = {"label": Binary(b"\x00\xff"), "kilos": Decimal("1.25"), "scans": [True, None, {1, 2}]}
    ship = {
        "Key": {"pk": "ada", "sk": 2},
        "UpdateExpression": "SET #state = :shipped, parcel = :parcel ADD notices :email",
        "ConditionExpression": Attr("state").is_in(["open", "late"]) & Attr("parcel").not_exists(),
        "ExpressionAttributeNames": {"#state": "state"},
        "ExpressionAttributeValues": {":shipped": "shipped", ":parcel": parcel, ":email": {"email"}},
        "ReturnValues": "ALL_NEW",
        "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
    }
    shipped = ORDERS[1] | {"state": "shipped", "parcel": parcel, "notices": {"email"}}
    assert orders.update_item(**ship)["Attributes"] == shipped

    with pytest.raises(orders.meta.client.exceptions.ConditionalCheckFailedException) as caught:
        orders.update_item(**ship)
    assert caught.value.response["Item"]["state"] == {"S": "shipped"}
    assert orders.get_item(Key=ship["Key"], ConsistentRead=True)["Item"] == shipped

"""Keep each customer's total of orders, in another table.

A record can arrive twice. One customer's records arrive in order, so the total remembers the last one in it.
"""

import os
from contextlib import suppress
from decimal import Decimal

import boto3

dynamodb = boto3.client("dynamodb")


def price_in(image):
    return Decimal(image["price"]["N"]) if image else 0


def handler(event, context):
    for record in event["Records"]:
        change = record["dynamodb"]
        difference = price_in(change.get("NewImage")) - price_in(change.get("OldImage"))
        with suppress(dynamodb.exceptions.ConditionalCheckFailedException):
            dynamodb.update_item(
                TableName=os.environ["TOTALS"],
                Key={"customer": change["Keys"]["customer"]},
                UpdateExpression="ADD spent :difference SET counted = :number",
                ConditionExpression="attribute_not_exists(counted) OR counted < :number",
                ExpressionAttributeValues={
                    ":difference": {"N": str(difference)},
                    ":number": {"S": change["SequenceNumber"]},
                },
            )

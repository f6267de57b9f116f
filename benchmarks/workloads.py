"""The table, items and requests that every server gets."""

import base64
import random
import time
from typing import Any

from benchmarks.servers import Server
from benchmarks.wrk import STAMP, Load

TABLE = "bench"
CUSTOMERS = 400
ORDERS_EACH = 25

_random = random.Random(1)
_WORDS = ["".join(_random.choices("etaoinshrdlucmfwyp", k=_random.randint(2, 9))) for _ in range(2000)]


def text(length: int) -> str:
    return " ".join(_random.choices(_WORDS, k=length // 2))[:length]


def key(customer: int | str, order: int) -> dict[str, Any]:
    return {"pk": {"S": f"customer#{customer}"}, "sk": {"S": f"order#{order:04d}"}}


def item(customer: int | str, order: int, revision: str = STAMP) -> dict[str, Any]:
    """About 1 KB, in 15 attributes of mixed types."""
    address = {
        "street": {"S": text(24)},
        "city": {"S": text(10)},
        "zip": {"N": str(_random.randint(1, 99999))},
    }
    return key(customer, order) | {
        "revision": {"S": revision},
        "state": {"S": "open"},
        "total": {"N": f"{_random.randint(1, 999)}.{_random.randint(0, 9)}5"},
        "visits": {"N": "0"},
        "created": {"N": str(1_700_000_000 + _random.randrange(10**7))},
        "gift": {"BOOL": order % 2 == 0},
        "coupon": {"NULL": True},
        "token": {"B": base64.b64encode(_random.randbytes(24)).decode()},
        "tags": {"SS": sorted(set(_random.sample(_WORDS, 3)))},
        "ratings": {"NS": ["1", "3", "5"]},
        "address": {"M": address},
        "lines": {"L": [{"S": text(12)}, {"N": "2"}, {"S": text(12)}]},
        "notes": {"S": text(720)},
    }


def batch(customer: int | str, revision: str = STAMP, table: str = TABLE) -> dict[str, Any]:
    puts = [{"PutRequest": {"Item": item(customer, order, revision)}} for order in range(ORDERS_EACH)]
    return {"RequestItems": {table: puts}}


def create_table(server: Server, stream: bool, name: str = TABLE, **more: Any) -> dict[str, Any]:
    request: dict[str, Any] = {
        "TableName": name,
        "KeySchema": [
            {"AttributeName": "pk", "KeyType": "HASH"},
            {"AttributeName": "sk", "KeyType": "RANGE"},
        ],
        "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
        "BillingMode": "PAY_PER_REQUEST",
    }
    if stream:
        request["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"}
    server.call("CreateTable", request | more)
    while (table := server.call("DescribeTable", {"TableName": name})["Table"])["TableStatus"] != "ACTIVE":
        time.sleep(0.01)
    return dict(table)


def fill(server: Server, table: str = TABLE, customers: int = CUSTOMERS) -> None:
    for customer in range(customers):
        server.call("BatchWriteItem", batch(customer, "0" * len(STAMP), table))


def shuffled_keys() -> list[tuple[int, int]]:
    keys = [(customer, order) for customer in range(CUSTOMERS) for order in range(ORDERS_EACH)]
    return _random.sample(keys, len(keys))


def item_loads() -> dict[str, Load]:
    keys, table = shuffled_keys(), {"TableName": TABLE}
    customers = _random.sample(range(CUSTOMERS), CUSTOMERS)
    query = table | {"KeyConditionExpression": "pk = :pk"}
    update = table | {
        "UpdateExpression": "SET revision = :revision, visits = visits + :one",
        "ConditionExpression": "attribute_exists(pk) AND #state = :open",
        "ExpressionAttributeNames": {"#state": "state"},
        "ExpressionAttributeValues": {":revision": {"S": STAMP}, ":one": {"N": "1"}, ":open": {"S": "open"}},
    }
    return {
        "GetItem": Load.of("GetItem", (table | {"Key": key(*each)} for each in keys)),
        "Query, 25 items": Load.of(
            "Query",
            (query | {"ExpressionAttributeValues": {":pk": key(each, 0)["pk"]}} for each in customers),
        ),
        "PutItem": Load.of("PutItem", (table | {"Item": item(*each)} for each in keys)),
        "conditional UpdateItem": Load.of("UpdateItem", (update | {"Key": key(*each)} for each in keys)),
        "BatchWriteItem, 25": Load.of("BatchWriteItem", map(batch, customers)),
    }

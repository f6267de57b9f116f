"""Transactions, PartiQL, batch reads, scans and index queries, side by side."""

from contextlib import ExitStack
from typing import Any

from benchmarks import report, workloads, wrk
from benchmarks.items import medians
from benchmarks.servers import Server, running
from benchmarks.workloads import CUSTOMERS, ORDERS_EACH, TABLE, item, key
from benchmarks.wrk import STAMP, Load

INDEXED = "indexed"
_BY_KEY = "WHERE pk = ? AND sk = ?"


def run(peers: list[str], seconds: int) -> None:
    rows = []
    with ExitStack() as stack:
        servers = [stack.enter_context(running(name)) for name in ("streamdb", *peers)]
        for server in servers:
            workloads.create_table(server, stream=server.name == "streamdb")
            workloads.create_table(server, server.name == "streamdb", INDEXED, **index_members())
            for table in (TABLE, INDEXED):
                workloads.fill(server, table)
        for label, load in (read_loads() | write_loads()).items():
            able = [server for server in servers if _serves(server, load)]
            results = dict(zip((server.name for server in able), medians(able, load, seconds), strict=True))
            ours, *theirs = (result.per_second for result in results.values())
            rates = [report.rate(results[each.name]) if each in able else "n/a" for each in servers]
            rows.append([label, *rates, report.ratio(ours, max(theirs, default=0))])
    report.table("Requests/s, 64 connections", ["", "streamdb", *peers, "against the fastest"], rows)


def _serves(server: Server, load: wrk.Load) -> bool:
    try:
        server.call(load.headers["X-Amz-Target"].partition(".")[2], load.requests[0][1])
    except RuntimeError:
        if server.name == "streamdb":
            raise
        return False
    return True


def index_members() -> dict[str, Any]:
    def index(name: str, sort: str) -> dict[str, Any]:
        schema = [{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": sort, "KeyType": "RANGE"}]
        return {"IndexName": name, "KeySchema": schema, "Projection": {"ProjectionType": "ALL"}}

    types = {"pk": "S", "sk": "S", "created": "N", "total": "N"}
    return {
        "AttributeDefinitions": [
            {"AttributeName": name, "AttributeType": tag} for name, tag in types.items()
        ],
        "GlobalSecondaryIndexes": [index("global", "created")],
        "LocalSecondaryIndexes": [index("local", "total")],
    }


def _groups_of(size: int) -> list[list[tuple[int, int]]]:
    keys = workloads.shuffled_keys()
    return [keys[start : start + size] for start in range(0, len(keys) - size + 1, size)]


def _statement(text: str, *parameters: dict[str, Any]) -> dict[str, Any]:
    return {"Statement": text, "Parameters": list(parameters)}


def read_loads() -> dict[str, Load]:
    keys, customers = workloads.shuffled_keys(), [key(each, 0)["pk"] for each in range(CUSTOMERS)]
    select = f"SELECT * FROM {TABLE}"
    scan = {"TableName": TABLE, "Limit": 250, "TotalSegments": 8}
    filtered = scan | {
        "FilterExpression": "#total > :least AND gift = :yes",
        "ExpressionAttributeNames": {"#total": "total"},
        "ExpressionAttributeValues": {":least": {"N": "800"}, ":yes": {"BOOL": True}},
    }
    projected = scan | {"ProjectionExpression": "pk, sk, address.city, tags"}

    def index_query(name: str) -> Load:
        query = {"TableName": INDEXED, "IndexName": name, "KeyConditionExpression": "pk = :pk"}
        return Load.of("Query", (query | {"ExpressionAttributeValues": {":pk": each}} for each in customers))

    return {
        "BatchGetItem, 25": Load.of(
            "BatchGetItem",
            ({"RequestItems": {TABLE: {"Keys": [key(*each) for each in group]}}} for group in _groups_of(25)),
        ),
        "Scan of 250, filtered": Load.of("Scan", (filtered | {"Segment": n} for n in range(8))),
        "Scan of 250, projected": Load.of("Scan", (projected | {"Segment": n} for n in range(8))),
        f"Query of a global index, {ORDERS_EACH}": index_query("global"),
        f"Query of a local index, {ORDERS_EACH}": index_query("local"),
        "TransactGetItems, 4": Load.of(
            "TransactGetItems",
            (
                {"TransactItems": [{"Get": {"TableName": TABLE, "Key": key(*each)}} for each in group]}
                for group in _groups_of(4)
            ),
        ),
        "SELECT by key": Load.of(
            "ExecuteStatement", (_statement(f"{select} {_BY_KEY}", *key(*each).values()) for each in keys)
        ),
        "SELECT by key, in literals": Load.of(
            "ExecuteStatement",
            ({"Statement": f"{select} WHERE pk = 'customer#{c}' AND sk = 'order#{o:04d}'"} for c, o in keys),
        ),
        f"SELECT of {ORDERS_EACH}": Load.of(
            "ExecuteStatement", (_statement(f"{select} WHERE pk = ?", each) for each in customers)
        ),
        "BatchExecuteStatement, 25 SELECTs": Load.of(
            "BatchExecuteStatement",
            (
                {"Statements": [_statement(f"{select} {_BY_KEY}", *key(*each).values()) for each in group]}
                for group in _groups_of(25)
            ),
        ),
    }


def write_loads() -> dict[str, Load]:
    keys, table = workloads.shuffled_keys(), {"TableName": TABLE}
    exists = table | {"ConditionExpression": "attribute_exists(pk)"}
    revising = {
        "UpdateExpression": "SET revision = :revision",
        "ExpressionAttributeValues": {":revision": {"S": STAMP}},
    }

    def update(customer: int, order: int) -> dict[str, Any]:
        text = f"UPDATE {TABLE} SET revision = ? SET visits = visits + 1 {_BY_KEY}"
        return _statement(text, {"S": STAMP}, *key(customer, order).values())

    def transaction(
        put: tuple[int, int], updated: tuple[int, int], checked: tuple[int, int]
    ) -> dict[str, Any]:
        actions = [
            {"Put": table | {"Item": item(*put)}},
            {"Update": exists | revising | {"Key": key(*updated)}},
            {"ConditionCheck": exists | {"Key": key(*checked)}},
        ]
        return {"TransactItems": actions, "ClientRequestToken": STAMP}

    return {
        "TransactWriteItems: put, update, check": Load.of(
            "TransactWriteItems", (transaction(*group) for group in _groups_of(3))
        ),
        "UPDATE": Load.of("ExecuteStatement", (update(*each) for each in keys)),
        "ExecuteTransaction, 3 UPDATEs": Load.of(
            "ExecuteTransaction",
            (
                {"TransactStatements": [update(*each) for each in group], "ClientRequestToken": STAMP}
                for group in _groups_of(3)
            ),
        ),
        "PutItem with a local and a global index": Load.of(
            "PutItem", ({"TableName": INDEXED, "Item": item(*each)} for each in keys)
        ),
    }

import json
import random

import pytest

from tests.support.tables import iterator, key, stream_arn, table_request


@pytest.mark.parametrize(
    ("item", "code"),
    [
        (b"", "SerializationException"),
        (b'{"pk": {"S": "a"}', "SerializationException"),
        (b"[]", "SerializationException"),
        (b'{"pk": {"S": "\xff"}}', "SerializationException"),
        (b'{"pk": {"S": "a"}, "\xc3": {"S": "a"}}', "SerializationException"),
        (b'{"pk": {"S": "\\ud800"}}', "SerializationException"),
        (b'{"pk": {"S": 5}}', "SerializationException"),
        (b'{"pk": {"S": "a"}, "n": {"N": 1e999}}', "SerializationException"),
        (b'{"pk": {"S": "a"}, "n": {"N": ' + b"1" * 9000 + b"}}", "SerializationException"),
        (b'{"pk": {"S": "a"}, "b": {"B": "!!!!"}}', "SerializationException"),
        (b'{"pk": {"S": "a"}, "n": {"N": "1e"}}', "ValidationException"),
        (b'{"pk": {"S": "a"}, "n": {"N": "' + b"1" * 5_000_000 + b'x"}}', "ValidationException"),
        (b'{"pk": {"S": "a"}, "l": ' + b'{"L": [' * 100_000 + b"]}" * 100_000 + b"}", "ValidationException"),
        (b"null", "ValidationException"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_bad_item_gets_a_short_400_and_is_not_stored(server, dynamodb, table, item, code):
    reply = server.post("PutItem", b'{"TableName": "%b", "Item": %b}' % (table.encode(), item))
    assert (reply.status_code, reply.json()["__type"].partition("#")[2]) == (400, code)
    assert 0 < len(reply.json()["message"]) < 5000
    assert dynamodb.scan(TableName=table)["Count"] == 0


def test_an_unknown_operation_is_named(server):
    reply = server.post("Frobnicate", {})
    assert reply.json()["__type"].endswith("#UnknownOperationException")
    assert "Frobnicate" in reply.json()["message"]


_JUNK = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    1e308,
    "",
    "x",
    "é" * 300,
    "%s\x00",
    [],
    [None],
    [[]],
    {},
    {"": {}},
    {"S": "x"},
]


def mutated(value, generator):
    """With one part, at any depth, replaced or removed."""
    if not value or not isinstance(value, dict | list) or generator.random() < 0.15:
        return generator.choice(_JUNK)
    copy = value.copy()
    at = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if generator.random() < 0.1:
        del copy[at]
    else:
        copy[at] = mutated(value[at], generator)
    return copy


def test_no_mutation_of_a_request_gets_a_500(server, dynamodb, streams, make_table):
    table = make_table(sort_type="N")
    item_key = key("a") | {"sk": {"N": "1"}}
    item = item_key | {"m": {"M": {"l": {"L": [{"NS": ["1"]}, {"BS": ["AA=="]}]}}}}
    arn = stream_arn(dynamodb, table)
    shard_id = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"][0]["ShardId"]
    named = {"TableName": table, "ReturnConsumedCapacity": "INDEXES", "ExpressionAttributeNames": {"#n": "m"}}
    valued = named | {"ExpressionAttributeValues": {":v": {"S": "a"}}}
    paged = valued | {
        "FilterExpression": "#n <> :v",
        "ExclusiveStartKey": item_key,
        "Limit": 5,
        "Select": "COUNT",
    }
    settings = {
        "WarmThroughput": {"ReadUnitsPerSecond": 12_000},
        "OnDemandThroughput": {"MaxReadRequestUnits": 1},
    }
    requests = {
        "CreateTable": table_request(f"{table}-fuzzed", sort_type="S") | settings,
        "UpdateTable": {"TableName": table, "SSESpecification": {"Enabled": True}, "AttributeDefinitions": []}
        | settings,
        "ListTables": {"Limit": 1, "ExclusiveStartTableName": "abc"},
        "PutItem": valued | {"Item": item, "ConditionExpression": "#n <> :v", "ReturnValues": "ALL_OLD"},
        "GetItem": named | {"Key": item_key, "ProjectionExpression": "#n.l[0]", "ConsistentRead": True},
        "UpdateItem": valued
        | {"Key": item_key, "UpdateExpression": "SET #n = :v", "ReturnValues": "UPDATED_NEW"},
        "Query": paged | {"KeyConditionExpression": "pk = :v", "ScanIndexForward": True},
        "Scan": paged | {"Segment": 0, "TotalSegments": 1},
        "BatchGetItem": {"RequestItems": {table: {"Keys": [item_key], "ProjectionExpression": "m"}}},
        "BatchWriteItem": {"RequestItems": {table: [{"PutRequest": {"Item": item}}]}},
        "DescribeStream": {"StreamArn": arn, "ShardFilter": {"Type": "CHILD_SHARDS", "ShardId": shard_id}},
        "GetShardIterator": {
            "StreamArn": arn,
            "ShardId": shard_id,
            "ShardIteratorType": "AT_TIMESTAMP",
            "Timestamp": 1,
        },
        "GetRecords": {"ShardIterator": iterator(streams, arn), "Limit": 1},
    }
    generator = random.Random(1)
    for operation, request in requests.items():
        assert server.post(operation, request).status_code == 200, operation
        for _ in range(300):
            body = json.dumps(mutated(request, generator)).encode()
            assert server.post(operation, body).status_code in (200, 400), (operation, body)

    paging = {"filter": "#n <> :v", "names": {"#n": "m"}, "values": {":v": [1]}, "limit": 1, "cursor": None}
    plain_item = {"m": {"s": {"$ss": ["a"]}, "n": {"$ns": [1]}, "b": {"$b": "AA=="}, "m": {"$m": {"a": 1}}}}
    for method, path, request in (
        (
            "POST",
            "",
            {"name": f"{table}-rest", "partition_key": {"name": "pk", "type": "number"}, "stream": None},
        ),
        ("PUT", f"/{table}/items/a/1", plain_item),
        ("PATCH", f"/{table}/items/a/1", plain_item | {"pk": "a"}),
        ("POST", f"/{table}/query", paging | {"partition_key": "a", "sort_key": {"between": [1, 2]}}),
        ("POST", f"/{table}/scan", paging | {"segment": 0, "total_segments": 1}),
    ):
        assert server.http.request(method, f"/v1/tables{path}", json=request).is_success
        for _ in range(300):
            body = json.dumps(mutated(request, generator))
            assert server.http.request(method, f"/v1/tables{path}", content=body).status_code < 500, (
                path,
                body,
            )

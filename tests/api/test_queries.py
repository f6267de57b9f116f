import pytest

from tests.support.tables import all_items, invalid, key, pages, table_request

SORT_KEYS = list(range(-300, 300))


@pytest.fixture(scope="module")
def filled(dynamodb):
    """One partition key with more items than a slice holds, among many small ones."""
    dynamodb.create_table(**table_request("filled", sort_type="N"))
    items = [key("big") | {"sk": {"N": str(n)}, "even": {"BOOL": n % 2 == 0}} for n in SORT_KEYS]
    items += [key(f"small{n}") | {"sk": {"N": "0"}} for n in range(200)]
    for start in range(0, len(items), 25):
        puts = [{"PutRequest": {"Item": item}} for item in items[start : start + 25]]
        dynamodb.batch_write_item(RequestItems={"filled": puts})
    return items


def query(condition="", **values):
    return {
        "TableName": "filled",
        "KeyConditionExpression": f"pk = :pk {condition}",
        "ExpressionAttributeValues": {":pk": {"S": "big"}}
        | {f":{k}": {"N": str(v)} for k, v in values.items()},
    }


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("limit", [None, 97])
@pytest.mark.parametrize(
    ("request_", "test"),
    [
        (query(), lambda n: True),
        (query("AND sk = :a", a=7), lambda n: n == 7),
        (query("AND sk < :a", a=-2), lambda n: n < -2),
        (query("AND :a <= sk", a=10), lambda n: n >= 10),
        (query("AND (sk BETWEEN :a AND :b)", a=-10.5, b=200), lambda n: -10 <= n <= 200),
        (query("AND sk > :a", a=299), lambda n: False),
    ],
)
def test_query_pages_through_its_range_in_order(dynamodb, filled, request_, test, limit, forward):
    items = all_items(dynamodb.query, **request_, Limit=limit, ScanIndexForward=forward)
    assert [int(item["sk"]["N"]) for item in items] == sorted(filter(test, SORT_KEYS), reverse=not forward)


def test_begins_with(dynamodb, make_table):
    table = make_table(sort_type="S")
    for text in ("a", "ab", "ab\U0001f600", "ab\uffff", "ac"):
        dynamodb.put_item(TableName=table, Item=key("p") | {"sk": {"S": text}})
    items = dynamodb.query(
        TableName=table,
        KeyConditionExpression="begins_with(sk, :s) AND pk = :p",
        ExpressionAttributeValues={":p": {"S": "p"}, ":s": {"S": "ab"}},
    )["Items"]
    assert [item["sk"]["S"] for item in items] == ["ab", "ab\uffff", "ab\U0001f600"]


def test_the_limit_counts_items_before_the_filter(dynamodb, filled):
    request = query() | {"Limit": 5, "FilterExpression": "even = :yes"}
    request["ExpressionAttributeValues"][":yes"] = {"BOOL": True}
    page = dynamodb.query(**request, ProjectionExpression="sk")
    assert page["Items"] == [{"sk": {"N": n}} for n in ("-300", "-298", "-296")]
    assert page["LastEvaluatedKey"] == key("big") | {"sk": {"N": "-296"}}
    counted = dynamodb.query(**request, Select="COUNT")
    assert (counted["Count"], counted["ScannedCount"], counted.get("Items")) == (3, 5, None)


def test_a_page_ends_with_the_item_that_reaches_1_mb(dynamodb, table):
    for n in range(25):
        dynamodb.put_item(TableName=table, Item=key(str(n)) | {"v": {"S": '"' * 100_000}})
    assert [page["Count"] for page in pages(dynamodb.scan, TableName=table, Select="COUNT")] == [11, 11, 3]


@pytest.mark.parametrize("total", [1, 7])
def test_segments_cover_the_table_once(dynamodb, filled, total):
    segments = [
        all_items(dynamodb.scan, TableName="filled", Segment=segment, TotalSegments=total, Limit=333)
        for segment in range(total)
    ]
    assert all(segments)
    found = [item for segment in segments for item in segment]
    assert len(found) == len(filled) and all(item in found for item in filled)


@pytest.mark.parametrize(
    ("request_", "problem"),
    [
        ({"TableName": "filled"}, "KeyConditionExpression parameter must be specified"),
        (query() | {"KeyConditionExpression": "even = :pk"}, "missed key schema element: pk"),
        (query("AND even = :pk"), "missed key schema element: sk"),
        (query() | {"KeyConditionExpression": "pk > :pk"}, "Query key condition not supported"),
        (query("AND sk = :pk"), "does not match schema type"),
        (query() | {"FilterExpression": "sk = :pk"}, "Primary key attribute: sk"),
        (query() | {"ExclusiveStartKey": key("big")}, "The provided starting key is invalid"),
        (query() | {"ExclusiveStartKey": key("x") | {"sk": {"N": "1"}}}, "outside query boundaries"),
        (
            query("AND sk > :a", a=5) | {"ExclusiveStartKey": key("big") | {"sk": {"N": "5"}}},
            "range key predicate",
        ),
        (query() | {"Limit": 0}, "greater than or equal to 1"),
        (query() | {"IndexName": "nope"}, "does not have the specified index: nope"),
        (query() | {"Select": "SPECIFIC_ATTRIBUTES"}, "Must specify"),
        (query() | {"Select": "COUNT", "ProjectionExpression": "sk"}, "only the Count"),
    ],
)
def test_a_bad_query_is_refused(dynamodb, filled, request_, problem):
    with invalid(problem):
        dynamodb.query(**request_)


def test_a_bad_segment_is_refused(dynamodb, filled):
    with invalid("TotalSegments parameter is required"):
        dynamodb.scan(TableName="filled", Segment=0)
    with invalid("Segment: 2 is not less than TotalSegments: 2"):
        dynamodb.scan(TableName="filled", Segment=2, TotalSegments=2)
    start = dynamodb.scan(TableName="filled", Segment=0, TotalSegments=2, Limit=1)["LastEvaluatedKey"]
    with invalid("correct Segment"):
        dynamodb.scan(TableName="filled", Segment=1, TotalSegments=2, ExclusiveStartKey=start)

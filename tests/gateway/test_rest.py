from urllib.parse import quote

import pytest

from tests.support.tables import all_records, key, stream_arn


@pytest.fixture
def http(server):
    return server.http


def test_tables(http, table_name):
    definition = {
        "name": table_name,
        "partition_key": {"name": "id"},
        "sort_key": {"name": "at", "type": "number"},
    }
    created = http.post("/v1/tables", json=definition)
    assert created.status_code == 201
    assert created.json()["partition_key"] == {"name": "id", "type": "string"}
    assert created.json()["stream_arn"].startswith("arn:aws:dynamodb:")
    assert http.post("/v1/tables", json=definition).status_code == 409
    assert http.get(f"/v1/tables/{table_name}").json() == created.json()

    names, page = [], {"cursor": "---"}
    while page["cursor"]:
        page = http.get("/v1/tables", params={"limit": 50, "cursor": page["cursor"]}).json()
        names += page["tables"]
    assert table_name in names
    assert http.delete(f"/v1/tables/{table_name}").status_code == 204
    missing = http.get(f"/v1/tables/{table_name}/items/a/1")
    assert missing.status_code == 404 and table_name in missing.json()["message"]


def test_reading_and_writing_back_changes_nothing(http, dynamodb, streams, table):
    item = key("a") | {
        "n": {"N": "12345678901234567890.123456789012345678"},
        "huge": {"N": "1" + "0" * 125},
        "digits": {"S": "007"},
        "b": {"B": b"\xff"},
        "nothing": {"NULL": True},
        "sets": {"L": [{"SS": ["a"]}, {"NS": ["0.1"]}, {"BS": [b"\x00"]}]},
        "lookalike": {"M": {"$ss": {"L": [{"S": "a"}]}}},
    }
    dynamodb.put_item(TableName=table, Item=item)
    read = http.get(f"/v1/tables/{table}/items/a")
    assert '"n":12345678901234567890.123456789012345678' in read.text
    assert read.json()["sets"] == [{"$ss": ["a"]}, {"$ns": [0.1]}, {"$bs": ["AA=="]}]
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    written = http.put(f"/v1/tables/{table}/items/a", content=read.content, headers=form)
    assert (written.status_code, written.headers["etag"]) == (200, read.headers["etag"])
    assert len(all_records(streams, stream_arn(dynamodb, table))) == 1


@pytest.mark.parametrize("text", ["a/b", "/", "%2F", "a b+c?d#e&f", "..", "語\U0001f600", "\x00\n", "query"])
def test_a_key_may_hold_any_character(http, dynamodb, make_table, text):
    table, segment = make_table(sort_type="S"), quote(text, safe="").replace(".", "%2E")
    assert http.put(f"/v1/tables/{table}/items/{segment}/{segment}", json={}).status_code == 201
    assert dynamodb.scan(TableName=table)["Items"] == [{"pk": {"S": text}, "sk": {"S": text}}]


def test_number_and_binary_keys(http, make_table):
    table = make_table(partition_type="N", sort_type="B")
    http.put(f"/v1/tables/{table}/items/1.50/%2F%2B8%3D", json={})
    assert http.get(f"/v1/tables/{table}/items/1.5/_-8").json() == {"pk": 1.5, "sk": {"$b": "/+8="}}


def test_patch_merges(http, table):
    url = f"/v1/tables/{table}/items/a"
    assert http.patch(url, json={"a": 1}).status_code == 404
    http.put(url, json={"keep": 1, "drop": 2, "m": {"x": 1, "y": 2}, "s": "text"})
    patched = http.patch(
        url, json={"pk": "a", "drop": None, "m": {"y": None, "z": {"$ss": ["a"]}}, "s": {"k": 1}}
    )
    assert patched.json() == {"pk": "a", "keep": 1, "m": {"x": 1, "z": {"$ss": ["a"]}}, "s": {"k": 1}}
    assert http.get(url).json() == patched.json()
    assert http.delete(url).status_code == 204
    assert http.get(url).status_code == 404


def test_etags_guard_writes(http, table):
    url = f"/v1/tables/{table}/items/a"
    assert http.put(url, json={}, headers={"If-Match": "*"}).status_code == 412
    first = http.put(url, json={"v": 1}, headers={"If-None-Match": "*"}).headers["etag"]
    assert http.put(url, json={}, headers={"If-None-Match": "*"}).status_code == 412
    assert http.get(url, headers={"If-None-Match": first}).status_code == 304
    http.patch(url, json={"v": 2}, headers={"If-Match": f'"other", {first}'}).raise_for_status()
    back_again = http.put(url, json={"v": 1}).headers["etag"]
    for method in ("GET", "PUT", "PATCH", "DELETE"):
        for stale in (first, f"W/{back_again}", ""):
            assert http.request(method, url, json={}, headers={"If-Match": stale}).status_code == 412
    assert http.delete(url, headers={"If-Match": back_again}).status_code == 204


def test_query_and_scan_page_with_a_cursor(http, make_table):
    table = make_table(sort_type="N")
    for n in range(10):
        http.put(f"/v1/tables/{table}/items/a/{n}", json={"even": n % 2 == 0})
    http.put(f"/v1/tables/{table}/items/b/0", json={})

    def collect(read):
        page = read(None).json()
        items = page["items"]
        while page["cursor"]:
            page = read(page["cursor"]).json()
            items += page["items"]
        return items

    query = {"partition_key": "a", "sort_key": {"between": [1, 8]}, "descending": True, "limit": 3}
    query |= {"filter": "even = :yes", "values": {":yes": True}, "projection": "sk"}
    found = collect(lambda cursor: http.post(f"/v1/tables/{table}/query", json=query | {"cursor": cursor}))
    assert found == [{"sk": n} for n in (8, 6, 4, 2)]
    url = f"/v1/tables/{table}/items?limit=4"
    listed = collect(lambda cursor: http.get(url + (f"&cursor={cursor}" if cursor else "")))
    assert len(listed) == 11 and listed == http.post(f"/v1/tables/{table}/scan").json()["items"]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "problem"),
    [
        ("PUT", "/items/a", b"{nope", 400, "not valid JSON"),
        ("PUT", "/items/a", b"", 400, "body"),
        ("PUT", "/items/a", b"[1]", 400, "body"),
        ("PUT", "/items/a", b'{"v": "\xff"}', 400, "UTF-8"),
        ("PUT", "/items/a", b'{"v": 1e999}', 400, "overflow"),
        ("PUT", "/items/a", b'{"v": {"$ns": ["1"]}}', 400, "list of numbers"),
        ("PUT", "/items/a", b'{"v": ' + b"[" * 40 + b"]" * 40 + b"}", 400, "Nesting"),
        ("PUT", "/items/a", b"[" * 100_000, 400, "Nesting"),
        ("PUT", "/items/a", b'{"pk": "b"}', 400, "key pk in the body differs"),
        ("PUT", "/items/a", b'{"v": [' + b"0," * 500_000 + b"0]}", 400, "too large"),
        ("POST", "/scan", b"{" + b'"a": 0,' * 20_000 + b'"a": 0}', 400, "too large"),
        ("PUT", "/items/a/b", b"{}", 400, "write / as %2F"),
        ("PUT", "/items/%FF", b"{}", 400, "not valid UTF-8"),
        ("GET", "/items?limt=1", b"", 400, "Unknown query parameter: limt"),
        ("GET", "/items?cursor=junk", b"", 400, "cursor"),
        ("POST", "/query", b'{"partition_key": "a", "limt": 1}', 400, "limt"),
        ("POST", "/query", b'{"partition_key": "a", "sort_key": {"eq": 1}}', 400, "no sort key"),
        ("POST", "/items/a", b"{}", 405, "/docs"),
        ("GET", "/nowhere", b"", 404, "/docs"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_their_cause(http, table, method, path, body, status, problem):
    reply = http.request(method, f"/v1/tables/{table}{path}", content=body)
    assert reply.status_code == status and problem in reply.json()["message"]
    assert http.get(f"/v1/tables/{table}").json()["item_count"] == 0


def test_the_docs_need_no_internet(http):
    page = http.get("/docs")
    assert "swagger-ui" in page.text and "https://" not in page.text
    paths = http.get("/openapi.json").json()["paths"]
    assert set(paths["/v1/tables/{table}/items/{pk}/{sk}"]) == {"get", "put", "patch", "delete"}

from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.server import Server
from tests.support.tables import refused, table_request
from tests.support.tools import require

LIST_TABLES = {"X-Amz-Target": "DynamoDB_20120810.ListTables"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("guarded") / "data", "--auth", "required")
    running.client(key=running.admin_key).create_table(**table_request("things"))
    yield running
    assert (running.stop(), running.stderr) == (0, "")


def signed(server, method, path, headers=None, body=b""):
    request = AWSRequest(method, server.url + path, headers, body)
    SigV4Auth(Credentials(*server.admin_key), "dynamodb", "eu-west-3").add_auth(request)
    return dict(request.headers)


def error_of(reply):
    return reply.json()["__type"].partition("#")[2]


def test_on_loopback_any_credentials_or_none_will_do(server):
    assert "TableNames" in server.client(key=("who", "ever"), region="ap-south-1").list_tables()
    assert server.post("ListTables", {}).status_code == 200
    for headers in ({"Host": "localhost:1"}, {"Host": "[::1]"}, {"Origin": server.url}):
        assert server.http.get("/v1/tables", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Host": "evil.example", "Origin": "http://evil.example"},
        {"Host": "localhost.evil.example"},
        {"Host": "127.0.0.1.evil.example:8000"},
    ],
)
def test_another_sites_page_is_refused_on_both_lanes(server, headers):
    assert server.post("ListTables", {}, **headers).status_code == 403
    assert server.http.get("/v1/tables", headers=headers).status_code == 403


def test_only_the_admin_key_signs(guarded):
    key_id, secret = guarded.admin_key
    assert guarded.client(key=(key_id, secret), region="eu-west-1").list_tables()["TableNames"] == ["things"]
    assert guarded.client("dynamodbstreams", key=(key_id, secret)).list_streams()["Streams"]
    with refused("InvalidSignatureException"):
        guarded.client(key=(key_id, secret + "x")).list_tables()
    with refused("UnrecognizedClientException"):
        guarded.client(key=("other", secret)).list_tables()
    assert error_of(guarded.post("ListTables", {})) == "MissingAuthenticationTokenException"


def test_a_signature_covers_the_body_the_operation_and_the_time(guarded):
    headers = signed(guarded, "POST", "/", LIST_TABLES, b"{}")
    assert guarded.http.post("/", headers=headers, content=b"{}").status_code == 200
    assert error_of(guarded.http.post("/", headers=headers, content=b"{ }")) == "InvalidSignatureException"
    retargeted = headers | {"X-Amz-Target": "DynamoDBStreams_20120810.ListStreams"}
    assert error_of(guarded.http.post("/", headers=retargeted, content=b"{}")) == "InvalidSignatureException"
    unsigned_target = signed(guarded, "POST", "/", body=b"{}") | LIST_TABLES
    assert (
        error_of(guarded.http.post("/", headers=unsigned_target, content=b"{}"))
        == "IncompleteSignatureException"
    )
    for minutes, problem in ((-16, "expired"), (16, "not yet current")):
        then = datetime.now(UTC).replace(tzinfo=None) + timedelta(minutes=minutes)
        with patch("botocore.auth.get_current_datetime", return_value=then):
            stale = signed(guarded, "POST", "/", LIST_TABLES, b"{}")
        assert problem in guarded.http.post("/", headers=stale, content=b"{}").json()["message"]


@pytest.mark.parametrize(
    "authorization",
    [
        "",
        "AWS4-HMAC-SHA256",
        "AWS4-HMAC-SHA256 Credential=x",
        "Bearer",
        "Bearer :",
        "Basic !",
        "Basic Q",
        "Digest x",
    ],
)
def test_a_malformed_authorization_is_refused(guarded, authorization):
    assert guarded.post("ListTables", {}, Authorization=authorization).status_code == 400
    assert guarded.http.get("/v1/tables", headers={"Authorization": authorization}).status_code == 401


def test_rest_takes_the_key_in_three_ways(guarded):
    key_id, secret = guarded.admin_key
    for path in ("/v1/tables?limit=5&cursor=abc", "/v1/tables/things/items/a%2Fb%20c"):
        expected = guarded.http.get(path, auth=(key_id, secret)).status_code
        assert expected in (200, 404)
        for headers in ({"Authorization": f"Bearer {key_id}:{secret}"}, signed(guarded, "GET", path)):
            assert guarded.http.get(path, headers=headers).status_code == expected
        assert guarded.http.get(path, auth=(key_id, "wrong")).status_code == 401


def test_only_the_health_check_is_open(guarded):
    assert guarded.http.get("/health").status_code == 200
    for path in ("/docs", "/openapi.json", "/v1/tables", "/health/../v1/tables", "/nowhere"):
        assert guarded.http.get(path).status_code == 401
    assert guarded.http.post("/health", headers=LIST_TABLES, content=b"{}").status_code == 400


def test_a_key_does_not_let_another_sites_page_in(guarded):
    get = guarded.http.get
    assert get("/v1/tables", auth=guarded.admin_key, headers={"Host": "db.example"}).status_code == 200
    assert (
        get("/v1/tables", auth=guarded.admin_key, headers={"Origin": "http://evil.example"}).status_code
        == 403
    )


def test_beyond_loopback_a_key_is_always_required(start_server):
    """In a network namespace of its own, so that nothing is opened to the machine's network."""
    isolated = ("unshare", "--map-root-user", "--net")
    require(*isolated, "true")
    server = start_server("--host", "0.0.0.0", "--auth", "auto", prefix=isolated)
    assert "Every request needs the admin key" in server.process.stdout.readline()


def test_a_supplied_key_replaces_the_folders(start_server):
    first = start_server()
    first.stop()
    server = start_server(env={"STREAMDB_ADMIN_KEY": "me:s3cr:et", "STREAMDB_AUTH": "required"})
    assert server.client(key=("me", "s3cr:et")).list_tables()["TableNames"] == []
    with refused("UnrecognizedClientException"):
        server.client(key=first.admin_key).list_tables()

"""The connection: framing, order, limits and deadlines."""

import socket
import zlib

import psutil
import pytest

from streamdb.model.limits import MB
from tests.support.server import wait_until
from tests.support.sockets import connect, wire_request
from tests.support.tables import key, table_request

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
LIST = wire_request("ListTables", {"Limit": 1})


def test_replies_carry_a_checksum_and_a_fresh_request_id(server):
    replies = [server.post("ListTables", {}), server.post("ListTables", {"Limit": 0})]
    for reply in replies:
        assert int(reply.headers["x-amz-crc32"]) == zlib.crc32(reply.content)
        assert reply.headers["content-type"] == "application/x-amz-json-1.0"
        assert reply.headers["date"].endswith("GMT")
    assert len({reply.headers["x-amzn-requestid"] for reply in replies}) == 2


def test_pipelined_requests_on_both_lanes_are_answered_in_order(server, table):
    with connect(server) as connection:
        connection.send(
            b"".join(
                wire_request("PutItem", {"TableName": table, "Item": key("a") | {"n": {"N": str(n)}}})
                + f"GET /v1/tables/{table}/items/a HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
                for n in range(20)
            )
        )
        for n in range(20):
            assert [connection.reply(), connection.reply()] == [(200, {}), (200, {"pk": "a", "n": n})]


@pytest.mark.parametrize(
    "request_",
    [
        LIST.replace(b"Content-Length: 12", b"Transfer-Encoding: chunked").replace(
            b'{"Limit": 1}', b'5\r\n{"Lim\r\n7\r\nit": 1}\r\n0\r\n\r\n'
        ),
        wire_request(
            "ListTables", {}, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA"
        ),
        LIST.replace(b"X-Amz-Target", b"x-aMZ-tARGET"),
    ],
    ids=["chunked", "upgrade offer", "letter case"],
)
@pytest.mark.parametrize("piece_bytes", [1, 9999])
def test_other_ways_to_send_a_request(server, request_, piece_bytes):
    with connect(server) as connection:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for start in range(0, len(request_), piece_bytes):
                connection.send(request_[start : start + piece_bytes])
            assert "TableNames" in connection.reply()[1]


def test_expect_100_continue(server):
    request = wire_request("ListTables", {}, "Expect: 100-continue")
    with connect(server) as connection:
        connection.send(request[:-2])
        assert connection.reply() == (100, None)
        connection.send(request[-2:])
        assert connection.reply()[0] == 200


def test_a_client_that_closes_its_side_still_gets_its_answer(server, table):
    rest = f"PUT /v1/tables/{table}/items/a HTTP/1.1\r\nContent-Length: 7\r\n\r\n".encode() + b'{"a":1}'
    for request in (wire_request("PutItem", {"TableName": table, "Item": key("a")}), rest):
        with connect(server) as connection:
            connection.send(request)
            connection.socket.shutdown(socket.SHUT_WR)
            assert connection.reply()[0] == 200 and connection.is_closed()


def test_a_trailer_is_not_a_header(server):
    with connect(server) as connection:
        connection.send(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n")
        connection.send(b"X-Amz-Target: DynamoDB_20120810.ListTables\r\n\r\n")
        assert connection.reply()[0] == 404


@pytest.mark.parametrize("request_", [LIST, HEALTH])
def test_http_1_0_closes(server, request_):
    with connect(server) as connection:
        connection.send(request_.replace(b"HTTP/1.1", b"HTTP/1.0"))
        assert connection.reply()[0] == 200 and connection.is_closed()


_CHUNK = b"100000\r\n" + b" " * MB + b"\r\n"


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        pytest.param(b"\x16\x03\x01 not http\r\n\r\n", 400, id="not HTTP"),
        pytest.param(b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400, id="CONNECT"),
        pytest.param(LIST.replace(b"Length: 12", b"Length: -1"), 400, id="bad length"),
        pytest.param(wire_request("ListTables", {}, "X-Big: " + "x" * 70_000), 431, id="big header"),
        pytest.param(wire_request("ListTables", {}, "X-Big: " + "x" * 8 * MB), 431, id="huge header"),
        pytest.param(wire_request("ListTables", {}, *["X-Many: x"] * 100_000), 431, id="many headers"),
        pytest.param(HEALTH.replace(b"health", b"x" * MB), 431, id="huge URL"),
        pytest.param(wire_request("ListTables", b"{}".ljust(16 * MB + 1)), 413, id="big body"),
        pytest.param(LIST.replace(b"Length: 12", b"Length: 99999999999"), 413, id="promised body"),
        pytest.param(
            b"PUT /v1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + _CHUNK * 20, 413, id="chunks"
        ),
    ],
)
def test_a_refusal_can_be_read_after_the_answers_before_it(server, request_, status):
    with connect(server) as connection:
        connection.send(LIST + request_)
        assert connection.reply()[0] == 200
        refusal_status, body = connection.reply()
        assert refusal_status == status and body["message"]
        assert connection.is_closed()


def test_a_body_at_the_limit_is_taken(server):
    assert server.post("ListTables", b"{}".ljust(16 * MB)).status_code == 200


@pytest.mark.parametrize("sent", [LIST[:30], LIST[:-3]], ids=["in the head", "in the body"])
def test_a_client_that_stalls_while_sending_is_disconnected(start_server, sent):
    server = start_server("--stall-timeout", "1s")
    with connect(server) as idle, connect(server) as silent, connect(server) as stalled:
        idle.send(HEALTH)
        stalled.send(sent)
        assert idle.reply()[0] == 200
        assert stalled.reply()[0] == 408 and stalled.is_closed()
        assert silent.is_closed()
        idle.send(LIST)
        assert idle.reply()[0] == 200


def test_a_client_that_does_not_read_is_disconnected_without_its_answers_piling_up(start_server):
    server = start_server("--stall-timeout", "1s")
    server.client().create_table(**table_request("things"))
    server.client().put_item(TableName="things", Item=key("a") | {"v": {"S": "x" * 400_000}})
    process = psutil.Process(server.process.pid)
    with connect(server) as connection:
        connection.send(wire_request("GetItem", {"TableName": "things", "Key": key("a")}) * 800)
        assert connection.reply()[0] == 200
        address = connection.socket.getsockname()

        def disconnected():
            assert process.memory_info().rss < 200 * MB
            return all(each.raddr != address for each in process.net_connections())

        wait_until(disconnected)


def test_a_read_that_meets_a_write_in_flight_is_answered(server, table):
    def put(n):
        return wire_request("PutItem", {"TableName": table, "Item": key("a") | {"n": {"N": str(n)}}})

    with connect(server) as writer, connect(server) as reader:
        writer.send(b"".join(map(put, range(300))))
        seen = [-1]
        while seen[-1] < 299:
            reader.send(wire_request("GetItem", {"TableName": table, "Key": key("a")}))
            status, reply = reader.reply()
            assert status == 200
            seen.append(int(reply["Item"]["n"]["N"]) if reply else -1)
        assert seen == sorted(seen)

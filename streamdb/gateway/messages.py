"""HTTP messages as the gateway handles them: a whole request, and a reply in one piece."""

import itertools
import secrets
from http import HTTPStatus

from msgspec import Struct, json
from zlib_ng.zlib_ng import crc32

from streamdb.model.errors import Refusal, Unauthenticated

ERROR_HEADER = "x-amzn-errortype"
"""Where the SDKs look for an error's name, on Lambda's routes."""

# The connection has dealt with these by the time that it hands a request on.
_TRANSPORT_HEADERS = frozenset({b"content-length", b"expect", b"transfer-encoding", b"upgrade"})


class Request(Struct, gc=False):
    method: bytes
    url: bytes
    headers: dict[bytes, bytes]
    """Names are in lower case, and repeated headers are joined by commas."""
    body: bytes
    keep_alive: bool

    def head(self, without: frozenset[bytes]) -> bytes:
        """The request line and the headers, with no empty line after them."""
        lines = [b"%b: %b\r\n" % header for header in self.headers.items() if header[0] not in without]
        return b"%b %b HTTP/1.1\r\n%b" % (self.method, self.url, b"".join(lines))

    def encode(self) -> bytes:
        closing = b"" if self.keep_alive else b"connection: close\r\n"
        head = self.head(without=_TRANSPORT_HEADERS)
        return b"%b%bcontent-length: %d\r\n\r\n%b" % (head, closing, len(self.body), self.body)


_REQUEST_ID_PREFIX = secrets.token_hex(18).upper()
_request_numbers = itertools.count()
_WIRE_HEADS = {
    status.value: (
        f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/x-amz-json-1.0\r\n"
        f"x-amzn-requestid: {_REQUEST_ID_PREFIX}%016X\r\nx-amz-crc32: %d\r\ncontent-length: %d\r\n%b\r\n%b"
    ).encode()
    for status in HTTPStatus
}


def wire_reply(status: int, body: bytes, more_headers: bytes) -> bytes:
    return _WIRE_HEADS[status] % (next(_request_numbers), crc32(body), len(body), more_headers, body)


def wire_error(refusal: Refusal, more_headers: bytes) -> bytes:
    body = json.encode({"__type": f"{refusal.namespace}#{refusal.code}", **refusal.members()})
    return wire_reply(refusal.wire_status, body, more_headers)


def rest_error_body(code: str, message: str) -> bytes:
    return json.encode({"error": code, "message": message}) + b"\n"


def rest_error(refusal: Refusal, more_headers: bytes) -> bytes:
    status, body = HTTPStatus(refusal.rest_status), rest_error_body(refusal.code, refusal.message)
    more_headers += b"%b: %b\r\n" % (ERROR_HEADER.encode(), refusal.code.encode())
    if isinstance(refusal, Unauthenticated):
        more_headers += b'www-authenticate: Basic realm="streamdb"\r\n'
    return b"HTTP/1.1 %d %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b" % (
        status,
        status.phrase.encode(),
        len(body),
        more_headers,
        body,
    )

"""Bytes in, whole requests out, within the limits that httptools and uvicorn lack."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import httptools

from streamdb.gateway.messages import Request
from streamdb.model import limits
from streamdb.model.errors import BodyTooLarge, HeadTooLarge, Malformed, Refusal, Unavailable

_CHUNK_FRAMING_BYTES = limits.MB
_TAKE_PACKAGES = (b"/2015-03-31/functions", b"/v1/triggers/")


@dataclass
class Arrivals:
    """The memory that half-received requests hold, over all connections."""

    size_bytes: int = 0


class RequestReader:
    def __init__(self, arrivals: Arrivals, on_expect: Callable[[], None]) -> None:
        self.requests: deque[Request] = deque()
        self._arrivals = arrivals
        self._on_expect = on_expect

        # The request that is arriving.
        self.url = b""
        self.received_bytes = 0
        self._held_bytes = 0
        self._head_may_be_too_large = False
        self._fields: dict[bytes, bytes] = {}
        """Its headers so far, and after them a chunked body's trailers, which are dropped."""
        self._headers: dict[bytes, bytes] | None = None
        self._body: list[bytes] = []

        self.on_body = self._body.append
        self._parser = httptools.HttpRequestParser(self)

    def feed(self, data: bytes) -> None:
        """After a refusal, the rest of the input makes no sense."""
        self._head_may_be_too_large = self.received_bytes > 0 or len(data) > limits.REQUEST_HEAD_BYTES
        self.received_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, Refusal):
                raise error.__context__ from None
            raise Malformed(f"The request is not valid HTTP: {error}") from None
        if self.received_bytes or self.url:
            self._hold_unfinished_request()
        return None

    def forget_unfinished_request(self) -> None:
        self._arrivals.size_bytes -= self._held_bytes
        self.url, self._headers = b"", None
        self._fields.clear()
        self._body.clear()
        self.received_bytes = self._held_bytes = 0

    def _hold_unfinished_request(self) -> None:
        self.received_bytes = self.received_bytes or len(self.url)  # It began behind another request.
        if (headers := self._headers) is None:
            if self.received_bytes > limits.REQUEST_HEAD_BYTES:
                raise _head_too_large()
        else:
            promised_bytes = int(headers.get(b"content-length", b"").strip().lstrip(b"0") or 0)
            self._check_body_size(max(promised_bytes, self.received_bytes - _CHUNK_FRAMING_BYTES), headers)
            if b"expect" in headers and not self._body:
                self._on_expect()
        self._arrivals.size_bytes += self.received_bytes - self._held_bytes
        self._held_bytes = self.received_bytes
        if self._arrivals.size_bytes > limits.ARRIVING_REQUESTS_BYTES and self._held_bytes > limits.MB:
            raise Unavailable("Too many large requests are arriving at once. Try again.")

    def _check_body_size(self, size_bytes: int, headers: dict[bytes, bytes]) -> None:
        takes_package = self.url.startswith(_TAKE_PACKAGES) and b"x-amz-target" not in headers
        max_bytes = limits.PACKAGE_REQUEST_BYTES if takes_package else limits.REQUEST_BODY_BYTES
        if size_bytes > max_bytes:
            raise BodyTooLarge(f"The request's body is larger than {max_bytes // limits.MB} MB")

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's HTTP client offers HTTP/2. The parser then skips the body, so parse it all again."""
        offer = self.requests.pop()
        if b"upgrade" not in offer.headers or self.requests:
            raise Malformed("This server speaks HTTP/1.1 only") from None
        self._parser = httptools.HttpRequestParser(self)
        self.feed(offer.head(without=frozenset({b"upgrade"})) + b"\r\n" + rest)

    # The parser's calls.

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if (earlier := self._fields.setdefault(name.lower(), value)) is not value:
            if len(earlier) > limits.REQUEST_HEAD_BYTES:
                raise _head_too_large()
            self._fields[name.lower()] = b"%b,%b" % (earlier, value)

    def on_headers_complete(self) -> None:
        headers = self._headers = self._fields
        self._fields = {}
        if self._head_may_be_too_large and (
            sum(map(len, (self.url, *headers, *headers.values()))) > limits.REQUEST_HEAD_BYTES
        ):
            raise _head_too_large()

    def on_message_complete(self) -> None:
        assert self._headers is not None
        body, parser = b"".join(self._body), self._parser
        if len(body) > limits.REQUEST_BODY_BYTES:
            self._check_body_size(len(body), self._headers)
        keep_alive = parser.should_keep_alive()
        if b"connection" in self._headers and parser.get_http_version() == "1.0":
            keep_alive = False
        self.requests.append(Request(parser.get_method(), self.url, self._headers, body, keep_alive))
        self.forget_unfinished_request()


def _head_too_large() -> Refusal:
    size_kb = limits.REQUEST_HEAD_BYTES // limits.KB
    return HeadTooLarge(f"The request's URL and headers are larger than {size_kb} KB")

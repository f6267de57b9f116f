"""One client connection: uvicorn's `http=` protocol class.

It reads each request whole, within the limits and deadlines that uvicorn lacks, and checks its access. A
request with an `X-Amz-Target` header then takes the short lane, straight to its operation. Any other goes on
to uvicorn's own protocol, and so to FastAPI. Requests are answered one at a time, in order.
"""

import asyncio
from collections import deque
from dataclasses import dataclass
from email.utils import formatdate
from typing import Any, cast

import httptools
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from streamdb.api import OPERATIONS, Service
from streamdb.gateway.access import Access
from streamdb.gateway.failures import answer_for
from streamdb.gateway.messages import Request, rest_error, wire_error, wire_reply
from streamdb.model import limits
from streamdb.model.errors import (
    BodyTooLarge,
    HeadTooLarge,
    Malformed,
    Refusal,
    RequestTimeout,
    Unavailable,
    UnknownOperation,
)

_CLOSE = b"connection: close\r\n"
# A request must gain this much in each stall timeout, so that a trickle counts as a stall.
_MIN_PROGRESS_BYTES = 4 * limits.KB
# Room for a chunked body's framing.
_MAX_MESSAGE_BYTES = limits.REQUEST_BODY_BYTES + limits.MB


@dataclass
class Gateway:
    """What all connections share."""

    service: Service
    access: Access
    stall_timeout_seconds: float
    arriving_bytes: int = 0
    date_header: bytes = b""

    async def refresh_date(self) -> None:
        """SDKs correct their clocks by it."""
        self.date_header = f"date: {formatdate(usegmt=True)}\r\n".encode()


class Connection(asyncio.Protocol):
    def __init__(
        self,
        gateway: Gateway,
        config: Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        _loop: object = None,
    ) -> None:
        self._gateway = gateway
        self._server_state = server_state
        self._uvicorn_arguments = (config, server_state, app_state)
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._asgi: _AsgiLane | None = None

        # The request that is arriving.
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] | None = None
        """None until the head is complete."""
        self._received_bytes = 0
        self._held_bytes = 0

        # Whole requests, in order, and at most one refusal that ends the connection.
        self._waiting: deque[Request | tuple[Refusal, bool]] = deque()
        self._wake_up: asyncio.Future[None] | None = None
        self._answering = False
        self._answered_count = 0
        self._write_paused = False
        self._closing = False
        self._discarding = False
        self._watchdog: asyncio.TimerHandle

    # The transport's calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server_state.connections.add(cast(Any, self))
        self._task = self._loop.create_task(self._serve())
        self._watch_later(_Progress(0, 0, 0))

    def connection_lost(self, exc: Exception | None) -> None:
        self._server_state.connections.discard(cast(Any, self))
        self._watchdog.cancel()
        self._task.cancel()
        self._stop_reading()
        if self._asgi is not None:
            self._asgi.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._discarding:
            return
        self._received_bytes += len(data)
        try:
            self._feed(data)
            if self._received_bytes:
                self._hold_unfinished_request()
        except Refusal as refusal:
            self._refuse(refusal)
        if self._waiting:
            if self._answering or len(self._waiting) > 1:
                self._transport.pause_reading()
            self._wake()

    def eof_received(self) -> bool:
        """A client may close its side and still wait for its answers."""
        self._closing = True
        in_asgi = self._asgi is not None and self._asgi.is_answering
        return (self._answering or bool(self._waiting)) and not in_asgi

    def pause_writing(self) -> None:
        self._write_paused = True
        if self._asgi is not None:
            self._asgi.pause_writing()

    def resume_writing(self) -> None:
        self._write_paused = False
        if self._asgi is not None:
            self._asgi.resume_writing()
        self._wake()

    def shutdown(self) -> None:
        """uvicorn's call to finish the request in hand, and close."""
        self._closing = True
        if not (self._answering or self._waiting or self._url):
            self._transport.close()

    # Reading.

    def _feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java's HTTP client offers HTTP/2 this way. To decline, parse again: the body was skipped.
            offer = self._waiting.pop()
            assert isinstance(offer, Request)
            if b"upgrade" not in offer.headers or self._waiting:
                raise Malformed("This server speaks HTTP/1.1 only") from None
            self._parser = httptools.HttpRequestParser(self)
            self._feed(offer.head(without=frozenset({b"upgrade"})) + b"\r\n" + data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, Refusal):
                raise error.__context__ from None
            raise Malformed(f"The request is not valid HTTP: {error}") from None

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in self._headers:
            self._check_head_size()
            value = b"%b,%b" % (self._headers[name], value)
        self._headers[name] = value

    def on_headers_complete(self) -> None:
        self._body = []
        headers = self._headers
        if self._received_bytes > limits.REQUEST_HEAD_BYTES:
            self._check_head_size()
        if len(length := headers.get(b"content-length", b"")) > 7 and int(length) > limits.REQUEST_BODY_BYTES:
            raise _body_too_large()
        if b"expect" in headers and not (self._answering or self._waiting):
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        assert self._body is not None
        self._body.append(body)

    def on_message_complete(self) -> None:
        assert self._body is not None
        body, parser = b"".join(self._body), self._parser
        if len(body) > limits.REQUEST_BODY_BYTES:
            raise _body_too_large()
        keep_alive = parser.should_keep_alive()
        if b"connection" in self._headers and parser.get_http_version() == "1.0":
            keep_alive = False
        self._waiting.append(Request(parser.get_method(), self._url, self._headers, body, keep_alive))
        self._forget_request()

    def _check_head_size(self) -> None:
        if (
            len(self._url) + sum(map(len, (*self._headers, *self._headers.values())))
            > limits.REQUEST_HEAD_BYTES
        ):
            raise _head_too_large()

    def _hold_unfinished_request(self) -> None:
        if self._body is None and self._received_bytes > limits.REQUEST_HEAD_BYTES:
            raise _head_too_large()
        if self._received_bytes > _MAX_MESSAGE_BYTES:
            raise _body_too_large()
        self._gateway.arriving_bytes += self._received_bytes - self._held_bytes
        self._held_bytes = self._received_bytes
        if self._gateway.arriving_bytes > limits.ARRIVING_REQUESTS_BYTES and self._held_bytes > limits.MB:
            raise Unavailable("Too many large requests are arriving at once. Try again.")

    def _forget_request(self) -> None:
        self._gateway.arriving_bytes -= self._held_bytes
        self._url, self._headers, self._body = b"", {}, None
        self._received_bytes = self._held_bytes = 0

    def _stop_reading(self) -> None:
        self._discarding = True
        self._forget_request()

    def _refuse(self, refusal: Refusal) -> None:
        self._waiting.append((refusal, self._url == b"/"))
        self._stop_reading()

    # Answering.

    def _wake(self) -> None:
        if self._wake_up is not None:
            self._wake_up.set_result(None)
            self._wake_up = None

    async def _serve(self) -> None:
        transport, waiting = self._transport, self._waiting
        while True:
            while not waiting or self._write_paused:
                self._wake_up = self._loop.create_future()
                await self._wake_up
            request = waiting.popleft()
            if not isinstance(request, Request):
                return self._end_with(*request)
            self._answering = True
            if (target := request.headers.get(b"x-amz-target")) is not None:
                transport.write(await self._answer_on_wire(request, target))
            else:
                try:
                    self._gateway.access.check(request)
                except Refusal as refusal:
                    return self._end_with(refusal, on_wire=False)
                await self._asgi_lane().answer(request)
            self._answering = False
            self._answered_count += 1
            if not request.keep_alive or (self._closing and not waiting):
                return transport.close()
            if waiting:
                await asyncio.sleep(0)  # A pipelining client takes its turn like any other.
            else:
                transport.resume_reading()

    async def _answer_on_wire(self, request: Request, target: bytes) -> bytes:
        gateway = self._gateway
        headers = gateway.date_header if request.keep_alive and not self._closing else _CLOSE
        try:
            gateway.access.check(request)
            operation = OPERATIONS.get(target)
            if operation is None or request.method != b"POST":
                name = target.decode(errors="replace").rpartition(".")[2]
                raise UnknownOperation(
                    "Operations must be sent with POST" if operation else f"streamdb has no operation {name}"
                )
            return wire_reply(
                200, await operation.run(gateway.service, operation.decode(request.body)), headers
            )
        except Exception as error:
            return wire_error(answer_for(error), headers)

    def _asgi_lane(self) -> "_AsgiLane":
        if self._asgi is None:
            self._asgi = _AsgiLane(*self._uvicorn_arguments)
            self._asgi.connection_made(self._transport)
            self._server_state.connections.discard(self._asgi)
        return self._asgi

    def _end_with(self, refusal: Refusal, on_wire: bool) -> None:
        """Closing with unread input would reset the connection and lose the reply, so read on for a while."""
        self._stop_reading()
        self._waiting.clear()
        self._answering = False
        self._transport.write((wire_error if on_wire else rest_error)(refusal, _CLOSE))
        self._transport.write_eof()
        self._transport.resume_reading()
        self._watchdog.cancel()
        linger_seconds = 0 if self._closing else self._gateway.stall_timeout_seconds
        self._watchdog = self._loop.call_later(linger_seconds, self._transport.abort)

    # Stalls. Comparing counters now and then keeps clocks and timers off the path of a request.

    def _watch_later(self, progress: "_Progress", idle_seconds: float = 0) -> None:
        timeout = self._gateway.stall_timeout_seconds
        self._watchdog = self._loop.call_later(timeout, self._watch, progress, idle_seconds + timeout)

    def _watch(self, before: "_Progress", idle_seconds: float) -> None:
        now = _Progress(self._answered_count, self._received_bytes, self._transport.get_write_buffer_size())
        if now.answered_count != before.answered_count:
            idle_seconds = 0
        elif now.unsent_bytes:
            if now.unsent_bytes == before.unsent_bytes:
                return self._transport.abort()
        elif self._answering:
            idle_seconds = 0
        elif now.received_bytes:
            if before.received_bytes and now.received_bytes - before.received_bytes < _MIN_PROGRESS_BYTES:
                self._refuse(RequestTimeout("The rest of the request did not arrive in time"))
                self._wake()
        elif idle_seconds >= limits.IDLE_CONNECTION_SECONDS or not (now.answered_count or self._waiting):
            return self._transport.close()
        return self._watch_later(now, idle_seconds)


@dataclass(frozen=True)
class _Progress:
    answered_count: int
    received_bytes: int
    unsent_bytes: int


class _AsgiLane(HttpToolsProtocol):
    """uvicorn's protocol on the same transport. It gets one whole request at a time, and sets no timers."""

    _answered: asyncio.Future[None] | None = None

    @property
    def is_answering(self) -> bool:
        return self._answered is not None

    def answer(self, request: Request) -> asyncio.Future[None]:
        answered = self._answered = self.loop.create_future()
        self.data_received(request.encode())
        return answered

    def on_response_complete(self) -> None:
        self.flow.resume_reading()
        if self._answered is not None and not self._answered.cancelled():
            self._answered.set_result(None)
        self._answered = None


def _body_too_large() -> Refusal:
    return BodyTooLarge(f"The request's body is larger than {limits.REQUEST_BODY_BYTES // limits.MB} MB")


def _head_too_large() -> Refusal:
    return HeadTooLarge(
        f"The request's URL and headers are larger than {limits.REQUEST_HEAD_BYTES // limits.KB} KB"
    )

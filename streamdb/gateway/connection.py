"""One client connection: uvicorn's `http=` protocol class.

A request with an `X-Amz-Target` header takes the short lane, straight to its operation. Any other goes on to
FastAPI. Either way it is read whole and its access is checked first, and requests are answered in order.
"""

import asyncio
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import partial
from typing import Any, NamedTuple, cast

from uvicorn import Config
from uvicorn.server import ServerState

from streamdb.api import OPERATIONS, Service
from streamdb.gateway.access import Access
from streamdb.gateway.asgi_lane import AsgiLane
from streamdb.gateway.failures import answer_for
from streamdb.gateway.messages import Request, rest_error, wire_error, wire_reply
from streamdb.gateway.reader import Arrivals, RequestReader
from streamdb.model import limits
from streamdb.model.errors import Refusal, RequestTimeout, UnknownOperation

_GET_ITEM = b"DynamoDB_20120810.GetItem"
_CLOSE = b"connection: close\r\n"
# A request must gain this much in each stall timeout, so that a trickle counts as a stall.
_MIN_PROGRESS_BYTES = 4 * limits.KB


@dataclass
class Gateway:
    """What all connections share."""

    service: Service
    access: Access
    stall_timeout_seconds: float
    arrivals: Arrivals = field(default_factory=Arrivals)
    date_header: bytes = b""

    async def refresh_date(self) -> None:
        """SDKs correct their clocks by it."""
        self.date_header = f"date: {formatdate(usegmt=True)}\r\n".encode()


class _Progress(NamedTuple):
    answered_count: int = 0
    received_bytes: int = 0
    unsent_bytes: int = 0


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _watchdog: asyncio.TimerHandle

    def __init__(
        self,
        gateway: Gateway,
        config: Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        _loop: object = None,
    ) -> None:
        self._gateway = gateway
        self._connections = cast(set[object], server_state.connections)
        self._loop = asyncio.get_running_loop()
        self._reader = RequestReader(gateway.arrivals, self._invite_body)
        self._requests = self._reader.requests
        self._new_asgi_lane = partial(AsgiLane, config, server_state, app_state)
        self._asgi: AsgiLane | None = None
        self._wake_up: asyncio.Future[None] | None = None
        self._last_words: bytes | None = None
        """A refusal that ends the connection, once the requests before it are answered."""
        self._answering = False
        self._answered_count = 0
        self._read_paused = self._write_paused = False
        self._closing = False

    # The transport's calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.add(self)
        self._task = self._loop.create_task(self._serve())
        self._watch_later(_Progress(), idle_seconds=0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._watchdog.cancel()
        self._task.cancel()
        self._wake_up = None
        self._reader.forget_unfinished_request()
        if self._asgi is not None:
            self._asgi.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._last_words is not None:
            return
        try:
            self._reader.feed(data)
        except Refusal as refusal:
            self._refuse(refusal, on_wire=self._reader.url == b"/")
        if self._requests:
            if self._answering or self._write_paused or len(self._requests) > 1:
                self._read_paused = True
                self._transport.pause_reading()
            elif self._answer_at_once(self._requests[0]):
                return
            self._wake()

    def eof_received(self) -> bool:
        """A client may close its side and still wait for its answers. A streamed one would never end."""
        self._closing = True
        streaming = self._asgi is not None and self._asgi.is_streaming
        return (self._answering or bool(self._requests)) and not streaming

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
        if self._asgi is not None and self._asgi.is_streaming:
            self._transport.abort()  # A subscription has no end, and resumes by itself.
        elif not (self._answering or self._requests or self._reader.received_bytes):
            self._transport.close()

    # Answering.

    def _wake(self) -> None:
        if self._wake_up is not None:
            self._wake_up.set_result(None)
            self._wake_up = None

    def _answer_at_once(self, request: Request) -> bool:
        """A GetItem seldom waits, and waking the task is a tenth of its cost. If it must wait, start over."""
        if request.headers.get(b"x-amz-target") != _GET_ITEM or not request.keep_alive or self._closing:
            return False
        answering = self._answer_on_wire(request, _GET_ITEM)
        try:
            answering.send(None).cancel()
        except StopIteration as answered:
            self._requests.clear()
            self._answered_count += 1
            self._transport.write(answered.value)
            return True
        answering.close()
        return False

    async def _serve(self) -> None:
        transport, requests = self._transport, self._requests
        while requests or self._last_words is None:
            if not requests or self._write_paused:
                self._wake_up = self._loop.create_future()
                await self._wake_up
                continue
            request = requests.popleft()
            self._answering = True
            if (target := request.headers.get(b"x-amz-target")) is None:
                await self._answer_by_asgi(request)
            else:
                reply = await self._answer_on_wire(request, target)
                if transport.is_closing():
                    return None
                transport.write(reply)
            self._answering = False
            self._answered_count += 1
            if self._last_words is None and (not request.keep_alive or (self._closing and not requests)):
                return transport.close()
            if requests:
                await asyncio.sleep(0)  # A pipelining client takes its turn like any other.
            elif self._read_paused:
                self._read_paused = False
                transport.resume_reading()
        return self._say_last_words(self._last_words)

    async def _answer_on_wire(self, request: Request, target: bytes) -> bytes:
        gateway = self._gateway
        headers = gateway.date_header if request.keep_alive and not self._closing else _CLOSE
        try:
            gateway.access.check(request)
            operation = OPERATIONS.get(target)
            if operation is None:
                name = target.decode(errors="replace").rpartition(".")[2]
                raise UnknownOperation(f"streamdb has no operation {name}")
            if request.method != b"POST":
                raise UnknownOperation("Operations must be sent with POST")
            reply = await operation.run(gateway.service, operation.decode(request.body))
        except Exception as error:
            return wire_error(answer_for(error), headers)
        return wire_reply(200, reply, headers)

    async def _answer_by_asgi(self, request: Request) -> None:
        try:
            self._gateway.access.check(request)
        except Refusal as refusal:
            self._requests.clear()
            return self._refuse(refusal, on_wire=False)
        if self._asgi is None:
            self._asgi = self._new_asgi_lane()
            self._asgi.attach(self._transport)
        return await self._asgi.answer(request)

    def _invite_body(self) -> None:
        if not (self._answering or self._requests):
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _refuse(self, refusal: Refusal, on_wire: bool) -> None:
        self._last_words = (wire_error if on_wire else rest_error)(refusal, _CLOSE)
        self._reader.forget_unfinished_request()
        self._wake()

    def _say_last_words(self, reply: bytes) -> None:
        """Closing with unread input would reset the connection and lose the reply, so read on for a while."""
        if self._transport.is_closing():
            return
        self._transport.write(reply)
        self._transport.write_eof()
        self._watchdog.cancel()
        linger_seconds = 0 if self._closing else self._gateway.stall_timeout_seconds
        self._watchdog = self._loop.call_later(linger_seconds, self._transport.abort)

    # Stalls. Comparing counters now and then keeps clocks and timers off the path of a request.

    def _watch_later(self, progress: _Progress, idle_seconds: float) -> None:
        timeout = self._gateway.stall_timeout_seconds
        self._watchdog = self._loop.call_later(timeout, self._watch, progress, idle_seconds + timeout)

    def _watch(self, before: _Progress, idle_seconds: float) -> None:
        unsent_bytes = self._transport.get_write_buffer_size()
        now = _Progress(self._answered_count, self._reader.received_bytes, unsent_bytes)
        if now.answered_count != before.answered_count:
            idle_seconds = 0
        elif now.unsent_bytes:
            if now.unsent_bytes == before.unsent_bytes:
                return self._transport.abort()
        elif self._answering or self._requests:
            idle_seconds = 0
        elif now.received_bytes:
            if before.received_bytes and now.received_bytes - before.received_bytes < _MIN_PROGRESS_BYTES:
                timeout = RequestTimeout("The rest of the request did not arrive in time")
                self._refuse(timeout, on_wire=self._reader.url == b"/")
        elif idle_seconds >= limits.IDLE_CONNECTION_SECONDS or not now.answered_count:
            return self._transport.close()
        return self._watch_later(now, idle_seconds)

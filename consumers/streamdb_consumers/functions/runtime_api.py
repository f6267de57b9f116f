"""Lambda's Runtime API, served to one process on a port of its own."""

import asyncio
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from streamdb.gateway.messages import Request
from streamdb.gateway.reader import Arrivals, RequestReader
from streamdb.model.errors import Refusal

_NEXT = b"/2018-06-01/runtime/invocation/next"
_INIT_ERROR = b"/2018-06-01/runtime/init/error"
_parse_outcome = re.compile(rb"/2018-06-01/runtime/invocation/([\w-]+)/(response|error)").fullmatch

# awslambdaric crashes on a reply without a content type.
_HEAD = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n"
_ACCEPTED = b"202 Accepted", b'{"status":"OK"}'
_UNKNOWN_ID = b"400 Bad Request", b'{"errorType":"InvalidRequestID","errorMessage":"Invalid request ID"}'
_NOT_FOUND = b"404 Not Found", b'{"errorType":"NotFound","errorMessage":"streamdb has no such call"}'


@dataclass(frozen=True)
class Calls:
    """What a runtime can say."""

    ready: Callable[["RuntimeConnection"], None]
    """It waits on this connection for an event."""
    finished: Callable[[str, bytes, bool], bool]
    """With a request's id, the result, and whether that is an error. Returns whether the id is known."""
    failed_to_start: Callable[[bytes], None]
    unreadable: Callable[[Refusal], None]
    hung_up: Callable[["RuntimeConnection"], None]


class RuntimeConnection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._reader = RequestReader(
            Arrivals(), on_expect=lambda: self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        )
        self._keeps_alive = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._calls.hung_up(self)

    def data_received(self, data: bytes) -> None:
        try:
            self._reader.feed(data)
        except Refusal as refusal:
            return self._calls.unreadable(refusal)
        while self._reader.requests:
            self._answer(self._reader.requests.popleft())
        return None

    def send_event(self, headers: bytes, event: bytes) -> None:
        self._reply(b"200 OK", event, headers)

    def _answer(self, request: Request) -> None:
        self._keeps_alive = request.keep_alive
        if request.url == _NEXT:
            self._calls.ready(self)
        elif outcome := _parse_outcome(request.url):
            is_known = self._calls.finished(outcome[1].decode(), request.body, outcome[2] == b"error")
            self._reply(*(_ACCEPTED if is_known else _UNKNOWN_ID))
        elif request.url == _INIT_ERROR:
            self._reply(*_ACCEPTED)
            self._calls.failed_to_start(request.body)
        else:
            self._reply(*_NOT_FOUND)

    def _reply(self, status: bytes, body: bytes, headers: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.writelines((_HEAD % (status, len(body), headers), body))
            if not self._keeps_alive:
                self._transport.close()


class RuntimeApi:
    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"

    async def serve(self, calls: Calls, is_ours: Callable[[tuple[str, int]], bool]) -> None:
        """The protocol has no credentials, so `is_ours` keeps the machine's other users away from events."""
        loop = asyncio.get_running_loop()
        while True:
            client, address = await loop.sock_accept(self._listener)
            with client:
                if await asyncio.to_thread(is_ours, address):
                    await loop.connect_accepted_socket(lambda: RuntimeConnection(calls), client.dup())

    def close(self) -> None:
        self._listener.close()

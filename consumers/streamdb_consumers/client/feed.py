"""A thread that reads a table's server-sent events, and connects again whenever it must."""

import http.client
import logging
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from streamdb.model.backoff import Backoff
from streamdb_consumers.client.api import Api, StreamdbError, table_path

logger = logging.getLogger("streamdb")

Event = tuple[bytes, bytes]
"""A change's id and data."""

# The server sends something every second.
_SILENCE_SECONDS = 5
_FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 2
_READ_BYTES = 1 << 18


class Listener(Protocol):
    """Called in the feed's thread, except for the first `connected`."""

    def connected(self, greeting: dict[str, Any]) -> None: ...

    def received(self, events: list[Event]) -> None: ...

    def disconnected(self, error: StreamdbError) -> bool:
        """Returns whether to connect again."""


class Feed:
    def __init__(
        self, endpoint: str, key: str | None, table: str, parameters: Mapping[str, Any], resumes: bool
    ) -> None:
        """If it `resumes`, a new connection goes on after the last event, and never from `start` again."""
        self._api = Api(endpoint, key, _SILENCE_SECONDS)
        self._path = table_path(table, "changes")
        self._parameters = parameters
        self._resumes = resumes
        self._last_event_id: bytes | None = None
        self._stopped = threading.Event()
        self._socket: socket.socket | None = None

    def start(self, listener: Listener) -> None:
        """Returns once connected, so that no later write is missed. A first failure is raised."""
        connection = self._connect(listener)
        next(connection)
        threading.Thread(
            target=self._run, args=(listener, connection), name="streamdb-feed", daemon=True
        ).start()

    def stop(self) -> None:
        self._stopped.set()
        self.hang_up()

    def hang_up(self) -> None:
        if (connected := self._socket) is not None:
            with suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

    def _run(self, listener: Listener, connection: Iterator[None]) -> None:
        backoff = Backoff(_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
        while True:
            try:
                for _ in connection:
                    backoff.reset()
            except StreamdbError as error:
                if self._stopped.is_set() or not listener.disconnected(error):
                    return
                if backoff.is_fresh:
                    logger.warning("Subscribing again: %s", error)
            if self._stopped.wait(backoff.next_seconds()):
                return
            connection = self._connect(listener)

    def _connect(self, listener: Listener) -> Iterator[None]:
        """One connection. It pauses after each greeting or heartbeat, and ends with a StreamdbError."""
        resumed = self._last_event_id if self._resumes else None
        headers = {"Last-Event-ID": resumed.decode()} if resumed else None
        try:
            with self._api.open("GET", self._path, parameters=self._parameters, headers=headers) as response:
                self._socket, unfinished = self._api.connection.sock, b""
                while not self._stopped.is_set() and (chunk := response.read1(_READ_BYTES)):
                    *blocks, unfinished = (unfinished + chunk).split(b"\n\n")
                    yield from self._dispatch(blocks, listener)
            raise ConnectionError("the connection was closed")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise self._api.unreachable(error) from error
        finally:
            self._api.close()

    def _dispatch(self, blocks: list[bytes], listener: Listener) -> Iterator[None]:
        events: list[Event] = []
        for block in blocks:
            if block.startswith(b"id: "):
                event_id, _, data = block.partition(b"\ndata: ")
                events.append((event_id[4:], data))
                continue
            self._hand_over(events, listener)
            events = []
            fields = dict(line.split(b": ", 1) for line in block.split(b"\n"))
            self._last_event_id = fields.get(b"id", self._last_event_id)
            content = msgspec.json.decode(fields[b"data"])
            if fields[b"event"] == b"error":
                raise StreamdbError(content["error"], content["message"], content["status"])
            if fields[b"event"] == b"ready":
                listener.connected(content)
            yield
        self._hand_over(events, listener)

    def _hand_over(self, events: list[Event], listener: Listener) -> None:
        if events:
            listener.received(events)
            self._last_event_id = events[-1][0]

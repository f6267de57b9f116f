"""`subscribe`: a table's changes as a loop, sync or async, with no shards in sight."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

import msgspec

from streamdb_consumers.client.changes import Change, decode_change
from streamdb_consumers.client.inbox import Delivery, Inbox
from streamdb_consumers.client.membership import Membership

Pattern = Mapping[str, Any] | str
T = TypeVar("T")


def subscribe(
    endpoint: str,
    table: str,
    *,
    group: str | None = None,
    start: str | datetime = "latest",
    filter: Pattern | Sequence[Pattern] = (),
    local_only: bool = False,
    key: str | None = None,
    prefetch: int = 1000,
    lease_seconds: float = 10,
) -> "Subscription[Change]":
    """Follow a table's changes, in order for each partition key. It is connected when this returns.

    group: members of one group share the changes, at least once, and its checkpoint is kept on the server.
    start: "latest", "oldest", "snapshot" or a time. A group uses it only when it is created.
    filter: Lambda filter patterns. A change must match one of them.
    local_only: skip what was written in a global table's other regions.
    key: `ID:SECRET`, if the server needs one. By default STREAMDB_ADMIN_KEY.
    prefetch, lease_seconds: how many changes a member is sent ahead, and how long it may be silent.
    """
    patterns = [filter] if isinstance(filter, Mapping | str) else filter
    parameters: dict[str, Any] = {
        "format": "dynamodb",
        "local_only": local_only,
        "start": start.astimezone().isoformat() if isinstance(start, datetime) else start,
        "filter": [
            each if isinstance(each, str) else msgspec.json.encode(each).decode() for each in patterns
        ],
    }
    if group is not None:
        parameters |= {"group": group, "prefetch": prefetch, "lease_seconds": lease_seconds}
    return Subscription(Inbox(endpoint, table, key, parameters), decode_change)


class Subscription(Generic[T]):
    """Loop over it once, with `for` or `async for`. A change counts as handled when the next is asked for.

    Leaving the loop closes it. In a `with` block, the block's end does, and unless an exception ended it, the
    last change counts as handled too.
    """

    def __init__(self, inbox: Inbox, decode: Callable[[bytes], T]) -> None:
        self._inbox = inbox
        self._decode = decode
        self._in_hand: tuple[Membership, bytes] | None = None
        self._in_block = False
        self._has_looped = False

    def __iter__(self) -> Iterator[T]:
        with self._one_loop():
            while not self._inbox.closed:
                yield from self._changes(self._inbox.take())

    async def __aiter__(self) -> AsyncIterator[T]:
        with self._one_loop():
            while not self._inbox.closed:
                for change in self._changes(await self._inbox.take_async()):
                    yield change

    @contextmanager
    def _one_loop(self) -> Iterator[None]:
        if self._has_looped:
            raise RuntimeError(
                "A subscription can be looped over only once. To go on later, keep the iterator."
            )
        self._has_looped = True
        try:
            yield
        finally:
            if not self._in_block:
                self.close()

    def _changes(self, delivery: Delivery) -> Iterator[T]:
        membership, events = delivery
        for event_id, data in events:
            if self._inbox.closed or not (membership is None or membership.take()):
                return
            self._in_hand = None if membership is None else (membership, event_id)
            yield self._decode(data)
            self._finish_change()

    def _finish_change(self) -> None:
        if self._in_hand is not None:
            membership, event_id = self._in_hand
            membership.handled(event_id)
            self._in_hand = None

    def close(self) -> None:
        """Checkpoint what has been handled, and leave. Any thread may call it to end the loop."""
        self._inbox.close()

    def __enter__(self) -> Self:
        self._in_block = True
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self._finish_change()
        self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, error_type: object, *_: object) -> None:
        await asyncio.to_thread(self.__exit__, error_type)

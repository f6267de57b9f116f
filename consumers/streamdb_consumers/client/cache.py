"""A read-through cache of one table's items, which the table's changes keep coherent."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from queue import Empty, SimpleQueue
from typing import Any, Self

from streamdb.model.limits import MB
from streamdb.model.values import decode_item
from streamdb_consumers.client.api import Api, StreamdbError
from streamdb_consumers.client.changes import PythonItem, decode_change, to_python, typed_key
from streamdb_consumers.client.feed import Event, Feed

_Key = frozenset[tuple[str, Any]]

_GET_ITEM = {"X-Amz-Target": "DynamoDB_20120810.GetItem"}
_ENTRY_OVERHEAD_BYTES = 600


class ItemCache:
    """Safe to share between threads. A hit is stale by at most the time that a change takes to arrive.

    It keeps each item as JSON, so its size is known and no caller can change another's copy.
    """

    def __init__(
        self, endpoint: str, table: str, *, max_bytes: int = 64 * MB, key: str | None = None
    ) -> None:
        self.hits = self.misses = 0
        self._endpoint, self._table, self._key, self._max_bytes = endpoint, table, key, max_bytes
        self._lock = threading.Lock()
        self._replies: OrderedDict[_Key, tuple[bytes, int]] = OrderedDict()
        self._size_bytes = 0
        self._fills: dict[_Key, object] = {}
        """The latest read in flight for each key. A change removes it, and so keeps its reply out."""
        self._subscribed = False
        self._idle_apis: SimpleQueue[Api] = SimpleQueue()
        self._feed = Feed(endpoint, key, table, {"format": "dynamodb", "images": "false"}, resumes=False)
        self._feed.start(self)

    def get(self, key: Mapping[str, Any]) -> PythonItem | None:
        """The item with these key attributes. A missing item is cached too."""
        cache_key = frozenset(key.items())
        with self._lock:
            if (entry := self._replies.get(cache_key)) is not None:
                self._replies.move_to_end(cache_key)
                self.hits += 1
        item = decode_item(self._fill(cache_key, key) if entry is None else entry[0]).get("Item")
        return None if item is None else to_python(item)

    def invalidate(self, key: Mapping[str, Any]) -> None:
        """Call it after writing an item, to read that write back at once."""
        with self._lock:
            self._drop(frozenset(key.items()))

    def _fill(self, cache_key: _Key, key: Mapping[str, Any]) -> bytes:
        request = {"TableName": self._table, "Key": typed_key(key), "ConsistentRead": True}
        fill, reply = object(), None
        with self._lock:
            self.misses += 1
            if self._subscribed:
                self._fills[cache_key] = fill
        try:
            reply = self._read(request)
        finally:
            with self._lock:
                if self._fills.get(cache_key) is fill:
                    self._drop(cache_key)
                    if reply is not None:
                        self._keep(cache_key, reply, len(reply) + len(str(key)) + _ENTRY_OVERHEAD_BYTES)
        return reply

    def _read(self, request: dict[str, Any]) -> bytes:
        try:
            api = self._idle_apis.get_nowait()
        except Empty:
            api = Api(self._endpoint, self._key)
        try:
            return api.call("POST", "/", request, headers=_GET_ITEM)
        finally:
            self._idle_apis.put(api)

    def _keep(self, cache_key: _Key, reply: bytes, size_bytes: int) -> None:
        self._replies[cache_key] = reply, size_bytes
        self._size_bytes += size_bytes
        while self._size_bytes > self._max_bytes:
            self._size_bytes -= self._replies.popitem(last=False)[1][1]

    def _drop(self, cache_key: _Key) -> None:
        self._fills.pop(cache_key, None)
        self._size_bytes -= self._replies.pop(cache_key, (b"", 0))[1]

    def _empty(self, subscribed: bool) -> None:
        with self._lock:
            self._subscribed = subscribed
            self._replies.clear()
            self._fills.clear()
            self._size_bytes = 0

    # The feed's calls.

    def connected(self, greeting: dict[str, Any]) -> None:
        self._empty(subscribed=True)

    def received(self, events: list[Event]) -> None:
        for _, data in events:
            self.invalidate(decode_change(data).key)

    def disconnected(self, error: StreamdbError) -> bool:
        self._empty(subscribed=False)
        return True

    def close(self) -> None:
        self._feed.stop()
        self._empty(subscribed=False)
        while not self._idle_apis.empty():
            self._idle_apis.get().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

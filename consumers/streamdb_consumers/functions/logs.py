"""A function's latest output, in memory."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from msgspec import Struct

from streamdb.model import limits

_ENTRY_OVERHEAD_BYTES = 200


class Entry(Struct, gc=False):
    """Whole lines, as they arrived. Splitting them is left to the rare reader."""

    time_micros: int
    request_id: str | None
    text: bytes


class Log:
    def __init__(self) -> None:
        self._entries: deque[Entry] = deque()
        self._size_bytes = 0
        self._last_micros = 0
        self._grown = asyncio.Event()

    def add(self, request_id: str | None, text: bytes) -> None:
        """No two entries have the same time, so a time is a place in the log, also after a restart."""
        self._last_micros = max(time.time_ns() // 1000, self._last_micros + 1)
        self._entries.append(Entry(self._last_micros, request_id, text))
        self._size_bytes += len(text) + _ENTRY_OVERHEAD_BYTES
        while self._size_bytes > limits.FUNCTION_LOG_BYTES:
            self._size_bytes -= len(self._entries.popleft().text) + _ENTRY_OVERHEAD_BYTES
        self.wake_readers()

    def wake_readers(self) -> None:
        self._grown.set()

    async def after(self, time_micros: int, wait_seconds: float) -> list[Entry]:
        if self._last_micros <= time_micros:
            self._grown.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._grown.wait(), wait_seconds)
        return [entry for entry in self._entries if entry.time_micros > time_micros]

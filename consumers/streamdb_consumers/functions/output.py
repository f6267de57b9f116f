"""The pipe that takes one process's output to its function's log."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

from streamdb.model import limits
from streamdb_consumers.functions.logs import Log

_PIPE_BYTES = 64 * limits.KB


class Output:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.request_id: str | None = None
        self._unfinished_line = self._tail = b""
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._reading, False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._reading, self._read)

    @contextmanager
    def writing_end(self) -> Iterator[int]:
        try:
            yield self._writing
        finally:
            os.close(self._writing)

    def note(self, line: str) -> None:
        """Add a line of the host's own."""
        self._flush()
        self._add(f"{line}\n".encode())

    def take_tail(self) -> bytes:
        """The end of what was written since the last call."""
        self._flush()
        tail, self._tail, self.request_id = self._tail, b"", None
        return tail

    def close(self) -> None:
        self._loop.remove_reader(self._reading)
        os.close(self._reading)

    def _read(self) -> None:
        try:
            text = os.read(self._reading, _PIPE_BYTES)
        except BlockingIOError:
            return
        if not text:
            self._loop.remove_reader(self._reading)
        text = self._unfinished_line + text
        end = text.rfind(b"\n") + 1
        if len(text) - end > _PIPE_BYTES:
            end = len(text)
        self._unfinished_line = text[end:]
        self._add(text[:end])

    def _flush(self) -> None:
        self._read()
        if self._unfinished_line:
            self._add(self._unfinished_line + b"\n")
            self._unfinished_line = b""

    def _add(self, text: bytes) -> None:
        if text:
            self._log.add(self.request_id, text)
            self._tail = (self._tail + text)[-limits.LOG_TAIL_BYTES :]

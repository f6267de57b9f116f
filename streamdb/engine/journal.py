"""What makes a commit durable."""

import asyncio
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Protocol

from streamdb.model.errors import Throttled, Unavailable
from streamdb.model.limits import MB
from streamdb.storage.folder import DataFolder
from streamdb.storage.store import Effects, WriteStalled

# Most stalls end with the flush that is already running, so a commit waits about a second before giving up.
_STALL_RETRY_SECONDS = tuple(0.001 * 1.5**attempt for attempt in range(15))


class Journal(Protocol):
    def check_room(self) -> None:
        """Raise a refusal if there is no room for more data. Commits that free space skip this."""

    def commit(self, effects: Effects) -> asyncio.Future[None]:
        """Apply effects to the store and make them durable, in either order.

        If the future ends in a refusal, the commit is void: it has left no trace, and never will. After any
        other error, the outcome is unknown and nothing more may be committed.
        """


class LocalJournal:
    """RocksDB's own write-ahead log: write on the event loop, then sync in a thread."""

    def __init__(self, folder: DataFolder, min_free_bytes: int) -> None:
        self._folder = folder
        self._min_free_bytes = min_free_bytes
        self._loop = asyncio.get_running_loop()
        # An executor's futures and locks would cost a lone write more than its sync does on a fast disk.
        self._sync_requests: SimpleQueue[asyncio.Future[None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve_syncs, name="sync", daemon=True)
        self._thread.start()

    def check_room(self) -> None:
        if (free_bytes := self._folder.free_bytes()) < self._min_free_bytes:
            raise Unavailable(
                f"The disk is full: {free_bytes // MB} MB are free, and streamdb keeps "
                f"{self._min_free_bytes // MB} MB in reserve (--min-free-disk). Nothing was written."
            )

    def commit(self, effects: Effects) -> asyncio.Future[None]:
        outcome: asyncio.Future[None] = self._loop.create_future()
        self._write(effects, outcome, iter(_STALL_RETRY_SECONDS))
        return outcome

    def _write(self, effects: Effects, outcome: asyncio.Future[None], retries: Iterator[float]) -> None:
        try:
            self._folder.store.write(effects)
        except WriteStalled:
            if retry_seconds := next(retries, None):
                self._loop.call_later(retry_seconds, self._write, effects, outcome, retries)
            else:
                outcome.set_exception(
                    Throttled("Storage is catching up with earlier writes. Nothing was written; try again.")
                )
        except Exception as error:
            outcome.set_exception(error)
        else:
            self._sync_requests.put(outcome)

    def _serve_syncs(self) -> None:
        while (outcome := self._sync_requests.get()) is not None:
            try:
                self._folder.store.sync()
            except Exception as error:
                self._loop.call_soon_threadsafe(outcome.set_exception, error)
            else:
                self._loop.call_soon_threadsafe(self._finish, outcome)

    def _finish(self, outcome: asyncio.Future[None]) -> None:
        try:
            self._folder.note_synced()
        except OSError as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def close(self) -> None:
        self._sync_requests.put(None)
        self._thread.join()

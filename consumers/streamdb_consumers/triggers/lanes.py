"""A lane: records that must be handled in order, and Lambda's rules for batching and retrying them.

It does no I/O and reads no clock.
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, islice

from msgspec import Struct

from streamdb.model.triggers import TriggerSettings

_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 30


class Record(Struct, gc=False):
    json: bytes
    key_json: bytes
    time_micros: int
    read_seconds: float
    position: int
    resume_position: int
    resume_scan_from: bytes | None
    """With `resume_position`, the cursor from which it would be read again."""
    ordinal: int = 0
    """Its place among all that were read from its partition."""


class Lane:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.size_bytes = 0
        self.is_busy = False
        self.retry_at_seconds = 0.0
        self.problem: str | None = None
        self.attempts = 0
        """Invocations that the first record has been in."""
        self._failures = 0
        self._setbacks = 0
        self._failed_batches: list[int] = []
        """The sizes of the batches that the first records are bound to. The last goes next."""

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self.records.append(record)
            self.size_bytes += len(record.json)

    @property
    def is_retrying(self) -> bool:
        return bool(self._failed_batches)

    def next_batch(self, max_count: int, max_bytes: int) -> list[Record]:
        """A retry has the records that failed, and no newer ones."""
        count = min(max_count, *self._failed_batches[-1:], len(self.records))
        if self.size_bytes + count > max_bytes:
            ends = list(accumulate(len(record.json) + 1 for record in islice(self.records, count)))
            count = min(count, max(1, bisect_right(ends, max_bytes)))
        return self.records[:count]

    def finish(self, count: int) -> None:
        """The first records are handled, or are dead letters."""
        self.size_bytes -= sum([len(record.json) for record in self.records[:count]])
        del self.records[:count]
        while count and self._failed_batches:
            left = self._failed_batches.pop() - count
            count = max(0, -left)
            if left > 0:
                self._failed_batches.append(left)
        self.attempts = self._failures = self._setbacks = 0
        self.retry_at_seconds, self.problem = 0, None

    def fail(
        self, count: int, handled_count: int, problem: str, settings: TriggerSettings, now: float
    ) -> bool:
        """A batch failed after its first `handled_count`. Returns whether to give up on the rest."""
        self._bind(count)
        if handled_count:
            self.finish(handled_count)
        self.attempts += 1
        self.problem = problem
        if settings.bisects and count > 1:
            if not handled_count:
                self._bind((count + 1) // 2)
            return False
        self._failures += 1
        self.put_off(problem, now)
        return settings.max_retries is not None and self._failures > settings.max_retries

    def put_off(self, problem: str, now: float) -> None:
        """By itself, it uses up no retry."""
        pause_seconds = min(_FIRST_BACKOFF_SECONDS * 2 ** min(self._setbacks, 16), _MAX_BACKOFF_SECONDS)
        self._setbacks += 1
        self.retry_at_seconds, self.problem = now + pause_seconds, problem

    def hurry(self) -> None:
        """The function has changed, and may work now."""
        self.retry_at_seconds, self._setbacks = 0, 0

    def _bind(self, count: int) -> None:
        """Make the first `count` records a batch of their own."""
        rest = self._failed_batches.pop() - count if self._failed_batches else 0
        self._failed_batches += filter(None, (rest, count))

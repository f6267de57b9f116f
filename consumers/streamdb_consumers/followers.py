"""Workers whose whole effect is on the store: indexes and TTL.

A follower stages a batch's effects and then its checkpoint without yielding, so the two share a commit and
each change takes effect exactly once. If that commit is void, the staged checkpoint falls back with it, and
the follower reads the batch again.
"""

import asyncio

from streamdb.engine.consumers import in_snapshot
from streamdb.model import limits
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb_consumers.reader import Batch, Reader
from streamdb_consumers.runtime import Worker

# A follower lets the disk catch up rather than fill the commit that clients' writes need.
_MAX_STAGED_BYTES = 4 * limits.MB
_LEAST_BATCH_COST = 64
"""In changes. A batch that is short or empty may have been cut by its size, or by a snapshot's filter."""


class Follower(Worker):
    @property
    def delay_seconds(self) -> float:
        """How old a change must be before it is handled."""
        return 0

    def stage(self, batch: Batch) -> None:
        raise NotImplementedError

    async def run(self) -> None:
        reader, last_written = Reader(self.table), self._written()
        with self.table.watched() as changed:
            while True:
                changed.clear()
                # A turn covers what was written since the last, and a slice more. So a busy event loop
                # does not put the worker further behind, and a backlog does not hold the loop up.
                written = self._written()
                quota, last_written = limits.SLICE_ROWS + max(0, written - last_written), written
                if await self._take_turn(reader, quota):
                    await asyncio.sleep(0)
                elif (delay_seconds := self._seconds_until_old_enough()) is not None:
                    await self.table.clock.sleep(delay_seconds)
                else:
                    self.consumer.error = None
                    await changed.wait()

    async def _take_turn(self, reader: Reader, quota: int) -> bool:
        """Returns whether there may be more to do at once."""
        consumer, delay_micros = self.consumer, round(self.delay_seconds * MICROS_PER_SECOND)
        before_micros = self.table.clock.now_micros() - delay_micros if delay_micros else None
        while quota > 0:
            checkpoint = consumer.checkpoint.staged
            batch = (
                None if checkpoint.paused else reader.read(checkpoint.cursors, before_micros=before_micros)
            )
            if batch is None:
                return False
            self.stage(batch)
            consumer.edit().cursors = batch.advance(checkpoint.cursors)
            consumer.error = None
            if (commit := consumer.group.gathering()).size_bytes >= _MAX_STAGED_BYTES:
                await commit.durable()
                break
            quota -= max(len(batch.changes), _LEAST_BATCH_COST)
        return True

    def _seconds_until_old_enough(self) -> float | None:
        checkpoint = self.consumer.checkpoint.staged
        if not self.delay_seconds or checkpoint.paused or in_snapshot(checkpoint.cursors):
            return None
        count, age_seconds = self.table.lag(checkpoint.cursors)
        return max(0.001, self.delay_seconds - age_seconds) if count else None

    def _written(self) -> int:
        return sum(
            each.head.durable.position - each.spec.opened_at for each in self.table.partitions.values()
        )

"""The workers of server-side consumers: one task each, woken by commits, restarted if it crashes.

A worker delivers a batch and then stages its checkpoint. A handler that only stages effects never yields in
between, so the two share a commit and each change takes effect exactly once. If that commit is void, the
staged checkpoint falls back with it, and the worker reads the batch again.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer, in_snapshot
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Fault, Refusal
from streamdb.model.tables import MICROS_PER_SECOND, ConsumerKind
from streamdb_consumers.reader import Batch, Reader

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 30
# A worker lets the disk catch up rather than fill the commit that clients' writes need.
_MAX_STAGED_BYTES = 4 * limits.MB
_LEAST_BATCH_COST = 64
"""In changes. A batch that is short or empty may have been cut by its size, or by a snapshot's filter."""


class Handler:
    """What a kind of consumer does with its batches. A restarted worker gets a new one."""

    def __init__(self, catalog: Catalog, table: Table, consumer: Consumer) -> None:
        self.catalog, self.table, self.consumer = catalog, table, consumer

    @property
    def delay_seconds(self) -> float:
        """How old a change must be before it is handled."""
        return 0

    async def handle(self, batch: Batch) -> None:
        raise NotImplementedError

    async def run_beside(self) -> None:
        """Work that is not driven by changes. It runs for as long as the worker does."""

    async def settle(self) -> None:
        """Wait until `run_beside` has done what is due."""


class Runtime:
    def __init__(self, catalog: Catalog, handlers: Mapping[ConsumerKind, type[Handler]]) -> None:
        self.catalog = catalog
        self._handlers = handlers
        self._workers: dict[Consumer, tuple[_Worker, asyncio.Task[None]]] = {}
        self._by_table: dict[Table, set[Consumer]] = {}
        catalog.on_change.append(self._match_catalog)
        for table in catalog.live_tables():
            self._match_catalog(table)

    async def run(self) -> None:
        """Until cancelled, which stops the workers."""
        try:
            await asyncio.Future()
        finally:
            self.catalog.on_change.remove(self._match_catalog)
            tasks = [task for _, task in self._workers.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _match_catalog(self, table: Table) -> None:
        wanted = {consumer for consumer in table.consumers.values() if consumer.spec.kind in self._handlers}
        running = self._by_table.pop(table, set())
        for consumer in running - wanted:
            self._workers.pop(consumer)[1].cancel()
        for consumer in wanted - running:
            handler = self._handlers[consumer.spec.kind]
            worker = _Worker(table, consumer, partial(handler, self.catalog, table, consumer))
            self._workers[consumer] = worker, asyncio.create_task(worker.supervise())
        if wanted:
            self._by_table[table] = wanted

    async def wait(self, tables: Iterable[Table], timeout_seconds: float) -> tuple[Table, Consumer] | None:
        """None once each unpaused worker has handled all that is durable now, or else the laggard."""
        deadline = asyncio.get_running_loop().time() + timeout_seconds
        for table in tables:
            done: set[Consumer] = set()
            # A rebuild adds a consumer meanwhile.
            while left := self._by_table.get(table, set()) - done:
                # Expiry goes first, because the others must also handle what it deletes.
                consumer = min(left, key=lambda each: each.spec.kind != "ttl")
                try:
                    async with asyncio.timeout_at(deadline):
                        await table.caught_up(consumer)
                        if consumer in self._workers:
                            await self._workers[consumer][0].handler.settle()
                except TimeoutError:
                    return table, consumer
                done.add(consumer)
        return None


class _Worker:
    def __init__(self, table: Table, consumer: Consumer, new_handler: Callable[[], Handler]) -> None:
        self._table = table
        self._consumer = consumer
        self._new_handler = new_handler
        self.handler = new_handler()

    async def supervise(self) -> None:
        backoff_seconds = _FIRST_BACKOFF_SECONDS
        while True:
            started = time.monotonic()
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self.handler.run_beside())
                    await self._follow()
            except ExceptionGroup as errors:
                self._report(errors.exceptions[0])
            if time.monotonic() - started > _MAX_BACKOFF_SECONDS:
                backoff_seconds = _FIRST_BACKOFF_SECONDS
            self.handler = self._new_handler()
            await asyncio.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)

    def _report(self, error: Exception) -> None:
        expected = isinstance(error, Refusal | Fault)
        self._consumer.error = str(error) if expected else repr(error)
        logger.error(
            "The consumer %s of table %s will try again: %s",
            self._consumer.spec.name,
            self._table.spec.name,
            self._consumer.error,
            exc_info=None if expected else error,
        )

    async def _follow(self) -> None:
        reader, last_written = Reader(self._table), self._written()
        with self._table.watched() as changed:
            while True:
                changed.clear()
                # A turn covers what was written since the last, and a slice more. So a busy event loop
                # does not put the worker further behind, and a backlog does not hold the loop up.
                written = self._written()
                quota, last_written = limits.SLICE_ROWS + max(0, written - last_written), written
                if await self._take_turn(reader, quota):
                    await asyncio.sleep(0)
                elif (delay_seconds := self._seconds_until_old_enough()) is not None:
                    await self._table.clock.sleep(delay_seconds)
                else:
                    self._consumer.error = None
                    await changed.wait()

    async def _take_turn(self, reader: Reader, quota: int) -> bool:
        """Returns whether there may be more to do at once."""
        consumer, delay_micros = self._consumer, round(self.handler.delay_seconds * MICROS_PER_SECOND)
        before_micros = self._table.clock.now_micros() - delay_micros if delay_micros else None
        while quota > 0:
            checkpoint = consumer.checkpoint.staged
            batch = (
                None if checkpoint.paused else reader.read(checkpoint.cursors, before_micros=before_micros)
            )
            if batch is None:
                return False
            await self.handler.handle(batch)
            consumer.edit().cursors = batch.advance(checkpoint.cursors)
            consumer.error = None
            if (commit := consumer.group.gathering()).size_bytes >= _MAX_STAGED_BYTES:
                await commit.durable()
                break
            quota -= max(len(batch.changes), _LEAST_BATCH_COST)
        return True

    def _seconds_until_old_enough(self) -> float | None:
        checkpoint = self._consumer.checkpoint.staged
        if not self.handler.delay_seconds or checkpoint.paused or in_snapshot(checkpoint.cursors):
            return None
        count, age_seconds = self._table.lag(checkpoint.cursors)
        return max(0.001, self.handler.delay_seconds - age_seconds) if count else None

    def _written(self) -> int:
        return sum(
            each.head.durable.position - each.spec.opened_at for each in self._table.partitions.values()
        )

"""The workers of server-side consumers: one task each, woken by commits, restarted if it crashes.

A worker delivers a batch and then stages its checkpoint. A handler that only stages effects never yields in
between, so the two share a commit and each change takes effect exactly once. If that commit is void, the
staged checkpoint falls back with it, and the worker reads the batch again.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial

from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer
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

    async def wait(self, table: Table, awaited: list[tuple[Table, Consumer]]) -> None:
        """Until each of a table's workers that is not paused has handled all that is durable now.

        The last of `awaited` is the one being waited for.
        """
        done: set[Consumer] = set()
        # Expiry goes first, because the others must also handle what it deletes. A rebuild adds a consumer.
        while left := sorted(self._by_table.get(table, set()) - done, key=lambda c: c.spec.kind != "ttl"):
            consumer = left[0]
            awaited.append((table, consumer))
            await table.caught_up(consumer)
            if consumer in self._workers:
                await self._workers[consumer][0].handler.settle()
            done.add(consumer)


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
        reader, checkpoint = Reader(self._table), self._consumer.checkpoint
        with self._table.watched() as changed:
            last_seen = self._written()
            while True:
                changed.clear()
                # A turn covers what was written since the last, and a slice more. So a busy event loop
                # does not put the worker further behind, and a backlog does not hold the loop up.
                quota = limits.SLICE_ROWS - last_seen + (last_seen := self._written())
                batch = None
                while quota > 0 and not checkpoint.staged.paused:
                    if (batch := reader.read(checkpoint.staged.cursors)) is None or not await self._deliver(
                        batch
                    ):
                        break
                    quota -= max(len(batch.changes), limits.SLICE_ROWS // 4)
                if batch is None:
                    self._consumer.error = None
                    await changed.wait()
                else:
                    await asyncio.sleep(0)

    async def _deliver(self, batch: Batch) -> bool:
        """Returns whether the worker may go on without yielding."""
        consumer = self._consumer
        cursors = consumer.checkpoint.staged.cursors
        if self.handler.delay_seconds and batch.changes and not batch.is_snapshot:
            age_seconds = (self._table.clock.now_micros() - batch.changes[-1].time_micros) / MICROS_PER_SECOND
            await self._table.clock.sleep(self.handler.delay_seconds - max(0, age_seconds))
            if consumer.checkpoint.staged.cursors is not cursors or consumer.checkpoint.staged.paused:
                return False
        await self.handler.handle(batch)
        consumer.edit().cursors = batch.advance(cursors)
        consumer.error = None
        commit = consumer.group.gathering()
        if commit.size_bytes < _MAX_STAGED_BYTES:
            return True
        await commit.durable()
        return False

    def _written(self) -> int:
        return sum(
            each.head.durable.position - each.spec.opened_at for each in self._table.partitions.values()
        )

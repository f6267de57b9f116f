"""The workers of server-side consumers: one task each, restarted if it crashes."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer
from streamdb.engine.table import Table
from streamdb.model.backoff import Backoff
from streamdb.model.errors import Fault, Refusal
from streamdb.model.tables import ConsumerKind

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 30


class Worker:
    """What a kind of consumer does. After a crash, a new one goes on from the checkpoint."""

    def __init__(self, catalog: Catalog, table: Table, consumer: Consumer) -> None:
        self.catalog, self.table, self.consumer = catalog, table, consumer

    async def run(self) -> None:
        """Until cancelled."""
        raise NotImplementedError

    def hurry(self) -> None:
        """Someone waits for what is durable now, so do not hold it back for more."""

    async def settle(self) -> None:
        """Wait until work that is not driven by changes has done what is due."""


NewWorker = Callable[[Catalog, Table, Consumer], Worker]


class Runtime:
    def __init__(self, catalog: Catalog, kinds: Mapping[ConsumerKind, NewWorker]) -> None:
        self.catalog = catalog
        self._kinds = kinds
        self._workers: dict[Consumer, tuple[_Supervisor, asyncio.Task[None]]] = {}
        self._by_table: dict[Table, set[Consumer]] = {}
        catalog.on_change.append(self._match_catalog)
        for table in catalog.by_id.values():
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
        wanted = {consumer for consumer in table.consumers.values() if consumer.spec.kind in self._kinds}
        running = self._by_table.pop(table, set())
        for consumer in running - wanted:
            self._workers.pop(consumer)[1].cancel()
        for consumer in wanted - running:
            supervisor = _Supervisor(partial(self._kinds[consumer.spec.kind], self.catalog, table, consumer))
            self._workers[consumer] = supervisor, asyncio.create_task(supervisor.run())
        if wanted:
            self._by_table[table] = wanted

    async def settle(self, kind: ConsumerKind) -> None:
        """Wait for the workers of one kind, on every table."""
        for table, consumers in list(self._by_table.items()):
            for consumer in consumers:
                if consumer.spec.kind == kind:
                    await self._settle(table, consumer)

    async def _settle(self, table: Table, consumer: Consumer) -> None:
        if consumer in self._workers:
            self._workers[consumer][0].worker.hurry()
        await table.caught_up(consumer)
        if consumer in self._workers:
            await self._workers[consumer][0].worker.settle()

    async def wait(self, tables: Iterable[Table], timeout_seconds: float) -> tuple[Table, Consumer] | None:
        """None once each unpaused worker has handled all that is durable now, or else the laggard."""
        deadline = asyncio.get_running_loop().time() + timeout_seconds
        for table in tables:
            done: set[Consumer] = set()
            # A rebuild adds a consumer meanwhile.
            while left := self._by_table.get(table, set()) - done:
                # Those that write go first, because the others must also handle that.
                consumer = max(left, key=lambda each: (each.spec.kind == "source", each.spec.kind == "ttl"))
                try:
                    async with asyncio.timeout_at(deadline):
                        await self._settle(table, consumer)
                except TimeoutError:
                    return table, consumer
                done.add(consumer)
        return None


class _Supervisor:
    def __init__(self, new_worker: Callable[[], Worker]) -> None:
        self._new_worker = new_worker
        self.worker = new_worker()

    async def run(self) -> None:
        backoff = Backoff(_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
        while True:
            started = time.monotonic()
            try:
                await self.worker.run()
            except Exception as error:
                self._report(error)
            if time.monotonic() - started > _MAX_BACKOFF_SECONDS:
                backoff.reset()
            self.worker = self._new_worker()
            await asyncio.sleep(backoff.next_seconds())

    def _report(self, error: Exception) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        consumer, expected = self.worker.consumer, isinstance(error, Refusal | Fault)
        consumer.error = str(error) if expected else repr(error)
        logger.error(
            "The consumer %s of table %s will try again: %s",
            consumer.spec.name,
            self.worker.table.spec.name,
            consumer.error,
            exc_info=None if expected else error,
        )

"""What the workers of both directions share: they stop when told to, and otherwise never give up."""

import asyncio
import logging
from contextlib import suppress

from xxhash import xxh3_64_hexdigest

from streamdb.api import Service
from streamdb.engine.consumers import Consumer
from streamdb.engine.table import Table
from streamdb.model.backoff import Backoff
from streamdb.model.connectors import ConnectorSpec
from streamdb.model.errors import Trimmed
from streamdb.storage.records import Checkpoint
from streamdb_connectors.ends import FarEnd
from streamdb_connectors.sinks import End, Lost, Unwanted
from streamdb_consumers.dead_letters import Condition, DeadLetters, Letter, Summary, new_letter_id
from streamdb_consumers.runtime import Worker

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 5


class _Superseded(Exception):
    """Another has changed the checkpoint: a rewind, the log's budget, or a void commit."""


class ConnectorWorker(Worker):
    def __init__(self, service: Service, dead_letters: DeadLetters, table: Table, consumer: Consumer) -> None:
        super().__init__(service.catalog, table, consumer)
        self.service, self._dead_letters = service, dead_letters
        self._backoff = Backoff(_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)

    async def work(self, spec: ConnectorSpec) -> None:
        """Open the far end, and go on from the checkpoint."""
        raise NotImplementedError

    async def run(self) -> None:
        with self.table.watched() as changed:
            while True:
                orders = self._orders()
                working = None if orders is None else asyncio.create_task(self._persist(orders[0]))
                try:
                    while self._orders() == orders:
                        changed.clear()
                        await changed.wait()
                finally:
                    if working is not None:
                        working.cancel()
                        await asyncio.wait([working])

    def _orders(self) -> tuple[ConnectorSpec, int] | None:
        """What to work by, if at all."""
        checkpoint = self.consumer.checkpoint.durable
        if checkpoint.paused or checkpoint.failure or self.consumer.removed or self.consumer.has_ended:
            return None
        return self.table.spec.connector(self.consumer.spec.id), checkpoint.rewinds

    async def _persist(self, spec: ConnectorSpec) -> None:
        while True:
            self._cursors = self.consumer.checkpoint.staged.cursors
            try:
                await self.work(spec)
            except _Superseded:
                pass
            except Exception as error:
                self.report(explanation := FarEnd(spec).explain(error))
                with suppress(_Superseded):
                    if isinstance(error, Lost | Trimmed):
                        checkpoint = self.edit()
                        checkpoint.cursors, checkpoint.failure = {}, explanation
                    elif isinstance(error, Unwanted):
                        self.edit().paused = True
            await asyncio.sleep(self._backoff.next_seconds())

    def report(self, problem: str | None) -> None:
        """None says that all is well."""
        if problem is None:
            self._backoff.reset()
        elif self.consumer.error is None:
            logger.warning("The %s is held up: %s", self.consumer.spec.name.replace(":", " "), problem)
        self.consumer.error = problem

    def check_identity(self, spec: ConnectorSpec, end: End) -> None:
        """A rewind accepts another, and so does a sink's new address."""
        if end.identity is None:
            return
        checkpoint = self.consumer.checkpoint.staged
        scope = xxh3_64_hexdigest(b"" if spec.is_source else spec.url.encode(), checkpoint.rewinds)
        if checkpoint.far_end[0] != scope:
            self.edit().far_end = scope, end.identity
        elif checkpoint.far_end[1] != end.identity:
            start = "oldest" if spec.is_source else "snapshot"
            raise Lost(f"Its far end was deleted and made anew. Rewind the connector to `{start}`.")

    def check_is_current(self) -> None:
        if self.consumer.checkpoint.staged.cursors is not self._cursors:
            raise _Superseded

    def edit(self) -> Checkpoint:
        self.check_is_current()
        checkpoint = self.consumer.edit()
        # A new object, by which to tell later whether this edit still stands.
        self._cursors = checkpoint.cursors = dict(checkpoint.cursors)
        return checkpoint

    def stage_letter(self, event: bytes, condition: Condition, error: str, count: int, attempts: int) -> None:
        """Move the checkpoint past it before yielding."""
        self.check_is_current()
        now_micros, source, table = (
            self.table.clock.now_micros(),
            self.consumer.spec.name,
            self.table.spec.name,
        )
        summary = Summary(
            new_letter_id(now_micros), source, table, now_micros, condition, error, count, attempts
        )
        self._dead_letters.stage(Letter(summary, event, {}))

"""The triggers that exist: finding, adding and changing them, and giving each its worker."""

import asyncio
import uuid
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from streamdb.api import Service
from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer
from streamdb.engine.table import Table
from streamdb.expressions.patterns import compile_patterns
from streamdb.model import limits
from streamdb.model.errors import Conflict, Invalid, InvalidParameter, NotFound
from streamdb.model.tables import Stream
from streamdb.model.triggers import TriggerSettings, TriggerSpec
from streamdb.storage.records import Checkpoint
from streamdb_consumers.dead_letters import DeadLetters
from streamdb_consumers.functions.registry import Functions
from streamdb_consumers.runtime import Worker
from streamdb_consumers.starts import cursors_for, oldest_in
from streamdb_consumers.triggers.delivery import Delivery, Shared

_STOP_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Trigger:
    table: Table
    spec: TriggerSpec

    @property
    def uuid(self) -> str:
        return str(uuid.UUID(bytes=self.spec.id))

    @property
    def consumer(self) -> Consumer:
        return self.table.consumers[self.spec.consumer_name]


class Triggers:
    def __init__(self, service: Service, functions: Functions, dead_letters: DeadLetters) -> None:
        self.service, self.functions, self.dead_letters = service, functions, dead_letters
        self._shared = Shared(service, functions, dead_letters)
        self._catalog = service.catalog
        self.deliveries: dict[Consumer, Delivery] = {}
        # Rows may have been delivered beyond a checkpoint, until it is next rewound.
        self._begun = {each.consumer: each.consumer.checkpoint.staged.rewinds for each in self}

    def __iter__(self) -> Iterator[Trigger]:
        for table in list(self._catalog.by_id.values()):
            yield from (Trigger(table, spec) for spec in table.spec.triggers)

    async def find(self, trigger_uuid: str) -> Trigger:
        """Change it before yielding."""
        for trigger in self:
            if trigger.uuid == trigger_uuid.lower():
                await self._catalog.settled((trigger.table.spec.name,))
                for spec in trigger.table.spec.triggers:
                    if spec.id == trigger.spec.id:
                        return Trigger(trigger.table, spec)
        raise NotFound(f"The event source mapping {trigger_uuid} does not exist")

    def add(self, table: Table, stream: Stream, spec: TriggerSpec, paused: bool) -> Awaitable[None]:
        """Call it without yielding after looking the table up. The stream may be one that is to be added."""
        self.check(table, spec)
        table_spec = table.spec
        if stream.disabled_micros is not None:
            spec = replace(spec, ends=_ends_of(stream))
        is_new = stream not in table_spec.streams
        if is_new:
            table_spec = replace(table_spec, streams=(*table_spec.streams, stream))
        from_its_start = spec.start == "oldest" or (spec.start == "latest" and is_new)
        cursors = oldest_in(table, stream) if from_its_start else cursors_for(table, spec.start)
        self._catalog.group.admit()
        table_spec = replace(table_spec, triggers=(*table_spec.triggers, spec))
        return self._catalog.change(table, table_spec, Checkpoint(cursors, paused))

    def update(self, trigger: Trigger, spec: TriggerSpec, paused: bool | None = None) -> Awaitable[None]:
        table = trigger.table
        self.check(table, spec)
        if paused is not None:
            trigger.consumer.edit().paused = paused
        triggers = tuple(spec if each.id == spec.id else each for each in table.spec.triggers)
        return self._catalog.change(table, replace(table.spec, triggers=triggers))

    async def remove(self, trigger: Trigger) -> None:
        await self._catalog.remove_consumer(trigger.table, trigger.spec.id)

    def check(self, table: Table, spec: TriggerSpec) -> None:
        check_settings(spec.settings)
        others = [Trigger(table, each) for each in table.spec.triggers if each.id != spec.id]
        if len(others) >= limits.TRIGGERS:
            raise InvalidParameter(f"A table can have at most {limits.TRIGGERS} triggers")
        for other in others:
            if (other.spec.function, other.spec.stream_label) == (spec.function, spec.stream_label):
                raise Conflict(
                    f"The event source and function ({spec.function}) provided mapping already exists. "
                    f"Please update or delete the existing mapping with UUID {other.uuid}"
                )

    def new_worker(self, catalog: Catalog, table: Table, consumer: Consumer) -> Worker:
        return _TriggerWorker(self, table, consumer)

    async def deliver(self, table: Table, consumer: Consumer) -> None:
        rewinds = consumer.checkpoint.staged.rewinds
        may_repeat, self._begun[consumer] = self._begun.get(consumer) == rewinds, rewinds
        delivery = self.deliveries[consumer] = Delivery(self._shared, table, consumer, may_repeat)
        await delivery.run()

    def forget(self, consumer: Consumer) -> None:
        self.deliveries.pop(consumer, None)
        if consumer.removed:
            self._begun.pop(consumer, None)

    async def stop(self, timeout_seconds: float) -> None:
        """Make no more calls, and let those that have begun finish, so that a restart repeats none."""
        self._shared.is_stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while any(delivery.is_busy for delivery in self.deliveries.values()):
                    await asyncio.sleep(_STOP_POLL_SECONDS)


class _TriggerWorker(Worker):
    def __init__(self, triggers: Triggers, table: Table, consumer: Consumer) -> None:
        super().__init__(triggers.service.catalog, table, consumer)
        self._triggers = triggers

    async def run(self) -> None:
        try:
            with self.table.watched() as changed:
                while True:
                    changed.clear()
                    if self.consumer.checkpoint.staged.cursors:
                        await self._triggers.deliver(self.table, self.consumer)
                    else:
                        await changed.wait()
        finally:
            self._triggers.forget(self.consumer)


def check_settings(settings: TriggerSettings) -> None:
    if settings.tumbling_window_seconds and settings.lanes > 1:
        raise InvalidParameter(
            "A tumbling window needs a ParallelizationFactor of 1: its state is the shard's"
        )
    try:
        compile_patterns(settings.filters)
    except Invalid as error:
        raise InvalidParameter(error.message) from None


def _ends_of(stream: Stream) -> dict[int, int]:
    parents = {shard.parent_id for shard in stream.shards}
    return {shard.partition: shard.closed_at or 0 for shard in stream.shards if shard.id not in parents}

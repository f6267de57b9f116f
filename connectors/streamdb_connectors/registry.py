"""Creating, changing and finding connectors. Their names are unique in the server."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from streamdb.api import Service
from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer
from streamdb.engine.table import Table
from streamdb.expressions.patterns import compile_patterns
from streamdb.model import limits
from streamdb.model.connectors import CONNECTOR_PREFIX, ConnectorSpec
from streamdb.model.errors import InUse, Invalid, LimitExceeded, NotFound, TableNotFound
from streamdb.storage.records import Checkpoint
from streamdb_connectors import exports, imports
from streamdb_connectors.ends import FarEnd
from streamdb_connectors.sinks import End, Sink
from streamdb_connectors.sources import Offsets, Source
from streamdb_consumers.dead_letters import DeadLetters, Letter
from streamdb_consumers.runtime import Worker
from streamdb_consumers.starts import cursors_for

_CHECK_SECONDS = 30


class Connector(NamedTuple):
    table: Table
    spec: ConnectorSpec

    @property
    def consumer(self) -> Consumer:
        return self.table.consumers[self.spec.consumer_name]


class Connectors:
    def __init__(self, service: Service, dead_letters: DeadLetters) -> None:
        self._service, self._catalog, self.dead_letters = service, service.catalog, dead_letters
        self._changing = asyncio.Lock()

    def __iter__(self) -> Iterator[Connector]:
        tables = self._catalog.by_id.values()
        return (Connector(table, spec) for table in tables for spec in table.spec.connectors)

    def named(self, name: str) -> Connector:
        for connector in self:
            if connector.spec.name == name:
                return connector
        raise NotFound(f"There is no connector {name}")

    async def settled(self, name: str) -> Connector:
        """For a caller that stages a change to it before yielding."""
        await self._catalog.settled((self.named(name).table.spec.name,))
        return self.named(name)

    def new_worker(self, _catalog: Catalog, table: Table, consumer: Consumer) -> Worker:
        kind = imports.Import if consumer.spec.kind == "source" else exports.Export
        return kind(self._service, self.dead_letters, table, consumer)

    async def create(self, table: Table, spec: ConnectorSpec, start: str) -> Connector:
        self._check_may_add(table, spec, start)
        # Checking takes a while, and what is written meanwhile must not be missed.
        cursors = {} if spec.is_source else cursors_for(table, start)
        offsets = await _check_far_end(spec, skips_to_end=spec.is_source and start == "latest")
        async with self._changing:
            if not await self._catalog.still(table):
                raise TableNotFound(table.spec.name)
            self._check_may_add(table, spec, start)
            if start == "oldest" and not spec.is_source:  # The log may have been trimmed meanwhile.
                cursors = cursors_for(table, start)
            changed = replace(table.spec, connectors=(*table.spec.connectors, spec))
            await self._catalog.change(table, changed, Checkpoint(cursors, offsets=offsets))
        return Connector(table, spec)

    def _check_may_add(self, table: Table, spec: ConnectorSpec, start: str) -> None:
        if any(each.spec.name == spec.name for each in self):
            raise InUse(f"There is already a connector {spec.name}. Update it, or delete it first.")
        if len(table.spec.connectors) >= limits.CONNECTORS:
            raise LimitExceeded(f"A table can have at most {limits.CONNECTORS} connectors")
        if spec.is_source and (spec.filters or spec.local_only or start not in ("oldest", "latest")):
            raise Invalid("A connector from Kafka takes every message, and starts at `oldest` or `latest`")
        _check_makes_no_loop(table, spec)
        compile_patterns(spec.filters)

    async def update(self, name: str, url: str | None, options: dict[str, str | None]) -> Connector:
        """It keeps its place. None removes an option."""
        old = self.named(name).spec
        merged = {name: value for name, value in (old.options | options).items() if value is not None}
        new = replace(old, url=url or old.url, options=merged)
        if new.is_source and new.url.rpartition("/")[2] != old.url.rpartition("/")[2]:
            raise Invalid("Its offsets are those of its topic. For another topic, create another connector.")
        await _check_far_end(new)
        table, current = await self.settled(name)
        if current != old:
            raise InUse(f"The connector {name} was changed meanwhile. Try again.")
        _check_makes_no_loop(table, new)
        connectors = tuple(new if each == old else each for each in table.spec.connectors)
        await self._catalog.change(table, replace(table.spec, connectors=connectors))
        return Connector(table, new)

    async def delete(self, name: str) -> None:
        table, spec = await self.settled(name)
        await self._catalog.remove_consumer(table, spec.id)

    async def redrive(self, letter: Letter) -> str | None:
        """The letter goes once it is handled. Otherwise it stays, and the error is returned."""
        summary = letter.summary
        table, spec = await self.settled(summary.source.removeprefix(CONNECTOR_PREFIX))
        far_end = FarEnd[Sink](spec)
        if (summary.table, summary.condition == "BadMessage") != (table.spec.name, spec.is_source):
            raise Invalid(f"It is from an earlier connector that was also named {spec.name}")
        try:
            if spec.is_source:
                await table.write(imports.write_in(letter.event, table, spec.format))
            else:
                await _write_once(far_end, letter)
        except Exception as error:
            return await self.dead_letters.note_failure(letter, far_end.explain(error))
        await self.dead_letters.delete(summary)
        return None


def _check_makes_no_loop(table: Table, spec: ConnectorSpec) -> None:
    if any(each.url == spec.url and each.is_source != spec.is_source for each in table.spec.connectors):
        raise Invalid("The table would read its own changes back, without end")


async def _write_once(far_end: FarEnd[Sink], letter: Letter) -> None:
    kind = far_end.kind
    if issubclass(kind, Sink) and kind.is_exactly_once:
        raise Invalid(f"{far_end.shown_url} takes changes only in order")
    async with far_end.opened() as sink:
        await sink.write(exports.messages_in(letter.event))


async def _check_far_end(spec: ConnectorSpec, skips_to_end: bool = False) -> Offsets:
    """Returns where a source begins."""
    far_end = FarEnd[End](spec)
    try:
        async with asyncio.timeout(_CHECK_SECONDS), far_end.opened() as end:
            await end.check()
            return await end.end_offsets() if skips_to_end and isinstance(end, Source) else {}
    except Exception as error:
        raise Invalid(far_end.explain(error)) from None

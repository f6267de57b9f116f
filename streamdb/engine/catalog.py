"""The catalog: which tables and streams exist.

It shows only durable state, so a void commit leaves nothing to undo. While a change to a table is staged,
requests for that table wait. That gives every change a definite position in the table's log.
"""

import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

from msgspec import Struct, msgpack
from msgspec.structs import replace

from streamdb.engine import streams
from streamdb.engine.clock import Clock
from streamdb.engine.group import Commit, Group, Register
from streamdb.engine.table import Table
from streamdb.model.errors import InUse, Refusal, TableNotFound
from streamdb.model.schema import KeySchema
from streamdb.model.tables import PartitionSpec, Stream, TableSettings, TableSpec, ViewType
from streamdb.storage import keys


class _Labels(Struct):
    last_millis: int = 0


class Catalog:
    def __init__(self, group: Group, clock: Clock) -> None:
        self.group = group
        self.clock = clock
        self.by_id: dict[bytes, Table] = {}
        """With the deleted tables whose streams live on."""
        self._by_name: dict[str, Table] = {}
        self._by_stream: dict[tuple[str, str], Table] = {}
        self._changing: dict[str, Commit] = {}
        self._labels = Register(group.store, keys.STREAM_LABELS, _Labels())
        for stored in group.store.values_under(keys.CATALOG):
            spec = msgpack.decode(stored, type=TableSpec)
            self._show(Table(spec, group, clock))

    # Looking up.

    async def table(self, name: str) -> Table:
        if self._changing:
            await self.settled((name,))
        try:
            return self._by_name[name]
        except KeyError:
            raise TableNotFound(name) from None

    async def tables(self, names: Collection[str]) -> list[Table]:
        await self.settled(names)
        return [await self.table(name) for name in names]

    async def settled(self, names: Collection[str]) -> None:
        """Return at a moment when none of these tables has a change staged."""
        while commit := next(filter(None, map(self._changing.get, names)), None):
            with suppress(Refusal):
                await commit.durable()

    def table_names(self) -> list[str]:
        return sorted(self._by_name)

    def stream(self, table_name: str, label: str) -> tuple[Table, Stream] | None:
        table = self._by_stream.get((table_name, label))
        if table is None:
            return None
        return table, next(stream for stream in table.spec.streams if stream.label == label)

    def stream_names(self) -> Iterator[tuple[str, str]]:
        """The table name and label of each stream."""
        return iter(self._by_stream)

    # Changing. Except for `create`, call these without yielding after looking the table up.

    async def create(
        self, name: str, schema: KeySchema, settings: TableSettings, view_type: ViewType | None
    ) -> Table:
        await self.settled((name,))
        if name in self._by_name:
            raise InUse(f"Table already exists: {name}")
        self.group.admit()
        partitions = (PartitionSpec(number=0, hash_start=0),)
        spec = TableSpec(uuid.uuid4().bytes, name, schema, self.clock.now_micros(), settings, partitions)
        table = Table(spec, self.group, self.clock)
        await self.change(table, spec if view_type is None else self.with_stream(table, spec, view_type))
        return table

    def with_stream(self, table: Table, spec: TableSpec, view_type: ViewType) -> TableSpec:
        """A stream's label is its time to the millisecond, and must never repeat, even if the clock does."""
        labels = self._labels.edit(self.group.gathering())
        labels.last_millis = max(self.clock.now_micros() // 1000, labels.last_millis + 1)
        return streams.enable(spec, view_type, _staged_positions(table), labels.last_millis * 1000)

    def without_stream(self, table: Table, spec: TableSpec) -> TableSpec:
        return streams.disable(spec, _staged_positions(table), self.clock.now_micros())

    async def replace_streams(self) -> list[str]:
        """After changes were lost their positions will be used again, which must not happen in one stream."""
        names = []
        for name, table in sorted(self._by_name.items()):
            if (stream := table.spec.enabled_stream) is not None:
                spec = self.with_stream(table, self.without_stream(table, table.spec), stream.view_type)
                await self.change(table, spec)
                names.append(name)
        return names

    async def delete(self, table: Table) -> None:
        """The items go now. The log stays until the table's streams have expired."""
        heads = [partition.head.staged for partition in table.partitions.values()]
        if any(head.position for head in heads):
            self.group.clear(table.item_keys.everything, sum(head.items_bytes for head in heads))
        await self.change(table, replace(self.without_stream(table, table.spec), deleted=True))

    async def change(self, table: Table, spec: TableSpec | None) -> None:
        """Replace a table's spec, or with None forget a deleted table."""
        assert table.spec.name not in self._changing
        commit = self._changing[table.spec.name] = self.group.gathering()
        commit.values[keys.catalog_key(table.spec.id)] = None if spec is None else msgpack.encode(spec)
        commit.on_settled.append(partial(self._finish_change, table, spec))
        await commit.durable()

    def _finish_change(self, table: Table, spec: TableSpec | None, durable: bool) -> None:
        del self._changing[table.spec.name]
        if durable:
            self._hide(table)
            if spec is not None:
                table.spec = spec
                self._show(table)

    def _show(self, table: Table) -> None:
        spec = table.spec
        self.by_id[spec.id] = table
        if not spec.deleted:
            self._by_name[spec.name] = table
        for stream in spec.streams:
            self._by_stream[spec.name, stream.label] = table

    def _hide(self, table: Table) -> None:
        spec = table.spec
        if self.by_id.pop(spec.id, None) is not None and not spec.deleted:
            del self._by_name[spec.name]
        for stream in spec.streams:
            del self._by_stream[spec.name, stream.label]


def _staged_positions(table: Table) -> dict[int, int]:
    return {number: partition.head.staged.position for number, partition in table.partitions.items()}

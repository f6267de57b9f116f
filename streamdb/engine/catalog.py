"""The catalog: which tables, streams and consumers exist.

It shows only durable state, so a void commit leaves nothing to undo. While a change to a table is staged,
requests for that table wait. That gives every change a definite position in the table's log.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

from msgspec import Struct, msgpack
from msgspec.structs import replace

from streamdb.engine import sharing, streams
from streamdb.engine.clock import Clock
from streamdb.engine.consumers import Consumer
from streamdb.engine.group import Commit, Group, Register
from streamdb.engine.ids import new_id
from streamdb.engine.receipts import Receipts
from streamdb.engine.table import IndexPolicy, Table
from streamdb.model.changes import ViewType
from streamdb.model.errors import InUse, Refusal, TableNotFound
from streamdb.model.replication import Facts, Replication
from streamdb.model.tables import Stream, TableSpec
from streamdb.storage import keys
from streamdb.storage.records import Checkpoint


class _Labels(Struct):
    last_millis: int = 0


class Catalog:
    def __init__(self, group: Group, clock: Clock, index_policy: IndexPolicy) -> None:
        self.group = group
        self.clock = clock
        self.index_policy = index_policy
        self.on_change: list[Callable[[Table], None]] = []
        self.by_id: dict[bytes, Table] = {}
        """With the deleted tables whose streams, triggers or sinks live on."""
        self._by_name: dict[str, Table] = {}
        self._usable: dict[str, Table] = {}
        """Without the replicas that are still being filled."""
        self._by_stream: dict[tuple[str, str], Table] = {}
        self._changing: dict[str, Commit] = {}
        self.receipts = Receipts(group, clock)
        self._labels = Register(group.store, keys.STREAM_LABELS, _Labels())
        for stored in group.store.values_under(keys.CATALOG):
            spec = msgpack.decode(stored, type=TableSpec)
            self._show(Table(spec, group, clock, index_policy))

    # Looking up.

    async def table(self, name: str) -> Table:
        if self._changing:
            await self.settled((name,))
        try:
            return self._usable[name]
        except KeyError:
            raise TableNotFound(name) from None

    async def tables(self, names: Collection[str]) -> list[Table]:
        if self._changing:
            await self.settled(names)
        try:
            return [self._usable[name] for name in names]
        except KeyError as missing:
            raise TableNotFound(missing.args[0]) from None

    def existing(self, name: str) -> Table | None:
        """For a caller that has waited until it is `settled`."""
        return self._usable.get(name)

    async def any_table(self, name: str) -> Table:
        """Also one whose items cannot be read or written yet."""
        await self.settled((name,))
        if name not in self._by_name:
            raise TableNotFound(name)
        return self._by_name[name]

    async def settled(self, names: Collection[str]) -> None:
        """Return at a moment when none of these tables has a change staged."""
        while commit := next(filter(None, map(self._changing.get, names)), None):
            with suppress(Refusal):
                await commit.durable()

    async def still(self, table: Table) -> bool:
        """Look a table up again after a pause. Returns whether it still exists."""
        await self.settled((table.spec.name,))
        return not table.spec.deleted

    def live_tables(self) -> list[Table]:
        return [self._by_name[name] for name in self.table_names()]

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

    async def create(self, spec: TableSpec, view_type: ViewType | None) -> Table:
        await self.settled((spec.name,))
        if spec.name in self._by_name:
            raise InUse(f"Table already exists: {spec.name}")
        self.group.admit()
        table = Table(
            replace(spec, indexes=(), time_to_live=None, replication=None),
            self.group,
            self.clock,
            self.index_policy,
        )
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
        changes = {}
        for name, table in sorted(self._by_name.items()):
            if (stream := table.spec.enabled_stream) is not None:
                spec = self.with_stream(table, self.without_stream(table, table.spec), stream.view_type)
                triggers = tuple(
                    each if each.ends else replace(each, stream_label=spec.streams[-1].label)
                    for each in table.spec.triggers
                )
                if spec.replication is not None:  # The other regions may have what was lost.
                    departed = spec.replication.with_departure(new_id(), self.clock.now_micros())
                    spec = replace(spec, replication=departed)
                changes[name] = self.change(table, replace(spec, triggers=triggers))
        await asyncio.gather(*changes.values())  # One commit, so that an interrupted repair did none of it.
        return list(changes)

    async def delete(self, table: Table, last_facts: Replication | None = None) -> None:
        """The items go now, with most consumers. The log stays for triggers, sinks and streams."""
        heads = [partition.head.staged for partition in table.open_partitions]
        if any(head.position for head in heads):
            self.group.clear(table.keys.everything, sum(head.items_bytes for head in heads))
            if table.local_indexes is not None:
                table.local_indexes.drop()
        if table.versions is not None:
            table.versions.drop_all()
            self._stage_farewell(last_facts or table.versions.replication)
        spec = self.without_stream(table, table.spec)
        spec = replace(spec, indexes=(), local_indexes=(), time_to_live=None, groups=(), replication=None)
        sinks = tuple(each for each in spec.connectors if not each.is_source)
        await self.change(table, replace(spec, connectors=sinks, deleted=True))
        if table.spec.is_spent and not table.is_watched:
            with suppress(Refusal):  # The table is deleted. Trimming will do the rest.
                await self._forget(table)

    def _stage_farewell(self, replication: Replication) -> None:
        """Or a region that has been away would bring the table back."""
        if replication.home in replication.replicas:
            replication = replication.without_member(replication.home, self.clock.now_micros())
        self.group.gathering().values[keys.farewell_key(replication.id)] = msgpack.encode(
            replication.farewell
        )

    def farewell_of(self, global_id: bytes) -> Facts:
        stored, _ = self.group.staged(keys.farewell_key(global_id))
        return {} if stored is None else msgpack.decode(stored, type=Facts)

    async def erase(self, table: Table) -> None:
        """Remove a table, or what is left of a deleted one, with its streams and consumers at once."""
        if await self.still(table):
            await self.delete(table)
        await self.settled((table.spec.name,))
        if table.spec.consumers:
            await self.change(table, replace(table.spec, triggers=(), connectors=()))
        await self._forget(table)

    async def _forget(self, table: Table) -> None:
        await self.settled((table.spec.name,))
        if table.spec.id in self.by_id:
            for partition in table.partitions.values():
                partition.drop()
            await self.change(table, None)

    async def forget_history(self) -> None:
        """For a test server that has been emptied, and whose clock is about to go back."""
        commit = self.group.gathering()
        self._labels.edit(commit).last_millis = 0
        self.receipts.forget_all()
        await commit.durable()

    async def rebuild(self, table: Table, consumer: Consumer) -> None:
        """Begin a derived consumer again, from a snapshot. What it has stored here is thrown away."""
        if consumer.spec.kind == "replica":
            checkpoint = consumer.edit()
            checkpoint.cursors, checkpoint.tombstones_from = table.latest(snapshot=True), b""
            await self.group.gathering().durable()
            return
        spec, old_id = table.spec, consumer.spec.id
        indexes = tuple(
            replace(index, id=new_id()) if index.id == old_id else index for index in spec.indexes
        )
        if spec.time_to_live is not None and spec.time_to_live.id == old_id:
            spec = replace(spec, time_to_live=replace(spec.time_to_live, id=new_id()))
        await self.change(table, replace(spec, indexes=indexes))

    async def remove_consumer(self, table: Table, consumer_id: bytes) -> None:
        """A subscription group, a trigger or a connector."""
        groups = tuple(each for each in table.spec.groups if each.id != consumer_id)
        triggers = tuple(each for each in table.spec.triggers if each.id != consumer_id)
        connectors = tuple(each for each in table.spec.connectors if each.id != consumer_id)
        await self.change(table, replace(table.spec, groups=groups, triggers=triggers, connectors=connectors))

    def change(
        self, table: Table, spec: TableSpec | None, start: Checkpoint | None = None
    ) -> asyncio.Future[None]:
        """Replace a table's spec, or with None forget a deleted table.

        A consumer that the spec adds begins at `start`, or else with a snapshot. A rebuilt one stays paused
        or delayed.
        """
        assert table.spec.name not in self._changing
        spec = spec and sharing.with_facts_stated(spec, self.clock.now_micros())
        commit = self._changing[table.spec.name] = self.group.gathering()
        commit.values[keys.catalog_key(table.spec.id)] = None if spec is None else msgpack.encode(spec)
        if spec is not None:
            self._stage_checkpoints(commit, table, spec, start)
        commit.on_settled.append(partial(self._finish_change, table, spec))
        return commit.durable()

    def _stage_checkpoints(
        self, commit: Commit, table: Table, spec: TableSpec, start: Checkpoint | None
    ) -> None:
        added = {consumer.id: consumer.name for consumer in spec.consumers}
        for consumer in table.consumers.values():
            if added.pop(consumer.spec.id, None):
                continue
            checkpoint = consumer.edit()
            checkpoint.cursors = {}  # Its worker stages nothing from now on.
            commit.values[consumer.checkpoint.key] = None
            if checkpoint.entries_bytes:
                self.group.clear(keys.derived_range(consumer.spec), checkpoint.entries_bytes)
        for consumer_id, name in added.items():
            was_written = any(partition.head.staged.position for partition in table.open_partitions)
            earlier = table.consumers[name].checkpoint.staged if name in table.consumers else Checkpoint()
            cursors = table.latest(snapshot=was_written)
            checkpoint = start or Checkpoint(cursors, earlier.paused, delay_seconds=earlier.delay_seconds)
            commit.values[keys.checkpoint_key(consumer_id)] = msgpack.encode(checkpoint)

    def _finish_change(self, table: Table, spec: TableSpec | None, durable: bool) -> None:
        del self._changing[table.spec.name]
        if durable:
            self._hide(table)
            if spec is not None:
                table.install(spec)
                self._show(table)
                for callback in self.on_change:
                    callback(table)

    def _show(self, table: Table) -> None:
        spec = table.spec
        self.by_id[spec.id] = table
        if not spec.deleted:
            self._by_name[spec.name] = table
            if spec.replication is None or not spec.replication.is_seeding:
                self._usable[spec.name] = table
        for stream in spec.streams:
            self._by_stream[spec.name, stream.label] = table

    def _hide(self, table: Table) -> None:
        spec = table.spec
        if self.by_id.pop(spec.id, None) is not None and not spec.deleted:
            del self._by_name[spec.name]
            self._usable.pop(spec.name, None)
        for stream in spec.streams:
            del self._by_stream[spec.name, stream.label]


def _staged_positions(table: Table) -> dict[int, int]:
    return {partition.number: partition.head.staged.position for partition in table.open_partitions}

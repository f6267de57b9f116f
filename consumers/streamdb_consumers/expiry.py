"""TTL: an index of items by expiry time, kept up from the log, and a sweeper that sleeps until one is due.

The index may lag, so an entry only says where to look. The item itself is checked again as it is deleted.
"""

import asyncio
from decimal import Decimal

from msgspec import Struct, msgpack

from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer
from streamdb.engine.decisions import Decisions
from streamdb.engine.table import Table
from streamdb.engine.writes import Delete, Image
from streamdb.model import limits
from streamdb.model.errors import Refusal
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.model.values import decode_item, pick_attributes
from streamdb.storage import keys
from streamdb.storage.records import ItemRecord, item_json
from streamdb_consumers.followers import Follower
from streamdb_consumers.reader import Batch

_NEVER_MICROS = 2**63
_MAX_AGE_MICROS = limits.EXPIRY_MAX_AGE_SECONDS * MICROS_PER_SECOND
# A timer does not count the time that a laptop was suspended.
_MAX_SLEEP_SECONDS = 30
_RETRY_SECONDS = 0.2


class _Entry(Struct, array_like=True, gc=False):
    due_micros: int
    key_json: bytes


_decode_entry = msgpack.Decoder(_Entry).decode


def _entry_bytes(entry_key: bytes) -> int:
    """Roughly: its value holds the item's key once more. It only decides when space is worth reclaiming."""
    return 2 * len(entry_key)


def _due_micros(json: bytes, attribute: str) -> int | None:
    value = pick_attributes(json, (attribute,)).get(attribute) if json else None
    if value is None or "N" not in value:
        return None
    due_micros = int(Decimal(value["N"]) * MICROS_PER_SECOND)
    return due_micros if 0 < due_micros < _NEVER_MICROS else None


class _Expire(Delete):
    attribute: str
    now_micros: int

    cause = "expiry"

    def decide(self, old: ItemRecord | None) -> tuple[bool, Image | None]:
        due_micros = None if old is None else _due_micros(item_json(old), self.attribute)
        return due_micros is not None and 0 < self.now_micros - due_micros < _MAX_AGE_MICROS, None


class Expiry(Follower):
    def __init__(self, catalog: Catalog, table: Table, consumer: Consumer) -> None:
        super().__init__(catalog, table, consumer)
        assert table.spec.time_to_live is not None
        self._attribute = table.spec.time_to_live.attribute
        self._id = consumer.spec.id
        self._end = keys.derived_range(consumer.spec)[1]
        # No entry is before this key. Starting there skips the tombstones of those already swept.
        self._sweep_from = keys.expiry_key(self._id, 0)
        self._wake_up = asyncio.Event()

    def stage(self, batch: Batch) -> None:
        commit = self.consumer.group.admit()
        checkpoint, earliest = self.consumer.edit(), self._end
        for change in batch.changes:
            if change.cause == "expiry":
                continue  # The sweeper has removed the entry, or will find it stale.
            old, new = (_due_micros(json, self._attribute) for json in (change.old_json, change.new_json))
            if old == new:
                continue
            item_key = self.table.stored_key_of(change)
            if old is not None:
                commit.values[keys.expiry_key(self._id, old, item_key)] = None
            if new is not None:
                key = keys.expiry_key(self._id, new, item_key)
                commit.values[key] = msgpack.encode(_Entry(new, change.key_json))
                commit.size_bytes += _entry_bytes(key)
                checkpoint.entries_bytes += _entry_bytes(key)
                earliest = min(earliest, key)
        if earliest < self._end:
            commit.on_settled.append(lambda _: self._look_again_from(earliest))

    def _look_again_from(self, key: bytes) -> None:
        if key < self._sweep_from:
            self._sweep_from = key
            self._wake_up.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sweep_when_due())
            await super().run()

    async def _sweep_when_due(self) -> None:
        while True:
            self._wake_up.clear()
            seconds = await self._sweep(self.table.clock.now_micros())
            if seconds is None:
                await self._wake_up.wait()
            elif seconds > 0:
                await self._sleep(min(seconds, _MAX_SLEEP_SECONDS))

    async def _sleep(self, seconds: float) -> None:
        async def ring() -> None:
            await self.table.clock.sleep(seconds)
            self._wake_up.set()

        timer = asyncio.create_task(ring())
        try:
            await self._wake_up.wait()
        finally:
            timer.cancel()

    async def settle(self) -> None:
        """The sweeper's steps are safe to take from two tasks."""
        checkpoint, now_micros = self.consumer.checkpoint, self.table.clock.now_micros()
        while not checkpoint.staged.paused:
            try:
                if await self._sweep(now_micros) != 0:
                    if checkpoint.pending is not None:
                        await checkpoint.pending.durable()
                    return
            except Refusal:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _sweep(self, now_micros: int) -> float | None:
        """Expire a slice of what is due. Returns the seconds until more is, or None if nothing ever is."""
        await self.catalog.still(self.table)
        if self.consumer.removed:
            return None
        if self.consumer.checkpoint.staged.paused:
            with self.table.watched() as changed:
                await changed.wait()
            return 0
        start, due = self._sweep_from, self._due_entries(now_micros)
        if not due:
            return self._seconds_until_first_entry(now_micros)
        if paused_seconds := self.table.clock.distrusted_seconds():
            return paused_seconds

        distinct = {write.stored_key: (self.table, write) for write in due.values()}
        decisions = Decisions(list(distinct.values()))
        decisions.stage(self.table.clock.now_micros())
        commit, checkpoint = self.consumer.group.gathering(), self.consumer.edit()
        commit.values.update(dict.fromkeys(due))
        checkpoint.entries_bytes = max(1, checkpoint.entries_bytes - sum(map(_entry_bytes, due)))
        self._sweep_from = keys.just_after(max(due))
        commit.on_settled.append(lambda is_durable: None if is_durable else self._look_again_from(start))
        await decisions.durable(commit)
        return 0

    def _due_entries(self, now_micros: int) -> dict[bytes, _Expire]:
        """By the entry's key. The slice is bounded by the items' size, because each goes into the log."""
        group, end = self.consumer.group, keys.expiry_key(self._id, now_micros)
        due: dict[bytes, _Expire] = {}
        if self._sweep_from >= end:
            return due
        bytes_left = limits.SLICE_BYTES
        for stored in group.store.read(self._sweep_from, end, limits.SLICE_ROWS, limits.SLICE_BYTES)[0]:
            entry = _decode_entry(stored)
            key = decode_item(entry.key_json)
            write = _Expire(key, self.table.keys.key_in(key), None, self._attribute, now_micros)
            due[keys.expiry_key(self._id, entry.due_micros, write.stored_key)] = write
            if (bytes_left := bytes_left - len(group.staged(write.stored_key)[0] or b"")) <= 0:
                break
        return due

    def _seconds_until_first_entry(self, now_micros: int) -> float | None:
        stored, first_key = self.consumer.group.store.read(self._sweep_from, self._end, 1, 1)
        self._sweep_from = first_key or self._end
        if not stored:
            return None
        return (_decode_entry(stored[0]).due_micros + 1 - now_micros) / MICROS_PER_SECOND

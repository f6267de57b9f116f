"""The last writer wins: the versions and tombstones of a global table's items.

A version is a time and a region. A partition's clock never runs behind a version that it has stored, so a
write ranks above all that its region had seen. An expiry has the very version that it removes, and wins that
tie, so any later write beats it.

A tombstone must stay while an older write can still arrive, here or anywhere. Three times say when none can:

- A region *closes* a time by promising to write nothing at or before it. Its links announce that once they
  have delivered all before it.
- A region is *stable* up to the lowest closed time that it has heard, its own included. It has applied every
  write up to there.
- The *floor* is the lowest stable time of all regions. Tombstones below it go, and from then on a write from
  below it that meets no item is a late duplicate.

A departure voids what was heard: the survivors must first hand each other the departed region's writes.
"""

from msgspec import Struct, msgpack

from streamdb.engine.group import Commit, Group, Register
from streamdb.engine.pacing import Pacer
from streamdb.engine.writes import Delete, Image, Replicated, Write
from streamdb.model import limits
from streamdb.model.replication import Replication
from streamdb.model.values import decode_item, encode_item
from streamdb.storage import keys, records
from streamdb.storage.records import Conflict, ItemRecord, Stamp, Tombstone

_decode_tombstone = msgpack.Decoder(Tombstone).decode


class Times(Struct):
    closed_micros: int = 0
    floor_micros: int = 0
    epoch: bytes = b""
    heard: dict[str, tuple[int, int]] = {}
    """Each peer's closed and stable time in that epoch. Replaced, never changed in place."""


class Ruling(Struct, gc=False):
    stamp: Stamp
    had_tombstone: bool
    conflict: Conflict | None = None


class Versions:
    def __init__(
        self, table_id: bytes, table_keys: keys.KeySpace, group: Group, replication: Replication
    ) -> None:
        self._table_id, self._keys, self._group = table_id, table_keys, group
        self.replication = replication
        self.times = Register(group.store, keys.times_key(table_id), Times())
        self.tombstones = keys.tombstones_range(table_id)
        self.conflicts = keys.prefix_range(keys.conflict_key(table_id))
        self._swept_micros = 0

    # Writes.

    def decide(
        self, write: Write, old: ItemRecord | None, changed: bool, image: Image | None
    ) -> Ruling | None:
        """None if the write leaves no trace. One that changes nothing still moves the version on, unseen."""
        if not (changed or image is not None or type(write) in (Delete, Replicated)):
            return None
        tombstone = None if old is not None else self.tombstone_at(write.stored_key)
        current = (
            records.item_version(old) if old is not None else 0 if tombstone is None else tombstone.version
        )
        current_micros, current_origin = records.split_version(current)
        if not isinstance(write, Replicated):
            version = current if write.cause == "expiry" else 0
            return Ruling(Stamp(version, 0, current_micros, not changed), tombstone is not None)
        if not self._wins(write, current, is_deleted=old is None):
            return None
        ruling = Ruling(
            Stamp(write.version, write.author, current_micros, not changed), tombstone is not None
        )
        # Each conflict is noted once, by the region whose own write lost.
        if changed and current_origin == 0 and current_micros > write.replaced_micros:
            lost_json = b"" if old is None else records.item_json(old)
            won_micros, won_origin = records.split_version(write.version)
            winner, won_json = self.replication.origins[won_origin], image[0] if image else b""
            ruling.conflict = Conflict(
                encode_item(write.key),
                self.replication.home,
                current_micros,
                lost_json,
                winner,
                won_micros,
                won_json,
            )
        return ruling

    def _wins(self, write: Replicated, current: int, is_deleted: bool) -> bool:
        rank = self._rank(write.version, write.image is None)
        if is_deleted and rank[0] <= self.times.staged.floor_micros and not write.is_repair:
            return False
        current_rank = self._rank(current, is_deleted)
        return rank > current_rank or (write.is_repair and rank == current_rank)

    def _rank(self, version: int, is_deleted: bool) -> tuple[int, str, bool]:
        time_micros, origin = records.split_version(version)
        return time_micros, self.replication.origins[origin], is_deleted

    def tombstone_at(self, item_key: bytes) -> Tombstone | None:
        stored, _ = self._group.staged(keys.tombstone_key(item_key))
        return None if stored is None else _decode_tombstone(stored)

    async def durable_tombstone_at(self, item_key: bytes) -> Tombstone | None:
        stored = await self._group.get(keys.tombstone_key(item_key))
        return None if stored is None else _decode_tombstone(stored)

    def time_for(self, write: Write, now_micros: int) -> int:
        seen_micros = write.written_micros if isinstance(write, Replicated) else 0
        return max(now_micros, seen_micros, self.times.staged.closed_micros + 1)

    def stage(self, commit: Commit, write: Write, ruling: Ruling, is_delete: bool, time_micros: int) -> None:
        """`time_micros` is that of the write's change."""
        if is_delete:
            version = ruling.stamp.version or time_micros
            tombstone = Tombstone(version, time_micros, encode_item(write.key), ruling.stamp.author)
            commit.values[keys.tombstone_key(write.stored_key)] = msgpack.encode(tombstone)
        elif ruling.had_tombstone:
            commit.values[keys.tombstone_key(write.stored_key)] = None
        if ruling.conflict is not None:
            key = keys.conflict_key(self._table_id, time_micros, write.stored_key)
            commit.values[key] = msgpack.encode(ruling.conflict)

    # Times.

    def close(self, time_micros: int) -> Commit:
        commit = self._group.gathering()
        times = self.times.edit(commit)
        times.closed_micros = max(times.closed_micros, time_micros)
        return commit

    def hear(self, peer: str, closed_micros: int, stable_micros: int) -> None:
        """Of this epoch."""
        heard = self._heard(self.times.staged)
        earlier = heard.get(peer, (0, 0))
        if (newest := (max(earlier[0], closed_micros), max(earlier[1], stable_micros))) != earlier:
            times = self.times.edit(self._group.gathering())
            times.epoch, times.heard = self.replication.epoch, heard | {peer: newest}

    def heard_from(self, peer: str) -> tuple[int, int]:
        return self._heard(self.times.durable).get(peer, (0, 0))

    def _heard(self, times: Times) -> dict[str, tuple[int, int]]:
        return times.heard if times.epoch == self.replication.epoch else {}

    @property
    def stable_micros(self) -> int:
        return min(
            [self.times.durable.closed_micros, *(self.heard_from(peer)[0] for peer in self.replication.peers)]
        )

    # Upkeep.

    async def sweep(self, conflicts_before_micros: int) -> None:
        """Drop the tombstones that no region needs, and old conflicts."""
        kept_from = keys.conflict_key(self._table_id, max(0, conflicts_before_micros))
        found, oldest_key = self._group.store.read(self.conflicts[0], kept_from, 1, 1)
        if oldest_key is not None:
            self._group.clear((oldest_key, kept_from), len(found[0]), follows=self.conflicts[0])
        peers = self.replication.peers
        floor_micros = (
            min(self.stable_micros, *(self.heard_from(peer)[1] for peer in peers)) if peers else None
        )
        if floor_micros is not None and floor_micros <= self._swept_micros:
            return
        replication, start, pacer = self.replication, self.tombstones[0], Pacer()
        while self.replication is replication:
            found, last_key = self._group.store.read(
                start, self.tombstones[1], limits.SLICE_ROWS, limits.SLICE_BYTES
            )
            if found:
                await self._drop(list(map(_decode_tombstone, found)), floor_micros)
            if last_key is None:
                self._swept_micros = floor_micros or 0
                return
            start = keys.just_after(last_key)
            await pacer.pause_if_due()

    async def _drop(self, tombstones: list[Tombstone], floor_micros: int | None) -> None:
        """With no floor there is no peer, and all go."""
        commit = self._group.gathering()
        times = self.times.edit(commit)
        times.floor_micros = max(times.floor_micros, floor_micros or 0)
        for tombstone in tombstones:
            item_key = self._keys.key_in(decode_item(tombstone.key_json))
            is_spent = floor_micros is None or tombstone.stored_micros <= floor_micros
            if is_spent and self.tombstone_at(item_key) == tombstone:
                commit.values[keys.tombstone_key(item_key)] = None
        await commit.durable()

    def drop_all(self) -> None:
        self._group.clear(self.tombstones, 0)
        self._group.clear(self.conflicts, 0)
        self._group.gathering().values[self.times.key] = None

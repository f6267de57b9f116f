"""A partition: a range of a table's items, and the ordered log of their changes."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable

from msgspec import msgpack

from streamdb.engine.group import Commit, Group, Register
from streamdb.engine.writes import Image, Write
from streamdb.model.errors import Damaged
from streamdb.model.tables import PartitionSpec
from streamdb.model.values import encode_item
from streamdb.storage import keys, records
from streamdb.storage.records import Change, Head, ItemRecord, Stamp


class Partition:
    def __init__(
        self, group: Group, table_id: bytes, spec: PartitionSpec, on_change: Callable[[], None]
    ) -> None:
        self.group = group
        self.spec = spec
        self.number = spec.number
        self.head = Register(group.store, keys.head_key(table_id, spec.number), Head(), on_change)
        self.lag_checked_until = 0
        """Up to this position, no index can be too far behind."""
        self.read_count = 0
        self.sampled_reads: deque[bytes] = deque(maxlen=128)
        self._log_prefix = keys.log_prefix(table_id, spec.number)

    def note_read(self, stored_key: bytes) -> None:
        self.read_count += 1
        if self.read_count % 31 == 0:  # A prime, so that a cycle of keys is not always sampled at one.
            self.sampled_reads.append(stored_key)

    def applied_position(self) -> int:
        """The position that the store's items reflect right now, which need not be durable yet."""
        stored = self.group.store.get(self.head.key)
        return 0 if stored is None else msgpack.decode(stored, type=Head).position

    def stage(
        self,
        commit: Commit,
        write: Write,
        old: ItemRecord | None,
        image: Image | None,
        now_micros: int,
        transaction_mark: bytes = b"",
        stamp: Stamp | None = None,
    ) -> ItemRecord | None:
        """Stage an item together with its change. Every write of an item ends here."""
        head = self.head.edit(commit)
        head.position += 1
        head.time_micros = time_micros = now_micros if now_micros > head.time_micros else head.time_micros + 1
        new = None
        if image is not None:
            json, size_bytes = image
            new = records.pack_item(size_bytes, (stamp and stamp.version) or time_micros, json)
            head.item_count += 1
            head.items_bytes += size_bytes
        if old is not None:
            head.item_count -= 1
            head.items_bytes -= records.item_size(old)
        change = records.pack_change(
            time_micros,
            head.log_bytes,
            write.cause,
            encode_item(write.key),
            old,
            new,
            transaction_mark,
            stamp,
        )
        head.log_bytes += len(change)
        commit.size_bytes += len(change)
        commit.values[write.stored_key] = new
        commit.changes.append((self._log_prefix + keys.pack_position(head.position), change))
        return new

    def read_changes(self, after: int, through: int, max_count: int, max_bytes: int) -> list[Change]:
        """Changes in order, at least one if there is any. The positions must be durable and not deleted."""
        count = min(through - after, max_count)
        if count <= 0:
            return []
        start, end = self._change_key(after + 1), self._change_key(after + count + 1)
        found, last_key = self.group.store.read(start, end, count, max_bytes)
        if last_key is None or keys.position_of(last_key) != after + len(found):
            raise Damaged(f"The log of partition {self.number} has a gap after position {after}")
        return list(map(records.unpack_change, found))

    def change_at(self, position: int) -> Change:
        return self.read_changes(position - 1, position, max_count=1, max_bytes=1)[0]

    def last_position_before(self, time_micros: int, after: int, through: int) -> int:
        """The last change in a stretch of the log that is older than a time, or `after` if none is."""
        if through <= after or self.head.durable.time_micros < time_micros:
            return max(after, through)
        if self.change_at(after + 1).time_micros >= time_micros:
            return after
        positions = range(after + 1, through + 1)
        return after + bisect_left(positions, time_micros, key=lambda at: self.change_at(at).time_micros)

    def offset_after(self, position: int) -> int:
        """The length of the log up to a durable position that is not deleted."""
        durable = self.head.durable
        return (
            durable.log_bytes if position == durable.position else self.change_at(position + 1).offset_bytes
        )

    def delete_changes(self, through: int) -> None:
        """Stage the removal of the start of the log, up to a durable position."""
        deleted_bytes = self.offset_after(through)
        head = self.head.edit(self.group.gathering())
        key_range = self._change_key(head.deleted_position + 1), self._change_key(through + 1)
        self.group.clear(key_range, deleted_bytes - head.deleted_bytes, follows=self._log_prefix)
        head.deleted_position, head.deleted_bytes = through, deleted_bytes

    def drop(self) -> None:
        """Stage the removal of what is left of a partition that nothing needs."""
        head = self.head.durable
        if head.deleted_position < head.position:
            self.delete_changes(head.position)
        self.group.gathering().values[self.head.key] = None

    def _change_key(self, position: int) -> bytes:
        return self._log_prefix + keys.pack_position(position)

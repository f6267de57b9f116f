"""Reading a table: snapshot, then tail, and parents before children. Every consumer reads through this.

A snapshot is woven into the tail, a chunk of keys at a time. A chunk is read at some position of the log. It
is held back while the tail runs up to that position, showing only changes to keys of earlier chunks. So each
item appears once, as it was at that position, and then with exactly the changes after it. An old row never
follows a newer change, a long snapshot holds no log back, and it resumes from a position and a key.
"""

from msgspec import Struct

from streamdb.engine.consumers import Cursors
from streamdb.engine.partition import Partition
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Trimmed
from streamdb.model.values import encode_item, pick_attributes
from streamdb.storage import keys, records
from streamdb.storage.records import Change, Cursor


class Batch(Struct, frozen=True):
    """Some of one partition's changes, or of its rows as if they had just been inserted. It may be empty."""

    table: Table
    partition: int
    changes: list[Change]
    positions: list[int]
    is_snapshot: bool
    successors: Cursors
    """What takes the place of the partition's cursor: a later one, or those of its children."""
    scan_from: bytes | None = None

    def advance(self, cursors: Cursors) -> Cursors:
        return {n: cursor for n, cursor in cursors.items() if n != self.partition} | self.successors

    def cursor_after(self, index: int) -> Cursor:
        """For a reader that stops in the middle of the batch."""
        if self.is_snapshot:
            return Cursor(
                self.positions[index], keys.just_after(self.table.stored_key_of(self.changes[index]))
            )
        return Cursor(self.positions[index], self.scan_from)


class _Chunk(Struct, frozen=True):
    partition: int
    start: bytes
    position: int
    rows: list[records.ItemRecord]
    next_start: bytes | None


class Reader:
    """The caller keeps the cursors, so it decides what has been handled."""

    def __init__(self, table: Table, may_repeat: bool = False, shows_hidden: bool = False) -> None:
        """`may_repeat` says that rows beyond a cursor may have been delivered before, and not checkpointed.

        If one of them is deleted now, no later chunk will correct it, so such removals are shown too.
        """
        self._table = table
        self.may_repeat = may_repeat
        self._shows_hidden = shows_hidden
        self._last_partition = -1
        self._chunk: _Chunk | None = None

    def read(
        self, cursors: Cursors, max_count: int = limits.SLICE_ROWS, before_micros: int | None = None
    ) -> Batch | None:
        """The next batch, or None if there is nothing new. Partitions take turns, one snapshot at a time.

        Once the snapshot is over, `before_micros` holds newer changes back.
        """
        scanning = min((n for n, cursor in cursors.items() if cursor.scan_from is not None), default=None)
        if self._chunk is not None and self._chunk.partition != scanning:
            self._chunk = None
        for number in sorted(cursors, key=lambda n: (n <= self._last_partition, n)):
            cursor, count = cursors[number], max_count
            if before_micros is not None and scanning is None:
                count = min(count, self._count_before(number, cursor, before_micros))
            if batch := self._read_partition(number, cursor, count, number == scanning):
                self._last_partition = number
                return batch
        return None

    def _count_before(self, number: int, cursor: Cursor, time_micros: int) -> int:
        partition = self._table.partitions[number]
        through = partition.last_position_before(
            time_micros, cursor.position, partition.head.durable.position
        )
        return through - cursor.position

    def _read_partition(self, number: int, cursor: Cursor, max_count: int, scan: bool) -> Batch | None:
        partition = self._table.partitions.get(number)
        if partition is None or partition.spec.closed_at == cursor.position:
            return self._finish(number, cursor)
        if cursor.position < partition.head.staged.deleted_position:
            raise _gap()
        through = partition.head.durable.position if max_count else cursor.position
        if scan and cursor.scan_from is not None and partition.spec.closed_at is None:
            chunk = self._chunk
            if chunk is None or chunk.start != cursor.scan_from or chunk.position < cursor.position:
                chunk = self._chunk = self._read_chunk(partition, cursor.scan_from, max_count)
            if chunk.position == cursor.position <= through:
                self._chunk = None
                return self._snapshot_batch(number, chunk)
            through = min(through, chunk.position)
        return self._tail_batch(partition, cursor, through, max_count) if cursor.position < through else None

    def _read_chunk(self, partition: Partition, start: bytes, max_count: int) -> _Chunk:
        """Its position may not be durable yet, but the tail gets there only once it is."""
        end = self._table.range_of(partition.spec)[1]
        rows, last_key = partition.group.store.read(start, end, max_count, limits.SLICE_BYTES)
        return _Chunk(
            partition.number,
            start,
            partition.applied_position(),
            rows,
            last_key and keys.just_after(last_key),
        )

    def _snapshot_batch(self, number: int, chunk: _Chunk) -> Batch:
        changes = []
        for row in chunk.rows:
            json, size_bytes = records.item_json(row), records.item_size(row)
            key_json = encode_item(pick_attributes(json, self._table.keys.names))
            time_micros, origin = records.split_version(version := records.item_version(row))
            change = Change(time_micros, 0, "user", 0, size_bytes, key_json, b"", json)
            if origin:
                change.cause, change.stamp = "replica", records.Stamp(version, origin, 0, is_hidden=False)
            changes.append(change)
        after = Cursor(chunk.position, chunk.next_start)
        return Batch(self._table, number, changes, [chunk.position] * len(changes), True, {number: after})

    def _tail_batch(self, partition: Partition, cursor: Cursor, through: int, max_count: int) -> Batch:
        changes = partition.read_changes(cursor.position, through, max_count, limits.SLICE_BYTES)
        after = Cursor(cursor.position + len(changes), cursor.scan_from)
        positions = list(range(cursor.position + 1, after.position + 1))
        if cursor.scan_from is not None or self._table.versions is not None:
            shown = [index for index, change in enumerate(changes) if self._shows(change, cursor.scan_from)]
            changes, positions = [changes[i] for i in shown], [positions[i] for i in shown]
        number = partition.number
        return Batch(self._table, number, changes, positions, False, {number: after}, cursor.scan_from)

    def _shows(self, change: Change, scan_from: bytes | None) -> bool:
        if change.is_hidden and not self._shows_hidden:
            return False
        if scan_from is None or (self.may_repeat and not change.new_json):
            return True
        return self._table.stored_key_of(change) < scan_from

    def _finish(self, number: int, cursor: Cursor) -> Batch:
        children = [part for part in self._table.spec.partitions if part.parent == number]
        if len(children) != 2 or children[0].opened_at != cursor.position:
            raise _gap()
        successors = {}
        for child in children:
            start, end = self._table.range_of(child)
            unscanned = cursor.scan_from is not None and cursor.scan_from < end
            scan_from = max(start, cursor.scan_from or b"") if unscanned else None
            successors[child.number] = Cursor(cursor.position, scan_from)
        return Batch(self._table, number, [], [], False, successors)


def _gap() -> Trimmed:
    return Trimmed("Changes after this position have been trimmed from the log. Start again from a snapshot.")

"""One partition's records on their way to a function: read ahead, filtered, and dealt into lanes."""

from itertools import chain
from operator import attrgetter

from msgspec import json

from streamdb.api import Service
from streamdb.api.stream_records import RecordWriter, row_number
from streamdb.engine.consumers import Cursors
from streamdb.engine.table import Table
from streamdb.expressions.patterns import Matcher
from streamdb.model import limits
from streamdb.model.changes import SNAPSHOT_NUMBER_FORMAT
from streamdb.model.tables import Shard
from streamdb.model.triggers import TriggerSettings, TriggerSpec
from streamdb.model.values import decode_item
from streamdb.storage import keys
from streamdb.storage.records import Cursor
from streamdb_consumers.reader import Batch, Reader
from streamdb_consumers.triggers.lanes import Lane, Record
from streamdb_consumers.triggers.windows import Window

# How far other lanes may run ahead of a stuck one.
_LEAD_BATCHES = 4
_LEAST_LEAD = 1000


class Feed:
    def __init__(
        self, service: Service, table: Table, spec: TriggerSpec, number: int, cursor: Cursor, may_repeat: bool
    ) -> None:
        self.number = number
        self.lanes = [Lane()]
        self.window: Window | None = None
        self.successors: Cursors | None = None
        """What takes its place, once all of it has been read."""
        self._table, self._clock, self._stream_label = table, service.clock, spec.stream_label
        self.was_cut_short = False
        self._cursor = Cursor(cursor.position, cursor.scan_from)
        self._finished_earlier = cursor.lane_positions
        self._reader = Reader(table, may_repeat)
        self._read_count = 0
        self._written_position: int | None = None
        self._dealt_for: tuple[int, tuple[str, ...]] = 1, ()
        self.source_arn = service.stream_arn(table.spec.name, spec.stream_label)
        stream = service.region, table.spec.id, number, spec.view_type, self.source_arn
        self._change_writer = RecordWriter(*stream)
        self._row_writer = RecordWriter(*stream, SNAPSHOT_NUMBER_FORMAT)

    @property
    def size_bytes(self) -> int:
        return sum([lane.size_bytes for lane in self.lanes])

    @property
    def is_settled(self) -> bool:
        """Whether all that was read has been dealt with."""
        return self.window is None and not any(lane.records or lane.is_busy for lane in self.lanes)

    @property
    def is_quiet(self) -> bool:
        return not self.has_unread and self.successors is None and self.is_settled

    @property
    def has_unread(self) -> bool:
        if self.successors is not None:
            return False
        partition = self._table.partitions.get(self.number)
        return (
            partition is None
            or partition.head.durable.position > self._cursor.position
            or partition.spec.closed_at is not None
            or self._cursor.scan_from is not None
        )

    @property
    def awaits_commit(self) -> bool:
        """Whether a change that already has its time is still to be read."""
        partition = self._table.partitions.get(self.number)
        return partition is not None and partition.head.staged.position > self._cursor.position

    def has_room(self, settings: TriggerSettings) -> bool:
        """One batch is read ahead, while the one before it is with the function."""
        oldest = self._oldest()
        lead = 0 if oldest is None else self._read_count - oldest.ordinal
        return lead < max(_LEAST_LEAD, _LEAD_BATCHES * settings.lanes * settings.batch_size) and any(
            len(lane.records) < 2 * settings.batch_size and lane.size_bytes < 2 * limits.PAYLOAD_BYTES
            for lane in self.lanes
        )

    def checkpoint(self) -> Cursor:
        """Before the oldest record that is not finished."""
        oldest = self._oldest()
        cursor = self._cursor if oldest is None else Cursor(oldest.resume_position, oldest.resume_scan_from)
        if len(self.lanes) == 1 or cursor.scan_from is not None:
            return cursor
        positions = [
            lane.records[0].resume_position if lane.records else self._cursor.position for lane in self.lanes
        ]
        if len(self._finished_earlier) == len(positions):
            positions = list(map(max, positions, self._finished_earlier))
        return Cursor(cursor.position, None, tuple(positions)) if max(positions) > cursor.position else cursor

    def _oldest(self) -> Record | None:
        firsts = [lane.records[0] for lane in self.lanes if lane.records]
        return min(firsts, key=attrgetter("ordinal")) if firsts else None

    def shard_at(self, position: int) -> Shard:
        """A trigger can be further behind than its stream goes back. It then names no shard."""
        streams = (stream for stream in self._table.spec.streams if stream.label == self._stream_label)
        for shard in chain.from_iterable(stream.shards for stream in streams):
            if shard.partition == self.number and (shard.closed_at is None or position <= shard.closed_at):
                return shard
        return Shard("", self.number, 0, 0)

    def end_at(self, ends: dict[int, int]) -> int | None:
        """Heed the end of a disabled stream, which also ends a snapshot. Returns the changes left."""
        self.was_cut_short |= self._cursor.scan_from is not None
        self._cursor = Cursor(self._cursor.position)
        end = ends.get(self.number, 0 if self.number > max(ends) else None)
        if end is not None and self._cursor.position >= end:
            self.successors = {}
        return None if end is None else end - self._cursor.position

    def slices_due(self) -> int:
        """What was written since the last call, and a slice more, so that a busy event loop adds no lag."""
        partition, before = self._table.partitions.get(self.number), self._written_position
        self._written_position = now = 0 if partition is None else partition.head.durable.position
        return 1 if before is None else 1 + (now - before) // limits.SLICE_ROWS

    def read(self, max_count: int, matches: Matcher | None, local_only: bool) -> bool:
        """Returns whether there was anything to read."""
        batch = self._reader.read({self.number: self._cursor}, max_count)
        if batch is None:
            return False
        if self.number not in batch.successors:
            self.successors = batch.successors
            return True
        records = self._rows_of(batch) if batch.is_snapshot else self._changes_of(batch)
        if local_only:
            records = [each for each, change in zip(records, batch.changes, strict=True) if not change.author]
        if self._cursor.position < max(finished := self._finished_earlier, default=0):
            records = [
                each for each in records if each.position > finished[self._hash_of(each) % len(finished)]
            ]
        records = _passing(records, matches)
        for record in records:
            record.ordinal = self._read_count
            self._read_count += 1
        self._deal(records)
        self._cursor = batch.successors[self.number]
        return True

    def _changes_of(self, batch: Batch) -> list[Record]:
        json_of, now, scan_from = self._change_writer.json_of, self._clock.steady_seconds(), batch.scan_from
        return [
            Record(json_of(at, change), change.key_json, change.time_micros, now, at, at - 1, scan_from)
            for at, change in zip(batch.positions, batch.changes, strict=True)
        ]

    def _rows_of(self, batch: Batch) -> list[Record]:
        """A row's age, and its window, count from now."""
        json_of, key_of = self._row_writer.json_of, self._table.stored_key_of
        times = self._clock.now_micros(), self._clock.steady_seconds()
        return [
            Record(json_of(unique, row, unique), row.key_json, *times, at, at, key_of(row))
            for at, row, unique in zip(
                batch.positions, batch.changes, map(row_number, batch.changes), strict=True
            )
        ]

    def is_dealt_for(self, settings: TriggerSettings) -> bool:
        """An open window keeps its one lane until it is closed."""
        has_one_lane_yet = self.window is not None and settings.lanes > 1
        return has_one_lane_yet or self._dealt_for == (settings.lanes, settings.filters)

    def deal_again(self, settings: TriggerSettings, matches: Matcher | None) -> None:
        """Only while no lane is busy."""
        records = sorted(chain.from_iterable(lane.records for lane in self.lanes), key=attrgetter("ordinal"))
        self.lanes = [Lane() for _ in range(settings.lanes)]
        self._dealt_for = settings.lanes, settings.filters
        self._deal(_passing(records, matches))

    def _deal(self, records: list[Record]) -> None:
        if len(self.lanes) == 1:
            self.lanes[0].add(records)
        else:
            for record in records:
                self.lanes[self._hash_of(record) % len(self.lanes)].add((record,))

    def _hash_of(self, record: Record) -> int:
        return keys.hash_of(self._table.keys.key_in(decode_item(record.key_json)))


def _passing(records: list[Record], matches: Matcher | None) -> list[Record]:
    return records if matches is None else [each for each in records if matches(json.decode(each.json))]

"""A table at run time: reads and writes of its items, routed to the partition that owns each key."""

import asyncio
from bisect import bisect_right
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass

from streamdb.engine.clock import Clock
from streamdb.engine.consumers import Consumer, Cursors, unread
from streamdb.engine.decisions import Decisions, Outcome
from streamdb.engine.group import Commit, Group
from streamdb.engine.indexes import GlobalIndex, Index
from streamdb.engine.local_indexes import LocalIndexes
from streamdb.engine.partition import Partition
from streamdb.engine.versions import Versions
from streamdb.engine.writes import Delete, Guard, Image, Put, Write
from streamdb.model.changes import Cause
from streamdb.model.errors import Invalid, Refusal, Throttled
from streamdb.model.tables import HASH_SPACE, MICROS_PER_SECOND, PartitionSpec, TableSpec
from streamdb.model.values import Item, decode_item
from streamdb.storage import keys
from streamdb.storage.records import Change, Cursor, ItemRecord


@dataclass(frozen=True)
class IndexPolicy:
    max_lag_changes: int
    """In one partition. Past it, writes there are throttled."""
    delay_seconds: float


class Table:
    """Get one from the catalog, and stage writes before yielding: it may be split or deleted at any pause."""

    def __init__(self, spec: TableSpec, group: Group, clock: Clock, index_policy: IndexPolicy) -> None:
        self.group = group
        self.clock = clock
        self.index_policy = index_policy
        self.keys = keys.KeySpace.of_table(spec.id, spec.schema)
        self.partitions: dict[int, Partition] = {}
        """With the closed ones whose logs are still needed."""
        self.consumers: dict[str, Consumer] = {}
        self.local_indexes = LocalIndexes(spec, self.keys, group) if spec.local_indexes else None
        self.versions: Versions | None = None
        self.fences: set[Refusal] = set()
        """They refuse clients' writes while a replica hands its last ones over."""
        self._watchers: set[asyncio.Event] = set()
        self.install(spec)

    def install(self, spec: TableSpec) -> None:
        """Take on a spec that has become durable."""
        self.spec = spec
        self.partitions = {part.number: self._partition_for(part) for part in spec.partitions}
        still_open = (each for each in self.partitions.values() if each.spec.closed_at is None)
        self.open_partitions = sorted(still_open, key=lambda partition: partition.spec.first_hash)
        self._boundaries = [self.range_of(partition.spec)[0] for partition in self.open_partitions[1:]]

        earlier = {consumer.spec.id: consumer for consumer in self.consumers.values()}
        current = {c.id: earlier.get(c.id) or Consumer(c, self.group, self.notify) for c in spec.consumers}
        for consumer_id in earlier.keys() - current.keys():
            earlier[consumer_id].removed = True
        for each in spec.consumers:
            current[each.id].spec = each  # A trigger is named for its function, which can change.
        self.consumers = {consumer.spec.name: consumer for consumer in current.values()}
        self.indexes = {each.name: GlobalIndex(each, spec.schema, current[each.id]) for each in spec.indexes}
        self.all_indexes: dict[str, Index] = {
            **self.indexes,
            **(self.local_indexes.by_name if self.local_indexes else {}),
        }
        self.is_global = bool(spec.replication and spec.replication.peers)
        self.is_plain = not (self.is_global or self.local_indexes)
        """Whether a write is only an item and its change."""
        if not self.is_global:
            self.fences.clear()
        if spec.replication is not None:
            self.versions = self.versions or Versions(spec.id, self.keys, self.group, spec.replication)
            self.versions.replication = spec.replication
        self.notify()

    def _partition_for(self, spec: PartitionSpec) -> Partition:
        partition = self.partitions.get(spec.number) or Partition(self.group, self.spec.id, spec, self.notify)
        partition.spec = spec
        return partition

    def index(self, name: str) -> Index:
        if name not in self.all_indexes:
            raise Invalid(f"The table does not have the specified index: {name}")
        return self.all_indexes[name]

    def range_of(self, partition: PartitionSpec) -> keys.Range:
        return self.keys.hash_range(partition.first_hash, partition.last_hash + 1)

    def stored_key_of(self, change: Change) -> bytes:
        return self.keys.key_in(decode_item(change.key_json))

    def partition_of(self, stored_key: bytes) -> Partition:
        return self.open_partitions[bisect_right(self._boundaries, stored_key)]

    # Following its progress.

    @contextmanager
    def watched(self) -> Iterator[asyncio.Event]:
        """An event that is set after each commit that touches the table's logs, checkpoints or spec."""
        changed = asyncio.Event()
        self._watchers.add(changed)
        try:
            yield changed
        finally:
            self._watchers.discard(changed)

    @property
    def is_watched(self) -> bool:
        return bool(self._watchers)

    def notify(self) -> None:
        for changed in self._watchers:
            changed.set()

    def latest(self, snapshot: bool = False) -> Cursors:
        """Cursors after the last durable change, and with `snapshot` before the first item."""
        return {
            partition.number: Cursor(
                partition.head.durable.position, self.range_of(partition.spec)[0] if snapshot else None
            )
            for partition in self.open_partitions
        }

    def positions(self) -> dict[int, int]:
        return {number: partition.head.durable.position for number, partition in self.partitions.items()}

    def lag(self, cursors: Cursors) -> tuple[int, float]:
        """How many changes a reader has yet to see, and the age in seconds of the oldest."""
        behind = [
            (each, at) for each, at in unread(cursors, self.partitions) if at < each.head.durable.position
        ]
        now_micros = self.clock.now_micros()
        oldest_micros = min((each.change_at(at + 1).time_micros for each, at in behind), default=now_micros)
        count = sum(each.head.durable.position - at for each, at in behind)
        return count, max(0, now_micros - oldest_micros) / MICROS_PER_SECOND

    def share_scanned(self, cursors: Cursors) -> float:
        """Of the hashes, by a reader's snapshot."""
        left = 0
        for number, cursor in cursors.items():
            if cursor.scan_from is not None:
                left += self.partitions[number].spec.last_hash + 1 - keys.hash_of(cursor.scan_from)
        return 1 - left / HASH_SPACE

    def has_handled(self, consumer: Consumer, positions: dict[int, int]) -> bool:
        """Whether a consumer is past its snapshot and these positions."""
        left = unread(consumer.checkpoint.durable.cursors, self.partitions)
        return not consumer.in_snapshot and all(at >= positions.get(each.number, 0) for each, at in left)

    async def caught_up(self, consumer: Consumer) -> None:
        """Wait until a consumer has handled all that is durable now, or is paused or removed."""
        positions = self.positions()
        with self.watched() as changed:
            while not (
                consumer.removed
                or consumer.checkpoint.durable.paused
                or self.has_handled(consumer, positions)
            ):
                changed.clear()
                await changed.wait()

    # Items.

    def get(self, stored_key: bytes) -> Awaitable[ItemRecord | None]:
        partition = self.partition_of(stored_key)
        partition.note_read(stored_key)
        return partition.group.get(stored_key)

    def put_of(self, item: Item, image: Image, guard: Guard | None = None) -> Put:
        key = self.spec.schema.key_of(item)
        for index in self.all_indexes.values():
            index.check_keys(item, is_update=False)
        return Put(key, self.keys.key_in(key), guard, image)

    def delete_of(self, key: Item, guard: Guard | None = None) -> Delete:
        return Delete(key, self.keys.encode(key), guard)

    def check_updated_keys(self, attributes: Item) -> None:
        for index in self.all_indexes.values():
            index.check_keys(attributes, is_update=True)

    def admit(self, partition: Partition, cause: Cause) -> Commit:
        """The commit to stage a change in, or a refusal."""
        if self.fences and cause == "user":
            raise copy(next(iter(self.fences)))
        position = partition.head.staged.position
        # Only clients are held back for an index. One stuck consumer must not stop another.
        if position >= partition.lag_checked_until and cause == "user":
            slowest = position
            for name, index in self.indexes.items():
                left = unread(index.consumer.checkpoint.staged.cursors, self.partitions)
                slowest = min([slowest, *(at for each, at in left if each.spec.overlaps(partition.spec))])
                if position - slowest >= self.index_policy.max_lag_changes:
                    raise Throttled(
                        f"The index {name} is {position - slowest} changes behind its table. Try again."
                    )
            partition.lag_checked_until = slowest + self.index_policy.max_lag_changes
        return partition.group.admit()

    async def write(self, write: Write) -> Outcome:
        if not self.is_plain:
            return (await Decisions([(self, write)]).all_or_nothing(self.clock.now_micros()))[0]
        # The same without its lists, for the commonest request of all.
        partition = self.partition_of(write.stored_key)
        old, depends_on = partition.group.staged(write.stored_key)
        try:
            changed, image = write.decide(old)
        except Refusal:
            if depends_on is not None:
                await depends_on.durable()
            raise
        new = old
        if changed:
            depends_on = self.admit(partition, write.cause)
            new = partition.stage(depends_on, write, old, image, self.clock.now_micros())
        if depends_on is not None:
            await depends_on.durable()
        return old, new


def get_all(wanted: Sequence[tuple[Table, bytes]]) -> Awaitable[list[ItemRecord | None]]:
    """Items by their stored keys, as they all were at one moment."""
    for table, stored_key in wanted:
        table.partition_of(stored_key).note_read(stored_key)
    return wanted[0][0].group.get_all([stored_key for _, stored_key in wanted])

"""Splitting partitions: on request, for size, and for sustained heat.

A split moves no data. It closes a partition's log and opens two, in the one commit that changes the catalog.
It falls between two hashes, so it never divides a partition key.
"""

import logging
import random
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from msgspec import msgpack
from msgspec.structs import replace

from streamdb.engine import streams
from streamdb.engine.catalog import Catalog
from streamdb.engine.pacing import Pacer
from streamdb.engine.partition import Partition
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Damaged, LimitExceeded, Refusal
from streamdb.model.tables import PartitionSpec
from streamdb.storage import keys
from streamdb.storage.records import Head, item_size

logger = logging.getLogger(__name__)

_MAX_INTERVAL_SECONDS = 5
_READS_PER_WRITE = 3
"""A DynamoDB partition serves 3,000 reads a second, or 1,000 writes."""
_SAMPLES = 64


@dataclass(frozen=True)
class SplitPolicy:
    size_bytes: int
    heat_writes_per_second: int
    heat_period_seconds: float


@dataclass
class _Traffic:
    """A partition's counters when it was last looked at."""

    seconds: float
    position: int
    read_count: int
    hot_seconds: float = 0


class Splitter:
    def __init__(self, catalog: Catalog, policy: SplitPolicy) -> None:
        self._catalog = catalog
        self._policy = policy
        self._traffic: WeakKeyDictionary[Partition, _Traffic] = WeakKeyDictionary()

    async def run(self) -> None:
        while True:
            await self.split_where_due()
            await self._catalog.clock.sleep(min(_MAX_INTERVAL_SECONDS, self._policy.heat_period_seconds / 4))

    async def split_where_due(self) -> None:
        pacer = Pacer()
        for table in self._catalog.live_tables():
            for partition in table.open_partitions:
                try:
                    if len(table.open_partitions) < limits.OPEN_PARTITIONS:
                        await self._split_if_due(table, partition)
                except (Refusal, Damaged) as error:
                    logger.warning("A split of table %s is put off: %s", table.spec.name, error)
            await pacer.pause_if_due()

    async def _split_if_due(self, table: Table, partition: Partition) -> None:
        hot_hashes = self._hot_hashes(table, partition)
        boundary = _best_boundary(table, partition, hot_hashes) if hot_hashes else None
        if boundary is None and partition.head.durable.items_bytes > self._policy.size_bytes:
            boundary = await _boundary_by_size(table, partition)
        if boundary is not None:
            await _split(self._catalog, table, partition, boundary)

    def _hot_hashes(self, table: Table, partition: Partition) -> list[int]:
        """A sample of the latest traffic's hashes, if the partition has been hot for the whole period."""
        head = partition.head.durable
        now = _Traffic(self._catalog.clock.steady_seconds(), head.position, partition.read_count)
        before, self._traffic[partition] = self._traffic.get(partition, now), now
        writes, reads = (
            now.position - before.position,
            (now.read_count - before.read_count) / _READS_PER_WRITE,
        )
        elapsed_seconds = now.seconds - before.seconds
        if writes + reads <= self._policy.heat_writes_per_second * elapsed_seconds:
            return []
        now.hot_seconds = before.hot_seconds + elapsed_seconds
        if now.hot_seconds < self._policy.heat_period_seconds:
            return []
        recent = range(max(before.position, head.deleted_position) + 1, head.position + 1)
        write_samples = round(_SAMPLES * writes / (writes + reads)) if recent else 0
        changes = map(partition.change_at, random.choices(recent, k=write_samples))
        sampled = list(map(table.stored_key_of, changes))
        if partition.sampled_reads:
            sampled += random.choices(partition.sampled_reads, k=_SAMPLES - write_samples)
        return list(map(keys.hash_of, sampled))


async def split_all(catalog: Catalog, table: Table) -> None:
    """Split each partition at the middle of its items, or of its hashes if it has too few."""
    if 2 * len(table.open_partitions) > limits.OPEN_PARTITIONS:
        raise LimitExceeded(f"A table can have at most {limits.OPEN_PARTITIONS} partitions")
    for partition in table.open_partitions:
        first, last = partition.spec.first_hash, partition.spec.last_hash
        if first < last:
            boundary = await _boundary_by_size(table, partition) or (first + last + 1) // 2
            await _split(catalog, table, partition, boundary)


def _best_boundary(table: Table, partition: Partition, hashes: list[int]) -> int | None:
    """The first hash of the upper half. It lies beside the median, so that a dominant key is isolated."""
    median = sorted(hashes)[len(hashes) // 2]
    lowest, highest = min(hashes), max(hashes)
    if (stored := _stored_hashes(table, partition)) is not None:
        lowest, highest = min(lowest, stored[0]), max(highest, stored[1])
    return min(
        (boundary for boundary in (median, median + 1) if lowest < boundary <= highest),
        key=lambda boundary: abs(len(hashes) - 2 * sum(each < boundary for each in hashes)),
        default=None,
    )


def _stored_hashes(table: Table, partition: Partition) -> tuple[int, int] | None:
    """The lowest and the highest."""
    start, end = table.range_of(partition.spec)
    first, last = (partition.group.store.read(start, end, 1, 1, reverse)[1] for reverse in (False, True))
    return None if first is None or last is None else (keys.hash_of(first), keys.hash_of(last))


async def _boundary_by_size(table: Table, partition: Partition) -> int | None:
    stored = _stored_hashes(table, partition)
    if stored is None or stored[0] == stored[1]:
        return None
    half_bytes = max(1, partition.head.durable.items_bytes // 2)
    _, _, middle_key = await _measure(partition, table.range_of(partition.spec), half_bytes)
    return _best_boundary(table, partition, [stored[1] if middle_key is None else keys.hash_of(middle_key)])


async def _measure(
    partition: Partition, key_range: keys.Range, max_bytes: float = float("inf")
) -> tuple[int, int, bytes | None]:
    """Count a range's items and their size. If they reach `max_bytes`, stop there and give that key too."""
    start, end = key_range
    count, size_bytes, pacer = 0, 0, Pacer()
    while True:
        slice_bytes = int(min(max_bytes - size_bytes, limits.SLICE_BYTES))
        rows, last_key = partition.group.store.read(start, end, limits.SLICE_ROWS, slice_bytes)
        count, size_bytes = count + len(rows), size_bytes + sum(map(item_size, rows))
        if last_key is None or size_bytes >= max_bytes:
            return count, size_bytes, last_key
        start = keys.just_after(last_key)
        await pacer.pause_if_due()


async def _split(catalog: Catalog, table: Table, parent: Partition, boundary: int) -> None:
    lower_range = table.keys.hash_range(parent.spec.first_hash, boundary)
    lower_count, lower_bytes, _ = await _measure(parent, lower_range)
    if not await catalog.still(table) or parent.spec.closed_at is not None:
        return
    spec, commit = table.spec, parent.group.gathering()
    head, number = parent.head.staged, spec.partitions[-1].number + 1
    children = (
        PartitionSpec(number, parent.spec.first_hash, boundary - 1, parent.number, head.position),
        PartitionSpec(number + 1, boundary, parent.spec.last_hash, parent.number, head.position),
    )
    # Writes went on during the count. The halves may be a little off, but their sum is exact.
    totals = ((lower_count, lower_bytes), (head.item_count - lower_count, head.items_bytes - lower_bytes))
    for child, (item_count, items_bytes) in zip(children, totals, strict=True):
        child_head = Head(
            position=head.position,
            time_micros=head.time_micros,
            item_count=item_count,
            items_bytes=items_bytes,
            trimmed_position=head.position,
            trimmed_micros=head.time_micros,
            deleted_position=head.position,
        )
        commit.values[keys.head_key(spec.id, child.number)] = msgpack.encode(child_head)
    now_micros = catalog.clock.now_micros()
    closed = replace(parent.spec, closed_at=head.position, closed_micros=now_micros)
    partitions = tuple(closed if part.number == parent.number else part for part in spec.partitions)
    spec = streams.succeed(spec, parent.number, head.position, (number, number + 1), now_micros)
    await catalog.change(table, replace(spec, partitions=(*partitions, *children)))

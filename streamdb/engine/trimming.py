"""The log's upkeep: shards roll over, and old changes leave the streams and then the store.

The steps are separate commits. Only changes that are durably trimmed, and that no consumer still needs, are
deleted. So a reader that has checked its position never finds a hole.
"""

import asyncio
import logging
from dataclasses import dataclass

from msgspec.structs import replace

from streamdb.engine import streams
from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer, unread
from streamdb.engine.pacing import Pacer
from streamdb.engine.partition import Partition
from streamdb.engine.reclaiming import Reclaimer
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Damaged, Refusal
from streamdb.model.tables import MICROS_PER_SECOND, Shard, TableSpec

logger = logging.getLogger(__name__)

_MAX_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class LogPolicy:
    retention_seconds: float
    shard_lifetime_seconds: float
    consumer_budget_bytes: int
    """How much log is kept for one consumer, beyond what is kept anyway."""


class Trimmer:
    def __init__(self, catalog: Catalog, reclaimer: Reclaimer, policy: LogPolicy) -> None:
        self._catalog = catalog
        self._reclaimer = reclaimer
        self._policy = policy
        self._trimming = asyncio.Lock()

    async def run(self) -> None:
        shortest_seconds = min(self._policy.retention_seconds, self._policy.shard_lifetime_seconds)
        while True:
            try:
                await self.trim()
            except Refusal as refusal:
                logger.warning("Trimming is put off: %s", refusal)
            await self._catalog.clock.sleep(min(_MAX_INTERVAL_SECONDS, shortest_seconds / 4))

    async def trim(self) -> None:
        async with self._trimming:
            await self._trim()

    async def _trim(self) -> None:
        now_micros, pacer = self._catalog.clock.now_micros(), Pacer()
        if self._catalog.clock.distrusted_seconds():
            return
        for table in list(self._catalog.by_id.values()):
            try:
                if table.spec.id in self._catalog.by_id:
                    await self._trim_table(table, now_micros)
            except Damaged as damage:
                logger.error("Cannot trim the log of table %s: %s", table.spec.name, damage)
            await pacer.pause_if_due()
        await self._reclaimer.reclaim()

    async def _trim_table(self, table: Table, now_micros: int) -> None:
        horizon_micros = now_micros - round(self._policy.retention_seconds * MICROS_PER_SECOND)
        for partition in table.partitions.values():
            await self._advance_trim_point(table, partition, now_micros, horizon_micros)
        for consumer in table.consumers.values():
            await self._enforce_budget(table, consumer)
        for partition in table.partitions.values():
            await self._delete_unneeded_changes(table, partition)
        if table.versions is not None and not table.spec.deleted:
            await table.versions.sweep(conflicts_before_micros=horizon_micros)

        await self._catalog.settled((table.spec.name,))
        if table.spec.id not in self._catalog.by_id:
            return
        spec = _without_expired(table, self._rolled_over(table, now_micros), horizon_micros)
        forgotten = spec.is_spent
        if forgotten or spec != table.spec:
            kept = () if forgotten else {part.number for part in spec.partitions}
            for partition in table.partitions.values():
                if partition.number not in kept:
                    partition.drop()
            await self._catalog.change(table, None if forgotten else spec)

    async def _advance_trim_point(
        self, table: Table, partition: Partition, now_micros: int, horizon_micros: int
    ) -> None:
        head = partition.head.durable
        if head.trimmed_position == head.position:
            return
        trimmed = partition.last_position_before(horizon_micros, head.trimmed_position, head.position)
        if not table.spec.groups:
            shown = (shard.opened_at for shard in _shards(table.spec) if shard.partition == partition.number)
            recent_micros = now_micros - limits.UNSTREAMED_LOG_SECONDS * MICROS_PER_SECOND
            trimmed = partition.last_position_before(
                recent_micros, trimmed, min(shown, default=head.position)
            )
        if trimmed > head.trimmed_position:
            trimmed_micros = partition.change_at(trimmed).time_micros
            commit = partition.group.gathering()
            staged = partition.head.edit(commit)
            staged.trimmed_position, staged.trimmed_micros = trimmed, trimmed_micros
            await commit.durable()

    async def _enforce_budget(self, table: Table, consumer: Consumer) -> None:
        await self._catalog.settled((table.spec.name,))
        held_bytes = sum(
            partition.offset_after(partition.head.durable.trimmed_position) - partition.offset_after(position)
            for partition, position in unread(consumer.checkpoint.staged.cursors, table.partitions)
            if position < partition.head.durable.trimmed_position
        )
        if held_bytes <= self._policy.consumer_budget_bytes:
            return
        problem = (
            f"The consumer {consumer.spec.name} of table {table.spec.name} fell so far behind that it held "
            f"{held_bytes:,} bytes of log, more than --consumer-log-budget."
        )
        if consumer.spec.is_derived:
            logger.error("%s It begins again from a snapshot.", problem)
            await self._catalog.rebuild(table, consumer)
        else:
            checkpoint = consumer.edit()
            checkpoint.cursors = {}
            checkpoint.failure = f"{problem} It has lost changes: rewind it, or delete it."
            logger.error("%s", checkpoint.failure)
            await consumer.group.gathering().durable()

    async def _delete_unneeded_changes(self, table: Table, partition: Partition) -> None:
        head = partition.head.durable
        if head.deleted_position < head.trimmed_position:
            needed = (position for each, position in _needed(table) if each is partition)
            if (through := min([head.trimmed_position, *needed])) > head.deleted_position:
                partition.delete_changes(through)
                await partition.group.gathering().durable()

    def _rolled_over(self, table: Table, now_micros: int) -> TableSpec:
        spec = table.spec
        oldest_micros = now_micros - self._policy.shard_lifetime_seconds * MICROS_PER_SECOND
        for shard in _shards(table.spec):
            if shard.closed_at is None and shard.opened_micros <= oldest_micros:
                position = table.partitions[shard.partition].head.staged.position
                spec = streams.succeed(spec, shard.partition, position, (shard.partition,), now_micros)
        return spec


def _without_expired(table: Table, spec: TableSpec, horizon_micros: int) -> TableSpec:
    """Without the streams, shards and closed partitions that have nothing left to show."""

    def is_spent(shard: Shard) -> bool:
        if shard.closed_at is None or shard.closed_micros is None or shard.closed_micros >= horizon_micros:
            return False
        return shard.closed_at <= table.partitions[shard.partition].head.durable.trimmed_position

    kept_streams = tuple(
        replace(stream, shards=tuple(shard for shard in stream.shards if not is_spent(shard)))
        for stream in spec.streams
        if stream.disabled_micros is None or stream.disabled_micros >= horizon_micros
    )
    spec = replace(spec, streams=kept_streams)
    if len(table.partitions) == len(table.open_partitions):
        return spec
    in_use = {shard.partition for shard in _shards(spec)} | {each.number for each, _ in _needed(table)}
    for number, partition in table.partitions.items():
        is_emptied = partition.head.durable.deleted_position == partition.spec.closed_at
        # A subscriber may come back with a cursor in it, and then needs to find its children.
        if (
            not is_emptied
            or partition.spec.closed_micros >= horizon_micros
            or partition.spec.parent in in_use
        ):
            in_use.add(number)
    return replace(spec, partitions=tuple(part for part in spec.partitions if part.number in in_use))


def _shards(spec: TableSpec) -> list[Shard]:
    return [shard for stream in spec.streams for shard in stream.shards]


def _needed(table: Table) -> list[tuple[Partition, int]]:
    """A staged checkpoint may yet be void, and a durable one may be about to be rewound."""
    return [
        stretch
        for consumer in table.consumers.values()
        for checkpoint in (consumer.checkpoint.durable, consumer.checkpoint.staged)
        for stretch in unread(checkpoint.cursors, table.partitions)
    ]

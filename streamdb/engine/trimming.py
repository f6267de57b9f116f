"""Trimming: changes leave the streams after the retention time, then the store, and last the disk.

The steps are separate commits. Only changes that are durably trimmed are deleted, so a reader that has
checked the trim point never finds a hole.
"""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import msgpack
from msgspec.structs import replace

from streamdb.engine.catalog import Catalog
from streamdb.engine.partition import Partition
from streamdb.engine.table import Table
from streamdb.model.errors import Damaged, Refusal
from streamdb.model.limits import MB
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.storage import keys
from streamdb.storage.records import Garbage

logger = logging.getLogger(__name__)

_MAX_INTERVAL_SECONDS = 60
_SLICE_SECONDS = 0.001
# Reclaiming rewrites whole files, so it waits until it frees a fair share of the store, or until the deleted
# ranges are many enough to slow reads down.
_RECLAIM_MIN_BYTES = 1 * MB
_RECLAIM_STORE_SHARE = 1 / 20
_RECLAIM_RANGES = 256


class Trimmer:
    def __init__(self, catalog: Catalog, retention_seconds: float) -> None:
        self._catalog = catalog
        self._group = catalog.group
        self._retention_seconds = retention_seconds
        self._reclaiming = ThreadPoolExecutor(max_workers=1, thread_name_prefix="reclaim")

    def close(self) -> None:
        """Cut short a compaction that `run` has left behind. The store can only be closed after this."""
        self._group.store.interrupt_background_work()
        self._reclaiming.shutdown()

    async def run(self) -> None:
        while True:
            try:
                await self.trim()
            except Refusal as refusal:
                logger.warning("Trimming is put off: %s", refusal)
            await self._catalog.clock.sleep(min(_MAX_INTERVAL_SECONDS, self._retention_seconds / 4))

    async def trim(self) -> None:
        horizon_micros = self._catalog.clock.now_micros() - int(self._retention_seconds * MICROS_PER_SECOND)
        slice_start = time.monotonic()
        for table in list(self._catalog.by_id.values()):
            try:
                await self._trim_table(table, horizon_micros)
            except Damaged as damage:
                logger.error("Cannot trim the log of table %s: %s", table.spec.name, damage)
            if time.monotonic() - slice_start > _SLICE_SECONDS:
                await asyncio.sleep(0)
                slice_start = time.monotonic()
        await self._reclaim()

    async def _trim_table(self, table: Table, horizon_micros: int) -> None:
        await self._catalog.settled((table.spec.name,))
        spec = table.spec
        kept = tuple(
            stream
            for stream in spec.streams
            if stream.disabled_micros is None or stream.disabled_micros >= horizon_micros
        )
        if spec.deleted and not kept:
            for partition in table.partitions.values():
                partition.drop()
            return await self._catalog.change(table, None)
        if kept != spec.streams:
            await self._catalog.change(table, replace(spec, streams=kept))
        for partition in table.partitions.values():
            await self._trim_partition(table, partition, horizon_micros)
        return None

    async def _trim_partition(self, table: Table, partition: Partition, horizon_micros: int) -> None:
        head = partition.head.durable
        shown = (
            shard.opened_at
            for stream in table.spec.streams
            for shard in stream.shards
            if shard.partition == partition.number
        )
        unshown = max(head.trimmed_position, min(shown, default=head.position))
        trimmed = partition.last_position_before(horizon_micros, unshown, head.position)
        if trimmed > head.trimmed_position:
            commit = partition.group.gathering()
            partition.head.edit(commit).trimmed_position = trimmed
            await commit.durable()
        if trimmed > head.deleted_position:
            partition.delete_changes(trimmed)
            await partition.group.gathering().durable()

    async def _reclaim(self) -> None:
        store = self._group.store
        garbage = [msgpack.decode(marker, type=Garbage) for marker in store.values_under(keys.GARBAGE)]
        worthwhile_bytes = max(_RECLAIM_MIN_BYTES, store.files_bytes * _RECLAIM_STORE_SHARE)
        if sum(each.size_bytes for each in garbage) < worthwhile_bytes and len(garbage) < _RECLAIM_RANGES:
            return
        in_thread = partial(asyncio.get_running_loop().run_in_executor, self._reclaiming)
        await in_thread(store.flush)
        for each in garbage:
            if each.size_bytes >= worthwhile_bytes / len(garbage):
                await in_thread(store.compact, each.start, each.end)
        commit = self._group.gathering()
        for each in garbage:
            commit.values[keys.GARBAGE + each.start] = None
        await commit.durable()

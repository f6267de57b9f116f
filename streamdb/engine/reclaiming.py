"""Giving the disk space of cleared ranges back."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import msgpack

from streamdb.engine.group import Group
from streamdb.model.limits import MB
from streamdb.storage import keys
from streamdb.storage.records import Garbage

# Reclaiming rewrites whole files, so it waits until it frees a fair share of the store, or until the deleted
# ranges are many enough to slow reads down.
_RECLAIM_MIN_BYTES = 1 * MB
_RECLAIM_STORE_SHARE = 1 / 20
_RECLAIM_RANGES = 256


class Reclaimer:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._reclaiming = ThreadPoolExecutor(max_workers=1, thread_name_prefix="reclaim")

    def close(self) -> None:
        """Cut short a compaction that is still running. The store can only be closed after this."""
        self._group.store.interrupt_background_work()
        self._reclaiming.shutdown()

    async def reclaim(self) -> None:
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

"""A table at run time: reads and writes of its items, routed to the partition that owns each key."""

import asyncio
from bisect import bisect_right
from collections.abc import Awaitable, Sequence

from streamdb.engine.clock import Clock
from streamdb.engine.group import Commit, Group
from streamdb.engine.partition import Partition
from streamdb.engine.writes import Delete, Guard, Image, Put, Write
from streamdb.model.errors import Refusal
from streamdb.model.tables import TableSpec
from streamdb.model.values import Item
from streamdb.storage import keys
from streamdb.storage.records import ItemRecord

Outcome = tuple[ItemRecord | None, ItemRecord | None]
"""An item before and after a write."""


class Table:
    """Get one from the catalog, and stage writes before yielding: the table may be deleted at any pause."""

    def __init__(self, spec: TableSpec, group: Group, clock: Clock) -> None:
        self.spec = spec
        self.clock = clock
        self.item_keys = keys.ItemKeys(spec.id, spec.schema)
        self.partitions = {part.number: Partition(group, spec.id, part.number) for part in spec.partitions}
        self._by_hash = list(self.partitions.values())
        self._boundaries = [self.item_keys.hash_range(part.hash_start, 0)[0] for part in spec.partitions[1:]]

    def partition_of(self, stored_key: bytes) -> Partition:
        return self._by_hash[bisect_right(self._boundaries, stored_key)]

    def get(self, stored_key: bytes) -> Awaitable[ItemRecord | None]:
        return self.partition_of(stored_key).group.get(stored_key)

    def put_of(self, item: Item, image: Image, guard: Guard | None = None) -> Put:
        key = self.spec.schema.key_of(item)
        return Put(key, self.item_keys.encode(key), guard, image)

    def delete_of(self, key: Item, guard: Guard | None = None) -> Delete:
        return Delete(key, self.item_keys.encode(key), guard)

    async def write(self, write: Write) -> Outcome:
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
            depends_on = partition.group.admit()
            new = partition.stage(depends_on, write, old, image, self.clock.now_micros())
        if depends_on is not None:
            await depends_on.durable()
        return old, new


async def write_all(writes: Sequence[tuple[Table, Write]], now_micros: int) -> list[Outcome]:
    """Write distinct items. All are decided before any is staged, so a refusal changes nothing."""
    commits: dict[Group, Commit] = {}
    depends_on: set[Commit | None] = set()
    try:
        decisions = []
        for table, write in writes:
            partition = table.partition_of(write.stored_key)
            old, read_from = partition.group.staged(write.stored_key)
            depends_on.add(read_from)
            changed, image = write.decide(old)
            if changed and partition.group not in commits:
                commits[partition.group] = partition.group.admit()
            decisions.append((partition, write, old, changed, image))
        depends_on.update(commits.values())
        return [
            (
                old,
                partition.stage(commits[partition.group], write, old, image, now_micros) if changed else old,
            )
            for partition, write, old, changed, image in decisions
        ]
    finally:
        await asyncio.gather(*(commit.durable() for commit in depends_on if commit is not None))

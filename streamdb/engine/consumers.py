"""Consumers as the engine knows them: a catalog entry and a checkpoint. Their workers live above it."""

from collections.abc import Awaitable, Callable, Iterator, Mapping

from streamdb.engine.group import Group, Register
from streamdb.engine.partition import Partition
from streamdb.model.tables import ConsumerSpec
from streamdb.storage import keys
from streamdb.storage.records import Checkpoint, Cursor

Cursors = dict[int, Cursor]
"""By partition number."""


class Consumer:
    def __init__(self, spec: ConsumerSpec, group: Group, on_change: Callable[[], None]) -> None:
        self.spec = spec
        self.group = group
        self.checkpoint = Register(group.store, keys.checkpoint_key(spec.id), Checkpoint(), on_change)
        self.removed = False
        self.error: str | None = None
        """Why its worker is waiting to try again."""
        self.outside_lag = 0
        """The messages that a source has yet to read."""

    @property
    def in_snapshot(self) -> bool:
        return in_snapshot(self.checkpoint.durable.cursors)

    @property
    def has_ended(self) -> bool:
        return not self.checkpoint.durable.cursors and self.spec.kind != "source"

    def edit(self) -> Checkpoint:
        return self.checkpoint.edit(self.group.gathering())

    def set_paused(self, paused: bool) -> Awaitable[None]:
        self.edit().paused = paused
        return self.group.gathering().durable()


def in_snapshot(cursors: Cursors) -> bool:
    return any(cursor.scan_from is not None for cursor in cursors.values())


def unread(cursors: Cursors, partitions: Mapping[int, Partition]) -> Iterator[tuple[Partition, int]]:
    """Each partition that a reader has yet to finish, with the position after which it will read there."""
    reached = set(cursors)
    for number, partition in partitions.items():  # Parents come before their children.
        if number in cursors:
            yield partition, cursors[number].position
        elif partition.spec.parent in reached:
            reached.add(number)
            yield partition, partition.spec.opened_at

"""Subscription groups. Members share a table's partitions by leases, and the checkpoint follows their acks.

A partition changes hands only when its holder has acknowledged all that it was sent from there, has left, or
has let its lease run out. So two members never work on one key at once. Leases live in memory: after a
restart, members join again and go on from the checkpoint.
"""

import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass
from itertools import cycle

from msgspec.structs import replace

from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer, Cursors
from streamdb.engine.ids import new_id
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Invalid, LeaseLost, LimitExceeded, NotFound, Trimmed
from streamdb.model.tables import ConsumerSpec
from streamdb.storage.records import Checkpoint
from streamdb_consumers.reader import Batch, Reader
from streamdb_consumers.starts import cursors_for
from streamdb_consumers.subscriptions.events import EventWriter, change_event, control_event

_LEASE_LOST = "This member's lease has ended, or its group was rewound. Subscribe again."


class Groups:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._groups: dict[Consumer, SubscriptionGroup] = {}
        catalog.on_change.append(self._forget_removed)

    async def find(self, table: Table, name: str, start: str) -> "SubscriptionGroup":
        """`start` applies only if this creates the group."""
        is_new = name not in table.consumers
        if is_new:
            if len(table.spec.groups) >= limits.SUBSCRIPTION_GROUPS:
                raise LimitExceeded(f"A table can have at most {limits.SUBSCRIPTION_GROUPS} groups")
            groups = (*table.spec.groups, ConsumerSpec(new_id(), name, "group"))
            checkpoint = Checkpoint(cursors_for(table, start))
            await self._catalog.change(table, replace(table.spec, groups=groups), checkpoint)
        consumer = table.consumers[name]
        if consumer not in self._groups:
            self._groups[consumer] = SubscriptionGroup(table, consumer, may_repeat=not is_new)
        return self._groups[consumer]

    def member(self, consumer: Consumer, member_id: str) -> "Member":
        if (group := self._groups.get(consumer)) is not None:
            group.share_out()
            if member_id in group.members:
                return group.members[member_id]
        raise LeaseLost(_LEASE_LOST)

    def _forget_removed(self, _table: Table) -> None:
        self._groups = {consumer: group for consumer, group in self._groups.items() if not consumer.removed}


class SubscriptionGroup:
    def __init__(self, table: Table, consumer: Consumer, may_repeat: bool) -> None:
        self.table = table
        self.consumer = consumer
        self.may_repeat = may_repeat
        """Whether rows of a snapshot may have been delivered beyond the checkpoint."""
        self.members: dict[str, Member] = {}
        self.assigned: dict[int, Member] = {}
        """Who should hold each partition."""
        self._shared_cursors: Cursors | None = None
        self._shared_until = 0.0

    def join(self, writer: EventWriter, prefetch: int, lease_seconds: float) -> "Member":
        self.check_usable()
        self.share_out()
        if len(self.members) >= limits.GROUP_MEMBERS:
            raise LimitExceeded(f"A group can have at most {limits.GROUP_MEMBERS} members")
        member = Member(self, writer, prefetch, lease_seconds)
        self.members[member.id] = member
        self.share_again()
        return member

    def check_usable(self) -> None:
        if self.consumer.removed:
            raise NotFound(f"The group {self.consumer.spec.name}, or its table, was deleted")
        if (failure := self.consumer.checkpoint.durable.failure) is not None:
            raise Trimmed(failure)

    def share_out(self) -> None:
        """End the leases that have run out, and move each partition that is free to where it belongs."""
        checkpoint, now = self.consumer.checkpoint.staged, time.monotonic()
        if checkpoint.cursors is self._shared_cursors and now < self._shared_until:
            return  # Every member calls this after every commit.
        for member in list(self.members.values()):
            if member.lease_end < now or member.rewinds != checkpoint.rewinds:
                self.remove(member)
        connected = [member for member in self.members.values() if member.connected]
        self.assigned = dict(zip(sorted(checkpoint.cursors), cycle(connected), strict=False))
        held: set[int] = set()
        for member in self.members.values():
            for number in list(member.cursors):
                if self.assigned.get(number) is not member and not member.unacknowledged[number]:
                    del member.cursors[number]
            held.update(member.cursors, +member.unacknowledged)
        for number, member in self.assigned.items():
            if number not in held:
                member.cursors[number] = checkpoint.cursors[number]
                self.table.notify()
        self._shared_cursors = checkpoint.cursors
        self._shared_until = min((member.lease_end for member in self.members.values()), default=now)

    def share_again(self) -> None:
        self._shared_cursors = None
        self.table.notify()

    def remove(self, member: "Member") -> None:
        if self.members.pop(member.id, None) is not None:
            self.may_repeat |= any(member.unacknowledged.values())
            self.share_again()


@dataclass
class _Sent:
    batch: Batch
    indexes: list[int]
    """Of the batch's changes that became events."""
    last_id: int
    size_bytes: int


class Member:
    def __init__(
        self, group: SubscriptionGroup, writer: EventWriter, prefetch: int, lease_seconds: float
    ) -> None:
        self.id = secrets.token_hex(12)
        self.connected = True
        self.lease_end = time.monotonic() + lease_seconds
        self.rewinds = group.consumer.checkpoint.staged.rewinds
        self.cursors: Cursors = {}
        """Where it reads next in each partition that it holds."""
        self.unacknowledged: Counter[int] = Counter()
        """Batches, by partition."""
        self._group = group
        self._writer = writer
        self._prefetch = prefetch
        self._lease_seconds = lease_seconds
        self._reader = Reader(group.table)
        self._sent: deque[_Sent] = deque()
        self._sent_id = self._acknowledged_id = self._unacknowledged_bytes = 0

    def control_event(self, name: str) -> bytes:
        table_id, partitions = self._group.table.spec.id.hex(), sorted(self.cursors)
        return control_event(name, {"table_id": table_id, "member": self.id, "partitions": partitions})

    def next_events(self) -> bytes | None:
        """None if there is nothing to send for now."""
        group = self._group
        group.check_usable()
        group.share_out()
        if self.id not in group.members:
            raise LeaseLost(_LEASE_LOST)
        room = self._prefetch - (self._sent_id - self._acknowledged_id)
        is_full = room <= 0 or self._unacknowledged_bytes > limits.UNACKNOWLEDGED_BYTES
        if is_full or group.consumer.checkpoint.staged.paused:
            return None
        self._reader.may_repeat = group.may_repeat
        staying = {n: cursor for n, cursor in self.cursors.items() if group.assigned.get(n) is self}
        if (batch := self._reader.read(staying, min(room, limits.SLICE_ROWS))) is None:
            return None
        if batch.partition in batch.successors:
            self.cursors[batch.partition] = batch.successors[batch.partition]
        else:
            del self.cursors[batch.partition]  # Its children are shared out once this is acknowledged.

        indexes, events = [], []
        for index, data in self._writer.data_of(batch):
            self._sent_id += 1
            indexes.append(index)
            events.append(change_event(b"%d" % self._sent_id, data))
        self._remember(batch, indexes)
        self._checkpoint()
        return b"".join(events)

    def _remember(self, batch: Batch, indexes: list[int]) -> None:
        """A run of batches that the filter emptied takes no more room than one."""
        last = self._sent[-1] if self._sent else None
        if not indexes and last and not last.indexes and last.batch.partition == batch.partition:
            last.batch = replace(batch, changes=[])
            return
        size_bytes = (
            sum(len(change.old_json) + len(change.new_json) for change in batch.changes) if indexes else 0
        )
        self._sent.append(
            _Sent(batch if indexes else replace(batch, changes=[]), indexes, self._sent_id, size_bytes)
        )
        self.unacknowledged[batch.partition] += 1
        self._unacknowledged_bytes += size_bytes

    def acknowledge(self, event_id: int, leave: bool) -> None:
        if event_id > self._sent_id:
            raise Invalid(f"The event {event_id} has not been sent: the last was {self._sent_id}")
        self.lease_end = time.monotonic() + self._lease_seconds
        if event_id > self._acknowledged_id:
            self._acknowledged_id = event_id
            self._checkpoint()
            if self._sent and (left := self._sent[0].last_id - event_id) < len(self._sent[0].indexes):
                batch = self._sent[0].batch
                cursor = batch.cursor_after(self._sent[0].indexes[-left - 1])
                self._advance(replace(batch, successors={batch.partition: cursor}))
            self._group.share_again()
        if leave:
            self._group.remove(self)

    def _checkpoint(self) -> None:
        while self._sent and self._sent[0].last_id <= self._acknowledged_id:
            sent = self._sent.popleft()
            self.unacknowledged[sent.batch.partition] -= 1
            self._unacknowledged_bytes -= sent.size_bytes
            self._advance(sent.batch)

    def _advance(self, batch: Batch) -> None:
        consumer = self._group.consumer
        if batch.partition in consumer.checkpoint.staged.cursors:  # Unless the group is failed or deleted.
            checkpoint = consumer.edit()
            checkpoint.cursors = batch.advance(checkpoint.cursors)

    def close(self) -> None:
        """A member that may still be working on what it was sent keeps its lease until that runs out."""
        self.connected = False
        self._group.share_again()
        if not self._sent:
            self._group.remove(self)

"""Answering other regions."""

import asyncio
from collections import deque
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec
from msgspec import msgpack

from streamdb.engine import sharing
from streamdb.engine.pacing import Pacer
from streamdb.engine.table import Table
from streamdb.model.errors import Invalid, Malformed, NotFound, TableNotFound, Unavailable
from streamdb.model.replication import Replication
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb_consumers.replication import conflicts, messages, verifying
from streamdb_consumers.replication.messages import AboutTable, Delivery, Gossip, News
from streamdb_consumers.replication.replicas import Replicas
from streamdb_consumers.replication.rows import stage_rows

_TURN_SECONDS = 10
_REMEMBERED_TURNS = 64
_decode = msgpack.Decoder(messages.AnyMessage).decode


class _Turns:
    """Deliveries travel side by side. Taking them in order keeps every change in this region's stream."""

    def __init__(self) -> None:
        self._taken: deque[int] = deque(maxlen=_REMEMBERED_TURNS)
        self._moved = asyncio.Event()

    async def wait_for(self, delivery_id: int) -> None:
        try:
            async with asyncio.timeout(_TURN_SECONDS):
                while delivery_id not in self._taken:
                    await self._moved.wait()
        except TimeoutError:
            raise Unavailable("The delivery before this one never arrived") from None

    def note(self, delivery_id: int) -> None:
        self._taken.append(delivery_id)
        self._moved.set()
        self._moved.clear()


class Inbox:
    def __init__(self, replicas: Replicas, max_skew_seconds: float) -> None:
        self._replicas, self._catalog, self._peers = replicas, replicas.catalog, replicas.peers
        self._max_skew_seconds = max_skew_seconds
        self._turns: WeakKeyDictionary[Table, dict[str, _Turns]] = WeakKeyDictionary()

    async def answer(self, body: bytes) -> bytes:
        try:
            message = _decode(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Malformed(f"This is not a message of replication: {error}") from None
        if message.receiver != self._peers.home:
            raise Invalid(f"This is the region {self._peers.home}, not {message.receiver}")
        return msgpack.encode(await self._answer(message))

    async def _answer(self, message: messages.AnyMessage) -> object:
        if isinstance(message, messages.Hello):
            return messages.Welcome(list(self._peers.known), message.table in self._catalog.table_names())
        table = await self._table_in(message)
        if isinstance(message, Gossip):
            return await self._take_in(message, table)
        if table is None:
            if isinstance(message, messages.Drain):
                return True
            raise NotFound(f"It has no replica of {message.table}")
        match message:
            case messages.Drain():
                assert table.spec.replication is not None
                peers = [message.sender] if message.is_final else table.spec.replication.peers
                await self._replicas.learn(table, message.sender, message.facts)
                await self._replicas.drain(table, peers, message.is_final)
                return True
            case messages.Leave():
                await self._replicas.remove_replica(table, message.sender)
                return table.spec.replication.facts if table.spec.replication else {}
            case messages.AskConflicts():
                return await conflicts.latest_here(table, message.max_count)
            case _:
                return await verifying.answer(table, message)

    async def _table_in(self, message: AboutTable) -> Table | None:
        with suppress(TableNotFound):
            table = await self._catalog.any_table(message.table)
            if table.spec.replication is not None and table.spec.replication.id == message.global_id:
                return table
        return None

    async def _take_in(self, message: Gossip, table: Table | None) -> News:
        if message.facts is not None:
            if table is None:
                await self._join_if_asked(message)
            else:
                await self._replicas.learn(table, message.sender, message.facts)
            table = await self._table_in(message)
        is_accepted = (
            isinstance(message, Delivery) and table is not None and await self._apply(table, message)
        )
        replication = (table and table.spec.replication) or self._as_last_known(message)
        is_same = replication.digest == message.digest
        return News(replication.digest, None if is_same else replication.facts, is_accepted)

    def _as_last_known(self, message: Gossip) -> Replication:
        return Replication(message.global_id, self._peers.home).merged(
            self._catalog.farewell_of(message.global_id)
        )

    async def _join_if_asked(self, message: Gossip) -> None:
        replication = self._as_last_known(message).merged(message.facts or {})
        if replication.members.keys() >= {replication.home, message.sender}:
            self._peers.find(message.sender)
            await self._catalog.create(
                *sharing.new_replica(message.table, replication, self._catalog.clock.now_micros())
            )

    async def _apply(self, table: Table, delivery: Delivery) -> bool:
        """Returns whether it was meant for this very table, by a replica that is a member."""
        turns = self._turns.setdefault(table, {}).setdefault(delivery.sender, _Turns())
        if delivery.follows:
            await turns.wait_for(delivery.follows)
        if not await self._is_linked(table, delivery):
            return False
        self._check_clock(table, delivery)
        # If one commit is void, so must the answer be, though later ones may land.
        commits, pacer = {table.group.gathering().durable()}, Pacer()
        try:
            for _ in stage_rows(table, delivery.rows, delivery.sender, delivery.is_repair):
                if pacer.is_due():
                    commits.add(table.group.gathering().durable())
                    await pacer.pause()
                    if not await self._is_linked(table, delivery):
                        return False
            commits.add(table.group.gathering().durable())
            self._hear(table, delivery)
            if not delivery.is_repair:
                turns.note(delivery.id)
        finally:
            await asyncio.gather(*commits)
        if delivery.has_seeded and await self._is_linked(table, delivery) and _is_seeding(table):
            await self._replicas.finish_seeding(table)
        return True

    async def _is_linked(self, table: Table, delivery: Delivery) -> bool:
        if not await self._catalog.still(table) or table.spec.replication is None:
            return False
        source = table.spec.replication.replicas.get(delivery.sender)
        return (
            delivery.target_id == table.spec.id
            and source is not None
            and source.table_id == delivery.source_id
        )

    def _check_clock(self, table: Table, delivery: Delivery) -> None:
        """A time from the future would win every conflict until then, and drag this region's clock along."""
        newest_micros = max([delivery.clock_micros, *(row.written_micros for row in delivery.rows)])
        ahead_seconds = (newest_micros - table.clock.now_micros()) / MICROS_PER_SECOND
        if ahead_seconds > self._max_skew_seconds:
            raise Unavailable(
                f"It holds back writes that are {ahead_seconds:,.0f} s ahead of its clock. "
                "Correct the clocks, and wait or raise its --max-clock-skew."
            )

    def _hear(self, table: Table, delivery: Delivery) -> None:
        """What a delivery says of times rests on earlier ones, which were answered, and so are durable."""
        assert table.versions is not None
        if _is_seeding(table):  # The others may have dropped tombstones up to here.
            table.versions.close(delivery.clock_micros)
        if delivery.epoch == table.versions.replication.epoch:
            table.versions.hear(delivery.sender, delivery.closed_micros, delivery.stable_micros)


def _is_seeding(table: Table) -> bool:
    return table.spec.replication is not None and table.spec.replication.is_seeding

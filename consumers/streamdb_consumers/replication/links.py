"""A link: the consumer that sends one table to one peer.

It begins with all that this region has, tombstones first, and then sends this region's own writes. Applying
a row twice, or out of turn, is harmless, so after any trouble it simply goes on from its checkpoint.
"""

import asyncio
import logging
import secrets
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from msgspec import msgpack

from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer, Cursors
from streamdb.engine.pacing import Pacer
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.backoff import Backoff
from streamdb.model.errors import Refusal, Unavailable
from streamdb.model.replication import LINK_PREFIX
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.storage import keys
from streamdb.storage.records import Tombstone
from streamdb_consumers.reader import Reader
from streamdb_consumers.replication.messages import Delivery, News, Row
from streamdb_consumers.replication.replicas import Replicas
from streamdb_consumers.replication.rows import row_of_change, row_of_tombstone
from streamdb_consumers.runtime import Worker

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 5
FIRST_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 1
# Enough on their way at once to fill a long link. Only full ones go before the last is answered.
DELIVERY_BYTES = 1 * limits.MB
_DELIVERIES_IN_FLIGHT = 8
_ROW_OVERHEAD_BYTES = 128


@dataclass
class _Sent:
    answer: asyncio.Task[News]
    id: int
    clock_micros: int
    has_rows: bool
    cursors: Cursors
    tombstones_from: bytes | None


class Link(Worker):
    def __init__(self, replicas: Replicas, catalog: Catalog, table: Table, consumer: Consumer) -> None:
        super().__init__(catalog, table, consumer)
        assert table.versions is not None
        self._replicas, self._versions = replicas, table.versions
        self._peer = consumer.spec.name.removeprefix(LINK_PREFIX)
        self._target_id = self._versions.replication.target_of(self._peer)
        self._peer_digest = b""
        self._closing: tuple[int, dict[int, int]] | None = None
        """A closed time, and the positions that must be delivered before it is announced."""
        self._closed_micros = 0
        self._accepted_micros = 0
        """The last reading of this region's clock that the peer found plausible."""
        self._backoff = Backoff(FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)

    async def run(self) -> None:
        with self.table.watched() as self._changed:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._beat())
                while True:
                    self._sent: deque[_Sent] = deque()
                    try:
                        await self._follow()
                    except Refusal as refusal:
                        self._note(refusal)
                    finally:
                        for each in self._sent:
                            each.answer.cancel()
                    await asyncio.sleep(self._backoff.next_seconds())

    def _note(self, refusal: Refusal) -> None:
        if self.consumer.error is None:
            logger.warning("The table %s is not reaching %s: %s", self.table.spec.name, self._peer, refusal)
        self.consumer.error = refusal.message

    def _note_success(self) -> None:
        """An answer alone is none: a peer with a full disk takes all but rows."""
        self.consumer.error = None
        self._backoff.reset()

    async def _beat(self) -> None:
        while True:
            await self.table.clock.sleep(HEARTBEAT_SECONDS)
            if self._closing is not None and self._has_delivered(self._closing[1]):
                self._closed_micros, self._closing = self._closing[0], None
            if self._closing is None and not self.table.clock.distrusted_seconds():
                with suppress(Refusal):
                    self._closing = await self._close_time()
            self._has_news = True
            self._changed.set()

    async def _close_time(self) -> tuple[int, dict[int, int]]:
        positions = {number: each.head.staged.position for number, each in self.table.partitions.items()}
        # Closing a time in the far future would put every later write there too, and have it held back.
        time_micros = min(self.table.clock.now_micros(), self._accepted_micros)
        await self._versions.close(time_micros).durable()
        return time_micros, positions

    def _has_delivered(self, positions: dict[int, int]) -> bool:
        has_sent_tombstones = self.consumer.checkpoint.durable.tombstones_from is None
        return has_sent_tombstones and self.table.has_handled(self.consumer, positions)

    async def _follow(self) -> None:
        """Until its checkpoint is changed by another: a resynchronisation, or a void commit."""
        checkpoint = self.consumer.checkpoint.staged
        self._cursors = saved = checkpoint.cursors
        self._tombstones_from = checkpoint.tombstones_from
        self._reader = Reader(self.table, may_repeat=True, shows_hidden=True)
        self._has_news, is_full, had_seeded = True, False, False
        is_answered = not self.consumer.error  # A link that is in trouble asks first whether anyone is there.
        while self.consumer.checkpoint.staged.cursors is saved:
            self._changed.clear()
            if self._sent and self._sent[0].answer.done():
                sent = self._sent.popleft()
                await self._take_in(sent.answer.result())
                is_answered = True
                if self._target_id is not None:
                    self._accepted_micros = sent.clock_micros
                if sent.has_rows:
                    self._note_success()
                saved = self._save(saved, sent.cursors, sent.tombstones_from)
                continue
            if (
                had_seeded != self._has_delivered({})
                or self._peer_digest != self._versions.replication.digest
            ):
                self._has_news |= not self._sent
            if self.consumer.checkpoint.staged.paused or len(self._sent) >= (
                _DELIVERIES_IN_FLIGHT if is_full else 1
            ):
                await self._changed.wait()
                continue
            is_ready = self._peer_digest and self._target_id and is_answered
            rows, is_full = await self._read() if is_ready else ([], False)
            if rows or self._has_news:
                self._has_news, had_seeded = False, self._has_delivered({})
                self._send(rows)
            elif not self._sent:
                self._note_success()
                saved = self._save(saved, self._cursors, self._tombstones_from)
                await self._rest(is_full)

    def _save(self, saved: Cursors, cursors: Cursors, tombstones_from: bytes | None) -> Cursors:
        staged = self.consumer.checkpoint.staged
        if staged.cursors is not saved or (saved, staged.tombstones_from) == (cursors, tombstones_from):
            return saved
        checkpoint = self.consumer.edit()
        checkpoint.cursors, checkpoint.tombstones_from = cursors, tombstones_from
        return cursors

    async def _rest(self, has_more: bool) -> None:
        delay_seconds = self.consumer.checkpoint.staged.delay_seconds
        count, age_seconds = self.table.lag(self._cursors) if delay_seconds and not has_more else (0, 0)
        if count:
            await self.table.clock.sleep(min(max(0.001, delay_seconds - age_seconds), 0.1))
        else:
            await (asyncio.sleep(0) if has_more else self._changed.wait())

    # Reading.

    async def _read(self) -> tuple[list[Row], bool]:
        """Also returns whether there is more."""
        rows: list[Row] = []
        bytes_left, pacer = DELIVERY_BYTES, Pacer()
        while bytes_left > 0:
            found = (
                await self._next_tombstones() if self._tombstones_from is not None else self._next_changes()
            )
            if found is None:
                return rows, False
            rows += found
            bytes_left -= sum(
                [len(row.json) + len(row.key_json) for row in found]
            ) + _ROW_OVERHEAD_BYTES * max(len(found), 64)
            await pacer.pause_if_due()
        return rows, True

    async def _next_tombstones(self) -> list[Row] | None:
        start, end = self._versions.tombstones
        start = self._tombstones_from or start
        found, last_key = await self.table.group.read(start, end, limits.SLICE_ROWS, limits.SLICE_BYTES)
        self._tombstones_from = last_key and keys.just_after(last_key)
        origins, seen_micros = self._versions.replication.origins, self._seen_micros
        return [
            row_of_tombstone(msgpack.decode(each, type=Tombstone), origins, seen_micros) for each in found
        ]

    def _next_changes(self) -> list[Row] | None:
        delay_micros = round(self.consumer.checkpoint.staged.delay_seconds * MICROS_PER_SECOND)
        before_micros = self.table.clock.now_micros() - delay_micros if delay_micros else None
        if (batch := self._reader.read(self._cursors, before_micros=before_micros)) is None:
            return None
        self._cursors, origins = batch.advance(self._cursors), self._versions.replication.origins
        if batch.is_snapshot:
            seen_micros = self._seen_micros
            return [row_of_change(change, origins, seen_micros) for change in batch.changes]
        return [row_of_change(change, origins, None) for change in batch.changes if not change.author]

    @property
    def _seen_micros(self) -> int:
        return self._versions.times.durable.heard.get(self._peer, (0, 0))[0]

    # Sending.

    def _send(self, rows: list[Row]) -> None:
        replication = self._versions.replication
        delivery = Delivery(
            table=self.table.spec.name,
            global_id=replication.id,
            digest=replication.digest,
            facts=None if replication.digest == self._peer_digest else replication.facts,
            source_id=self.table.spec.id,
            target_id=self._target_id or b"",
            rows=rows,
            id=secrets.randbits(63),
            follows=self._sent[-1].id if self._sent else 0,
            clock_micros=max(self.table.clock.now_micros(), self._versions.times.staged.closed_micros),
            epoch=replication.epoch,
            closed_micros=self._closed_micros,
            stable_micros=self._versions.stable_micros,
            has_seeded=self._has_delivered({}),
        )
        answer = asyncio.create_task(self._replicas.peers.call(self._peer, delivery, News))
        answer.add_done_callback(self._wake)
        self._sent.append(
            _Sent(
                answer, delivery.id, delivery.clock_micros, bool(rows), self._cursors, self._tombstones_from
            )
        )

    def _wake(self, answer: asyncio.Task[News]) -> None:
        if not answer.cancelled():
            answer.exception()  # After one has failed, those behind it are never looked at.
        self._changed.set()

    async def _take_in(self, news: News) -> None:
        self._peer_digest = news.digest
        if news.facts is not None:
            await self._replicas.learn(self.table, self._peer, news.facts)
        if self._target_id is not None and not news.is_accepted:
            raise Unavailable(f"{self._peer} does not have this table's replica yet")

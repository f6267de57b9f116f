"""The worker that feeds a sink.

The checkpoint moves only after the sink has committed, so nothing is lost. For nothing to repeat either, the
worker must learn after a crash whether the last commit landed. So before each, it durably notes an *attempt*:
an id, and the cursors that follow it. The sink commits that id together with the messages. On opening, the
worker asks which attempt the destination has, and takes that one's cursors.
"""

import asyncio
import random
from contextlib import suppress

from msgspec import Raw, json

from streamdb.api import Service
from streamdb.engine.consumers import Consumer, Cursors, in_snapshot
from streamdb.engine.pacing import Pacer
from streamdb.engine.table import Table
from streamdb.model.connectors import ConnectorSpec
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.storage.records import Attempt
from streamdb_connectors.ends import FarEnd
from streamdb_connectors.envelopes import Envelopes
from streamdb_connectors.sinks import Delivery, Lost, Message, Sink, TryAgain
from streamdb_connectors.workers import ConnectorWorker
from streamdb_consumers.dead_letters import DeadLetters
from streamdb_consumers.reader import Reader

_REMEMBERED_ATTEMPTS = 100
_BUSY_SECONDS = 1
"""However much there is to read, a commit follows after this long, or after the sink's own linger."""
_FIRST_RETRY_SECONDS = 0.25
_MAX_RETRY_SECONDS = 600
_MAX_ASKED_SECONDS = 86_400


class Export(ConnectorWorker):
    def __init__(self, service: Service, dead_letters: DeadLetters, table: Table, consumer: Consumer) -> None:
        super().__init__(service, dead_letters, table, consumer)
        self._awaited_positions: dict[int, int] | None = None

    def hurry(self) -> None:
        self._awaited_positions = self.table.positions()
        self.table.notify()

    async def work(self, spec: ConnectorSpec) -> None:
        self._far_end, self._envelopes = FarEnd[Sink](spec), Envelopes(self.service, spec)
        async with self._far_end.opened() as self._sink:
            self.check_identity(spec, self._sink)
            if self._sink.is_exactly_once:
                await self._recover()
            self._reader = Reader(self.table, may_repeat=not self._sink.is_exactly_once)
            with self.table.watched() as self._changed:
                while self.consumer.checkpoint.staged.cursors:
                    await self._deliver()

    async def _recover(self) -> None:
        if (landed := await self._sink.committed_attempt(self._next_delivery())) is None:
            return None
        for attempt in self._attempts():
            if attempt.id == landed:
                return self._advance(attempt.cursors, has_delivered=True)
        raise Lost(
            "The destination has changes that this table does not know of, as after a repair or a restore. "
            "Rewind the connector to `snapshot`."
        )

    def _attempts(self) -> list[Attempt]:
        checkpoint = self.consumer.checkpoint.staged
        return [each for each in checkpoint.attempts if each.rewinds == checkpoint.rewinds]

    def _next_delivery(self) -> Delivery:
        checkpoint, earlier = self.consumer.checkpoint.staged, [each.id for each in self._attempts()]
        attempt = max(self.table.clock.now_micros() // MICROS_PER_SECOND, max(earlier, default=0) + 1)
        return Delivery(checkpoint.rewinds, checkpoint.deliveries + 1, min(earlier, default=attempt), attempt)

    async def _deliver(self) -> None:
        """Write until a commit is due, and commit."""
        sink, clock, pacer = self._sink, self.table.clock, Pacer()
        cursors = self.consumer.checkpoint.staged.cursors
        was_in_snapshot, size_bytes, began_seconds = in_snapshot(cursors), 0, 0.0
        while size_bytes <= sink.commit_bytes:
            self._changed.clear()
            self.check_is_current()
            if self.table.spec.deleted and in_snapshot(cursors):
                raise Lost("The table was deleted before its snapshot was complete")
            if not size_bytes:
                began_seconds = clock.steady_seconds()
            elif clock.steady_seconds() - began_seconds > max(sink.linger_seconds, _BUSY_SECONDS):
                break
            if (batch := self._reader.read(cursors, sink.write_count)) is None:
                if not size_bytes:
                    return await self._rest()
                if was_in_snapshot or not await self._linger(began_seconds + sink.linger_seconds):
                    break
                continue
            cursors = batch.advance(cursors)
            if (messages := self._envelopes.messages_of(batch)) and await self._write(messages):
                size_bytes += sum([len(each.value) for each in messages])
            elif not size_bytes:
                self._advance(cursors)
            await pacer.pause_if_due()
        return await self._commit(cursors)

    async def _rest(self) -> None:
        self.report(None)
        if self.table.spec.deleted:
            self._advance({})
        else:
            await self._changed.wait()

    async def _linger(self, due_seconds: float) -> bool:
        """Wait for more. Returns False instead if it is time to commit."""
        seconds, awaited = due_seconds - self.table.clock.steady_seconds(), self._awaited_positions
        if seconds <= 0 or (awaited is not None and not self.table.has_handled(self.consumer, awaited)):
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        return True

    async def _write(self, messages: list[Message]) -> bool:
        """Returns False, without yielding since, if they have been staged as a dead letter."""
        for failures in range(self._sink.retries + 1):
            try:
                await self._sink.write(messages)
                return True
            except TryAgain as refusal:
                self.report(problem := self._far_end.explain(refusal))
                if failures < self._sink.retries:
                    await self.table.clock.sleep(_pause_seconds(failures, refusal.after_seconds))
        if self._sink.commit_bytes:  # The checkpoint cannot pass what was written before them.
            raise TryAgain(problem)
        self.stage_letter(letter_of(messages), "RetryAttemptsExhausted", problem, len(messages), failures + 1)
        return False

    async def _commit(self, cursors: Cursors) -> None:
        delivery = self._next_delivery()
        if self._sink.is_exactly_once:
            earlier, attempt = self._attempts(), Attempt(delivery.run, delivery.attempt, cursors)
            # The first gives the delivery its time.
            self.edit().attempts = (*earlier[:1], *earlier[1:][-_REMEMBERED_ATTEMPTS:], attempt)
            await self.consumer.group.gathering().durable()
        await self._sink.commit(delivery)
        self._advance(cursors, has_delivered=True)
        self.report(None)

    def _advance(self, cursors: Cursors, has_delivered: bool = False) -> None:
        checkpoint = self.edit()
        self._cursors = checkpoint.cursors = dict(cursors)
        if has_delivered:
            checkpoint.deliveries, checkpoint.attempts = checkpoint.deliveries + 1, ()


def _pause_seconds(failures: int, asked_seconds: float | None) -> float:
    backoff_seconds = min(_FIRST_RETRY_SECONDS * 2 ** min(failures, 30), _MAX_RETRY_SECONDS)
    return float(max(backoff_seconds * random.uniform(0.5, 1), min(asked_seconds or 0, _MAX_ASKED_SECONDS)))


def letter_of(messages: list[Message]) -> bytes:
    return json.encode(
        [
            {
                "id": each.id.decode(),
                "key": Raw(each.key),
                "value": Raw(each.value),
                "is_delete": each.is_delete,
            }
            for each in messages
        ]
    )


def messages_in(letter: bytes) -> list[Message]:
    return [
        Message(
            json.decode(each["id"]).encode(),
            bytes(each["key"]),
            bytes(each["value"]),
            json.decode(each["is_delete"]),
        )
        for each in json.decode(letter, type=list[dict[str, Raw]])
    ]

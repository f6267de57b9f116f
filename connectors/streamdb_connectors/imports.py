"""The worker that applies a source's messages to a table.

It stages writes and then the offsets after them without yielding, so the two share a commit, and each message
takes effect exactly once. A bad message's dead letter shares a commit with its offset in the same way.
"""

import asyncio
import base64
from collections.abc import Iterator

from msgspec import Struct, json

from streamdb.engine.decisions import Decisions
from streamdb.engine.pacing import Pacer
from streamdb.engine.table import Table
from streamdb.engine.writes import Write
from streamdb.model import limits
from streamdb.model.connectors import ConnectorSpec, Format
from streamdb.model.errors import Refusal, Throttled
from streamdb_connectors.ends import FarEnd
from streamdb_connectors.envelopes import write_of
from streamdb_connectors.sources import Incoming, Offsets, Source
from streamdb_connectors.workers import ConnectorWorker

_THROTTLED_SECONDS = 0.05
_SETTLE_POLL_SECONDS = 0.005
_SETTLE_RETRY_SECONDS = 0.25


class Import(ConnectorWorker):
    _source: Source | None = None

    async def work(self, spec: ConnectorSpec) -> None:
        async with FarEnd[Source](spec).opened() as source:
            self.check_identity(spec, source)
            self._source = source
            try:
                while True:
                    await self._take_in(source, spec.format)
            finally:
                self._source = None

    async def _take_in(self, source: Source, format: Format) -> None:
        messages, after = await source.read(self.consumer.checkpoint.staged.offsets)
        start, pacer = 0, Pacer()
        while start < len(messages):
            if not await self.catalog.still(self.table):
                await asyncio.Future()  # The connector goes with its table.
            try:
                start += self._stage_some(format, messages[start : start + limits.SLICE_ROWS])
            except Throttled as refusal:
                self.report(refusal.message)
                await asyncio.sleep(_THROTTLED_SECONDS)
            await pacer.pause_if_due()
        if messages or after != self.consumer.checkpoint.staged.offsets:
            self.edit().offsets = after
            await self.consumer.group.gathering().durable()
        self.consumer.outside_lag = source.lag(after)
        self.report(None)

    def _stage_some(self, format: Format, messages: list[Incoming]) -> int:
        """Returns how many: a slice, up to the first that is bad, or whose item is written already."""
        self.check_is_current()
        writes: list[tuple[Table, Write]] = []
        refusal = None
        try:
            writes += _distinct_writes(self.table, format, messages)
        except Refusal as found:
            refusal = found
        decisions = Decisions(writes)
        if decisions.refusals:
            first, refusal = min(decisions.refusals.items())
            decisions = Decisions(writes := writes[:first])
        if writes:
            decisions.stage(self.table.clock.now_micros())
        else:
            assert refusal is not None
            self.stage_letter(letter_of(messages[0]), "BadMessage", refusal.message, 1, 1)
        done = messages[: len(writes) or 1]
        checkpoint = self.edit()
        checkpoint.offsets = checkpoint.offsets | {each.partition: each.offset + 1 for each in done}
        return len(done)

    async def settle(self) -> None:
        ends: Offsets | None = None
        while self._orders() is not None:
            if ends is None and self._source is not None:
                try:
                    ends = await self._source.end_offsets()
                except Exception:  # The worker meets the same trouble, and reports it.
                    await asyncio.sleep(_SETTLE_RETRY_SECONDS)
            offsets = self.consumer.checkpoint.durable.offsets
            if ends is not None and all(offsets.get(number, 0) >= end for number, end in ends.items()):
                return
            await asyncio.sleep(_SETTLE_POLL_SECONDS)


def _distinct_writes(table: Table, format: Format, messages: list[Incoming]) -> Iterator[tuple[Table, Write]]:
    seen, size_bytes = set(), 0
    for message in messages:
        write = write_of(table, format, message.key, message.value)
        if write.stored_key in seen:
            return
        seen.add(write.stored_key)
        yield table, write
        if (size_bytes := size_bytes + len(message.value or b"")) >= limits.SLICE_BYTES:
            return


class _Kept(Struct, omit_defaults=True):
    """A message in a dead letter: as text, if it is any."""

    partition: int
    offset: int
    key: str | None
    value: str | None
    is_base64: bool = False


def letter_of(message: Incoming) -> bytes:
    parts = message.key, message.value
    try:
        key, value = (None if each is None else each.decode() for each in parts)
        return json.encode(_Kept(message.partition, message.offset, key, value))
    except UnicodeError:
        key, value = (None if each is None else base64.b64encode(each).decode() for each in parts)
        return json.encode(_Kept(message.partition, message.offset, key, value, is_base64=True))


def write_in(letter: bytes, table: Table, format: Format) -> Write:
    kept = json.decode(letter, type=_Kept)
    decode = base64.b64decode if kept.is_base64 else str.encode
    key, value = (None if each is None else decode(each) for each in (kept.key, kept.value))
    return write_of(table, format, key, value)

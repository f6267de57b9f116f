"""What was given up on, kept whole until an operator sends it again or purges it."""

import secrets
from typing import Any, Literal

from msgspec import Struct, msgpack
from msgspec.structs import replace

from streamdb.engine.group import Commit, Group, Register
from streamdb.model import limits
from streamdb.model.errors import NotFound
from streamdb.storage import keys

Condition = Literal["RetryAttemptsExhausted", "RecordAgeExceeded", "BadMessage"]


class Summary(Struct, frozen=True):
    id: str
    source: str
    """The name of the function that it was meant for, or that of a connector's consumer."""
    table: str | None
    time_micros: int
    condition: Condition
    error: str
    record_count: int
    attempts: int


class Letter(Struct, frozen=True):
    summary: Summary
    event: bytes
    failure: dict[str, Any]
    """For a function: Lambda's on-failure document."""
    reports_failures: bool = False


class _Counts(Struct):
    by_source: dict[str, int] = {}
    """Replaced, never changed in place."""


def new_letter_id(now_micros: int) -> str:
    """Ids sort by time."""
    return f"{now_micros:013x}{secrets.token_hex(3)}"


class DeadLetters:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._counts = Register(group.store, keys.DEAD_LETTER_SUMMARIES, _Counts())

    def count(self, source: str) -> int:
        return self._counts.durable.by_source.get(source, 0)

    def exists(self, letter_id: str) -> bool:
        return self._group.staged(_letter_key(letter_id))[0] is not None

    def stage(self, letter: Letter) -> Commit:
        """Add a letter, or replace the one with its id."""
        commit, summary = self._group.admit(), letter.summary
        if not self.exists(summary.id):
            self._add_to_count(commit, summary.source, 1)
        commit.values[_summary_key(summary)] = msgpack.encode(summary)
        commit.values[_letter_key(summary.id)] = msgpack.encode(letter)
        commit.size_bytes += len(letter.event)
        return commit

    async def note_failure(self, letter: Letter, error: str) -> str:
        """Of a redrive. Returns the error."""
        if self.exists(letter.summary.id):
            summary = replace(letter.summary, error=error, attempts=letter.summary.attempts + 1)
            await self.stage(replace(letter, summary=summary)).durable()
        return error

    async def get(self, letter_id: str) -> Letter:
        if (stored := await self._group.get(_letter_key(letter_id))) is None:
            raise NotFound(f"There is no dead letter {letter_id}")
        return msgpack.decode(stored, type=Letter)

    async def page(self, source: str | None, after: bytes | None) -> tuple[list[Summary], bytes | None]:
        """By source, and then oldest first. Also returns where the next page begins, if there is one."""
        start, end = keys.prefix_range(
            keys.DEAD_LETTER_SUMMARIES if source is None else keys.dead_letter_prefix(source)
        )
        start = keys.just_after(max(start, after or b""))
        if start >= end:
            return [], None
        stored, last_key = await self._group.read(start, end, limits.SLICE_ROWS, limits.SLICE_BYTES)
        return [msgpack.decode(each, type=Summary) for each in stored], last_key

    async def delete(self, *summaries: Summary) -> None:
        commit = self._group.gathering()
        for summary in summaries:
            if self._group.staged(_summary_key(summary))[0] is not None:
                self._add_to_count(commit, summary.source, -1)
                commit.values[_summary_key(summary)] = commit.values[_letter_key(summary.id)] = None
        await commit.durable()

    async def purge(self, source: str | None) -> int:
        count, after = 0, None
        while True:
            summaries, after = await self.page(source, after)
            await self.delete(*summaries)
            count += len(summaries)
            if after is None:
                return count

    def _add_to_count(self, commit: Commit, source: str, change: int) -> None:
        counts = self._counts.edit(commit)
        changed = counts.by_source | {source: counts.by_source.get(source, 0) + change}
        counts.by_source = {name: count for name, count in changed.items() if count}


def _letter_key(letter_id: str) -> bytes:
    return keys.DEAD_LETTERS + letter_id.encode()


def _summary_key(summary: Summary) -> bytes:
    return keys.dead_letter_prefix(summary.source) + summary.id.encode()

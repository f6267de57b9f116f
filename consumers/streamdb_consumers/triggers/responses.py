"""What a function's answer says about its batch. When in doubt, nothing was handled."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from streamdb_consumers.functions.failures import error_of
from streamdb_consumers.functions.processes import Result

_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Verdict(Struct, frozen=True):
    handled_count: int
    """Of the batch's first records."""
    error: str | None = None
    state: bytes | None = None


class _Numbered(Struct, rename="pascal"):
    sequence_number: str


class _Record(Struct):
    dynamodb: _Numbered


class _Stateful(Struct):
    state: Raw


def sequence_number_of(record: bytes) -> str:
    return msgspec.json.decode(record, type=_Record).dynamodb.sequence_number


def judge(result: Result, records: Sequence[bytes], reports_failures: bool, needs_state: bool) -> Verdict:
    if result.failed:
        return Verdict(0, error_of(result))
    try:
        state = _state_in(result.payload) if needs_state else None
        failed = _failed_numbers(result.payload) if reports_failures else None
    except ValueError as problem:
        return Verdict(0, f"The function's response {problem}")
    if not failed:
        return Verdict(len(records), None, state)
    numbers = list(map(sequence_number_of, records))
    if unknown := failed.difference(numbers):
        return Verdict(
            0, f"The function reported a failure of {min(unknown)[:64]!r}, which is not in its batch"
        )
    first = next(index for index, number in enumerate(numbers) if number in failed)
    return Verdict(first, f"The function reported a failure of record {numbers[first]}", state)


def _state_in(payload: bytes) -> bytes:
    try:
        state = bytes(msgspec.json.decode(payload, type=_Stateful).state)
        state.decode()
    except _UNREADABLE:
        raise ValueError("has no `state`, which a tumbling window needs") from None
    return b"{}" if state == b"null" else state


def _failed_numbers(payload: bytes) -> set[str]:
    try:
        response = msgspec.json.decode(payload or b"null")
    except _UNREADABLE:
        raise ValueError("is not JSON") from None
    if response is None or response == []:
        return set()
    if not isinstance(response, dict):
        raise ValueError("is not an object with `batchItemFailures`")
    failures = _member(response, "batchItemFailures")
    if not isinstance(failures, list | None):
        raise ValueError("has a `batchItemFailures` that is not a list")
    numbers = [_member(each, "itemIdentifier") if isinstance(each, dict) else None for each in failures or ()]
    if not all(isinstance(number, str) for number in numbers):
        raise ValueError("has a failure whose `itemIdentifier` is not a sequence number")
    return set(map(str, numbers))


def _member(members: dict[str, Any], name: str) -> Any:
    """Go's samples capitalise the names."""
    return members.get(name, members.get(name[0].upper() + name[1:]))

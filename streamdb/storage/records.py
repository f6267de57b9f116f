"""The formats of stored values. Items and changes hold wire JSON, which replies splice in unparsed."""

import struct
from collections.abc import Callable
from typing import get_args

from msgspec import Struct

from streamdb.model.changes import Cause

ItemRecord = bytes
"""An item's size and version, then its JSON. The version is the time of the change that wrote it."""

_ITEM_HEADER = struct.Struct(">IQ")
ITEM_JSON_START = _ITEM_HEADER.size


def pack_item(size_bytes: int, version: int, json: bytes) -> ItemRecord:
    return _ITEM_HEADER.pack(size_bytes, version) + json


def item_json(record: ItemRecord) -> bytes:
    return record[ITEM_JSON_START:]


def item_size(record: ItemRecord | None) -> int:
    return 0 if record is None else _ITEM_HEADER.unpack_from(record)[0]


def item_version(record: ItemRecord) -> int:
    version: int = _ITEM_HEADER.unpack_from(record)[1]
    return version


class Change(Struct, gc=False):
    """One record of a partition's log. An image that does not exist is empty."""

    time_micros: int
    offset_bytes: int
    """The length of the log before this change, counted from its very start."""
    cause: Cause
    old_size: int
    new_size: int
    key_json: bytes
    old_json: bytes
    new_json: bytes
    transaction_mark: bytes = b""

    @property
    def transaction(self) -> tuple[bytes, int, int] | None:
        """Its id, and this change's index among its changes, and their count."""
        return _TRANSACTION_MARK.unpack(self.transaction_mark) if self.transaction_mark else None

    @property
    def event_name(self) -> bytes:
        return b"REMOVE" if not self.new_json else b"MODIFY" if self.old_json else b"INSERT"


_CHANGE_HEADER = struct.Struct(">QQBII")
_TRANSACTION_MARK = struct.Struct(">16sBB")
"""It follows the header of a change whose cause has `_MARKED` added."""
_MARKED = 0x80
pack_transaction_mark: Callable[[bytes, int, int], bytes] = _TRANSACTION_MARK.pack
_CAUSES: tuple[Cause, ...] = get_args(Cause)
_CAUSE_CODES = {cause: code for code, cause in enumerate(_CAUSES)}


def pack_change(
    time_micros: int,
    offset_bytes: int,
    cause: Cause,
    key_json: bytes,
    old: ItemRecord | None,
    new: ItemRecord | None,
    transaction_mark: bytes,
) -> bytes:
    old, new = old or b"", new or b""
    code = _CAUSE_CODES[cause] + _MARKED if transaction_mark else _CAUSE_CODES[cause]
    header = _CHANGE_HEADER.pack(time_micros, offset_bytes, code, len(key_json), len(old))
    return b"".join((header, transaction_mark, key_json, old, new))


def unpack_change(record: bytes) -> Change:
    time_micros, offset_bytes, cause, key_length, old_length = _CHANGE_HEADER.unpack_from(record)
    key_start, mark = _CHANGE_HEADER.size, b""
    if cause >= _MARKED:
        cause, mark = cause - _MARKED, record[key_start : key_start + _TRANSACTION_MARK.size]
        key_start += len(mark)
    old_start = key_start + key_length
    new_start = old_start + old_length
    return Change(
        time_micros,
        offset_bytes,
        _CAUSES[cause],
        _ITEM_HEADER.unpack_from(record, old_start)[0] if old_length else 0,
        _ITEM_HEADER.unpack_from(record, new_start)[0] if new_start < len(record) else 0,
        record[key_start:old_start],
        record[old_start + ITEM_JSON_START : new_start],
        record[new_start + ITEM_JSON_START :],
        mark,
    )


class Head(Struct):
    """Where a partition stands. Positions have no gaps, and a table's first change has position 1."""

    position: int = 0
    time_micros: int = 0
    """The time of the last change. The next is later, whatever the clock says."""
    log_bytes: int = 0
    item_count: int = 0
    items_bytes: int = 0
    trimmed_position: int = 0
    """Streams no longer show the changes up to here."""
    trimmed_micros: int = 0
    """The time of the change at that position."""
    deleted_position: int = 0
    """The changes up to here are gone from the store."""
    deleted_bytes: int = 0


class Cursor(Struct, frozen=True, array_like=True, omit_defaults=True):
    """How far a reader has come in one partition: it has seen the changes up to `position`.

    During a snapshot, that holds for the items before `scan_from`. It has seen nothing of the others.
    """

    position: int
    scan_from: bytes | None = None
    lane_positions: tuple[int, ...] = ()
    """For a trigger with several lanes: how far each has come, which may be beyond `position`."""


class Checkpoint(Struct):
    """A consumer's durable state."""

    cursors: dict[int, Cursor] = {}
    """By partition. Children take a parent's place once it is finished. Replaced, never changed in place."""
    paused: bool = False
    failure: str | None = None
    rewinds: int = 0
    entry_count: int = 0
    """With `entries_bytes`: what the consumer has stored."""
    entries_bytes: int = 0


class Garbage(Struct, frozen=True):
    """A cleared range of keys that still takes up disk space."""

    start: bytes
    end: bytes
    size_bytes: int

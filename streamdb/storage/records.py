"""The formats of stored values. Items and changes hold wire JSON, which replies splice in unparsed."""

import struct
from collections.abc import Callable
from typing import get_args

from msgspec import Struct
from msgspec.structs import astuple

from streamdb.model.changes import Cause

ItemRecord = bytes
"""An item's size and version, then its JSON."""

# A version is the time of a write, with its region's number in the top byte. This region's number is 0.
_ORIGIN_SHIFT = 56
_TIME_MASK = (1 << _ORIGIN_SHIFT) - 1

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


def make_version(time_micros: int, origin: int) -> int:
    return origin << _ORIGIN_SHIFT | time_micros


def split_version(version: int) -> tuple[int, int]:
    return version & _TIME_MASK, version >> _ORIGIN_SHIFT


class Stamp(Struct, gc=False):
    """What a global table's change has besides."""

    version: int
    """0 stands for the change's own time, in this region."""
    author: int
    """The region that made the write. An expiry's version is another write's."""
    replaced_micros: int
    is_hidden: bool
    """It moved the version only, and is for replication's eyes alone."""


class Tombstone(Struct, frozen=True, array_like=True, gc=False):
    version: int
    stored_micros: int
    key_json: bytes
    author: int = 0


class Conflict(Struct, frozen=True, array_like=True):
    """An image that does not exist is empty."""

    key_json: bytes
    loser: str
    lost_micros: int
    lost_json: bytes
    winner: str
    won_micros: int
    won_json: bytes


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
    stamp: Stamp | None = None

    @property
    def is_hidden(self) -> bool:
        return self.stamp is not None and self.stamp.is_hidden

    @property
    def author(self) -> int:
        return 0 if self.stamp is None else self.stamp.author

    @property
    def transaction(self) -> tuple[bytes, int, int] | None:
        """Its id, and this change's index among its changes, and their count."""
        return _TRANSACTION_MARK.unpack(self.transaction_mark) if self.transaction_mark else None

    @property
    def event_name(self) -> bytes:
        return b"REMOVE" if not self.new_json else b"MODIFY" if self.old_json else b"INSERT"


_CHANGE_HEADER = struct.Struct(">QQBII")
# Either may follow the header, in this order. A flag that is added to the cause says so.
_TRANSACTION_MARK, _MARKED = struct.Struct(">16sBB"), 0x80
_STAMP, _STAMPED = struct.Struct(">QBQ?"), 0x40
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
    stamp: Stamp | None,
) -> bytes:
    old, new = old or b"", new or b""
    code, more = _CAUSE_CODES[cause] + _MARKED if transaction_mark else _CAUSE_CODES[cause], transaction_mark
    if stamp is not None:
        code, more = code + _STAMPED, more + _STAMP.pack(*astuple(stamp))
    header = _CHANGE_HEADER.pack(time_micros, offset_bytes, code, len(key_json), len(old))
    return b"".join((header, more, key_json, old, new))


def unpack_change(record: bytes) -> Change:
    time_micros, offset_bytes, cause, key_length, old_length = _CHANGE_HEADER.unpack_from(record)
    key_start, mark, stamp = _CHANGE_HEADER.size, b"", None
    if cause >= _MARKED:
        cause, mark = cause - _MARKED, record[key_start : key_start + _TRANSACTION_MARK.size]
        key_start += len(mark)
    if cause >= _STAMPED:
        cause, stamp = cause - _STAMPED, Stamp(*_STAMP.unpack_from(record, key_start))
        key_start += _STAMP.size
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
        stamp,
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


class Attempt(Struct, frozen=True, array_like=True):
    """A sink's commit that may or may not have landed, and where it would leave the connector."""

    rewinds: int
    id: int
    cursors: dict[int, Cursor]


class Checkpoint(Struct, omit_defaults=True):
    """A consumer's durable state."""

    cursors: dict[int, Cursor] = {}
    """By partition. Children take a parent's place once it is finished. Replaced, never changed in place."""
    paused: bool = False
    failure: str | None = None
    rewinds: int = 0
    entry_count: int = 0
    """With `entries_bytes`: what the consumer has stored."""
    entries_bytes: int = 0
    tombstones_from: bytes | None = b""
    """A link sends a table's tombstones before anything else. None once it has."""
    delay_seconds: float = 0
    """By which a link lags on purpose."""
    deliveries: int = 0
    """That a sink has committed. `attempts` are at the next."""
    attempts: tuple[Attempt, ...] = ()
    far_end: tuple[str, str] = "", ""
    """A connector's: for which address and rewind it was noted, and its identity."""
    offsets: dict[int, int] = {}
    """A source's next message in each of its partitions. Replaced, never changed in place."""


class Garbage(Struct, frozen=True):
    """A cleared range of keys that still takes up disk space."""

    start: bytes
    end: bytes
    size_bytes: int

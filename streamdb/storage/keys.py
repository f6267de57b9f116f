"""The one codec of stored keys.

    c table                                 the table's spec
    g start                                 a cleared range whose disk space is still to be reclaimed
    h table partition                       the head of a partition's log
    i table hash partition-key [sort-key]   an item
    l table partition position              a change
    s                                       the time in the newest stream label

Byte order is the order that DynamoDB promises, so a partition, a scan segment and a query are all ranges.
"""

import struct
from binascii import a2b_base64
from collections.abc import Callable

from xxhash import xxh3_64_digest

from streamdb.model import limits, numbers
from streamdb.model.errors import Invalid
from streamdb.model.schema import KEY_MISMATCH, KeyAttribute, KeySchema, check_key_length
from streamdb.model.tables import HASH_SPACE
from streamdb.model.values import Item

Range = tuple[bytes, bytes]
"""From a key, up to but not including another."""

CATALOG = b"c"
GARBAGE = b"g"
_HEAD = b"h"
_ITEM = b"i"
LOG = b"l"
STREAM_LABELS = b"s"

_TABLE_ID_BYTES = 16
_HASH_START = len(_ITEM) + _TABLE_ID_BYTES
ITEM_COLLECTION_PREFIX_BYTES = _HASH_START + 8
"""Items with one partition key share this much of their stored key."""

_PARTITION = struct.Struct(">I")
_POSITION = struct.Struct(">Q")
pack_position: Callable[[int], bytes] = _POSITION.pack

# A key value's zero bytes are escaped, so that its terminator sorts below any longer value.
_ESCAPED_ZERO = b"\x00\xff"
_TERMINATOR = b"\x00\x01"


def prefix_range(prefix: bytes) -> Range:
    stem = prefix.rstrip(b"\xff")
    return prefix, stem[:-1] + bytes((stem[-1] + 1,))


def just_after(key: bytes) -> bytes:
    return key + b"\x00"


def catalog_key(table_id: bytes) -> bytes:
    return CATALOG + table_id


def head_key(table_id: bytes, partition: int) -> bytes:
    return _HEAD + table_id + _PARTITION.pack(partition)


def log_prefix(table_id: bytes, partition: int) -> bytes:
    return LOG + table_id + _PARTITION.pack(partition)


def position_of(change_key: bytes) -> int:
    return int.from_bytes(change_key[-_POSITION.size :])


def in_one_collection(start: bytes, end: bytes) -> bool:
    shared = ITEM_COLLECTION_PREFIX_BYTES
    return start[:shared] == end[:shared] and start.startswith(_ITEM)


def _encode_number(number: str) -> bytes:
    negative, digits, point = numbers.split(number)
    if not digits:
        return b"\x02"
    magnitude = bytes((point - 1 - limits.NUMBER_MIN_EXPONENT,)) + digits.encode()
    if negative:
        return b"\x01" + magnitude.translate(_INVERTED) + b"\xff"
    return b"\x03" + magnitude


_INVERTED = bytes(range(255, -1, -1))
_ENCODERS: dict[str, Callable[[str], bytes]] = {"S": str.encode, "B": a2b_base64, "N": _encode_number}


def _encode(attribute: KeyAttribute, content: str, is_partition: bool) -> bytes:
    encoded = _ENCODERS[attribute.type](content)
    if not 0 < len(encoded) <= limits.SORT_KEY_BYTES:
        check_key_length(attribute, len(encoded), is_partition)
    return encoded.replace(b"\x00", _ESCAPED_ZERO) + _TERMINATOR


class ItemKeys:
    """The stored keys of one table's items. Values must be normalised."""

    def __init__(self, table_id: bytes, schema: KeySchema) -> None:
        self._prefix = _ITEM + table_id
        self._partition = schema.partition
        self._sort = schema.sort
        self._attribute_count = len(schema.attributes)
        self.everything = prefix_range(self._prefix)

    def encode(self, key: Item) -> bytes:
        if len(key) != self._attribute_count:
            raise Invalid(KEY_MISMATCH)
        partition, sort = self._partition, self._sort
        try:
            collection = self._collection(key[partition.name][partition.type])
            return (
                collection if sort is None else collection + _encode(sort, key[sort.name][sort.type], False)
            )
        except KeyError:
            raise Invalid(KEY_MISMATCH) from None

    def _collection(self, partition_value: str) -> bytes:
        encoded = _encode(self._partition, partition_value, True)
        return self._prefix + xxh3_64_digest(encoded) + encoded

    def hash_range(self, hash_start: int, hash_end: int) -> Range:
        end = self.everything[1] if hash_end == HASH_SPACE else self._prefix + hash_end.to_bytes(8)
        return self._prefix + hash_start.to_bytes(8), end

    def query_range(self, partition_value: str, operator: str | None, operands: list[str]) -> Range:
        """The items of one partition key whose sort key meets a condition, if there is one."""
        collection = self._collection(partition_value)
        start, end = prefix_range(collection)
        if self._sort is None or operator is None:
            return start, end
        bounds = [collection + _encode(self._sort, operand, False) for operand in operands]
        match operator:
            case "begins_with":
                return prefix_range(bounds[0].removesuffix(_TERMINATOR))
            case "<":
                return start, bounds[0]
            case "<=":
                return start, just_after(bounds[0])
            case ">":
                return just_after(bounds[0]), end
            case ">=":
                return bounds[0], end
            case _:  # = and BETWEEN
                return bounds[0], just_after(bounds[-1])

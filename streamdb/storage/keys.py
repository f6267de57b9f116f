"""The one codec of stored keys.

    c table                                 the table's spec
    d source 0 letter                       a dead letter's summary; `d` alone, how many each source has
    e letter                                a dead letter, whole
    f name                                  a function's spec
    g start                                 a cleared range whose disk space is still to be reclaimed
    h table partition                       the head of a partition's log
    i table hash partition-key [sort-key]   an item
    i index hash index-key table-key        an entry of an index
    j global-table                          the last facts of a global table that is gone from here
    k consumer                              a consumer's checkpoint, or a local index's totals
    l table partition position              a change
    n table hash partition-key              the size of an item collection, with local indexes
    p package chunk                         part of a function's zip file
    q event                                 an asynchronous invocation that is still to be made
    r                                       the other regions, and the key for them
    s                                       the time in the newest stream label
    t generation token                      a transaction's receipt; `t` alone, the newest generation
    v table                                 a global table's closed, stable and floor times
    x ttl time table-key                    an item that is due to expire
    x trigger partition                     a trigger's open tumbling window
    y table time table-key                  a write that lost a conflict
    z table hash partition-key [sort-key]   a tombstone

Byte order is the order that DynamoDB promises, so a partition, a scan segment and a query are all ranges.
"""

import struct
from binascii import a2b_base64
from collections.abc import Callable

from xxhash import xxh3_64_digest

from streamdb.model import limits, numbers
from streamdb.model.errors import Invalid
from streamdb.model.schema import KEY_MISMATCH, IndexSchema, KeyAttribute, KeySchema, check_key_length
from streamdb.model.tables import HASH_SPACE, ConsumerSpec
from streamdb.model.values import Item

Range = tuple[bytes, bytes]
"""From a key, up to but not including another."""

CATALOG = b"c"
DEAD_LETTER_SUMMARIES = b"d"
DEAD_LETTERS = b"e"
FUNCTIONS = b"f"
GARBAGE = b"g"
_HEAD = b"h"
_ITEM = b"i"
_FAREWELL = b"j"
_CHECKPOINT = b"k"
LOG = b"l"
_COLLECTION_SIZE = b"n"
_PACKAGE = b"p"
QUEUED_EVENTS = b"q"
REGIONS = b"r"
STREAM_LABELS = b"s"
RECEIPTS = b"t"
_TIMES = b"v"
_CONSUMER_STATE = b"x"
_CONFLICT = b"y"
_TOMBSTONE = b"z"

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


def checkpoint_key(consumer_id: bytes) -> bytes:
    return _CHECKPOINT + consumer_id


def derived_range(consumer: ConsumerSpec) -> Range:
    """What a consumer has stored."""
    return prefix_range((_ITEM if consumer.kind == "index" else _CONSUMER_STATE) + consumer.id)


def expiry_key(ttl_id: bytes, due_micros: int, item_key: bytes = b"") -> bytes:
    return _CONSUMER_STATE + ttl_id + _POSITION.pack(due_micros) + item_key[_HASH_START:]


def window_key(trigger_id: bytes, partition: int) -> bytes:
    return _CONSUMER_STATE + trigger_id + _PARTITION.pack(partition)


def collection_sizes_range(table_id: bytes) -> Range:
    return prefix_range(_COLLECTION_SIZE + table_id)


def farewell_key(global_id: bytes) -> bytes:
    return _FAREWELL + global_id


def times_key(table_id: bytes) -> bytes:
    return _TIMES + table_id


def tombstone_key(item_key: bytes) -> bytes:
    return _TOMBSTONE + item_key[len(_ITEM) :]


def tombstones_range(table_id: bytes) -> Range:
    return prefix_range(_TOMBSTONE + table_id)


def conflict_key(table_id: bytes, time_micros: int | None = None, item_key: bytes = b"") -> bytes:
    time = b"" if time_micros is None else _POSITION.pack(time_micros)
    return _CONFLICT + table_id + time + item_key[_HASH_START:]


def receipt_prefix(generation: int) -> bytes:
    return RECEIPTS + _POSITION.pack(generation)


def package_prefix(package_id: bytes) -> bytes:
    return _PACKAGE + package_id


def dead_letter_prefix(source: str) -> bytes:
    return DEAD_LETTER_SUMMARIES + source.encode() + b"\x00"


def hash_of(item_key: bytes) -> int:
    return int.from_bytes(item_key[_HASH_START:ITEM_COLLECTION_PREFIX_BYTES])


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


def encode_value(attribute: KeyAttribute, content: str, is_partition: bool) -> bytes:
    encoded = _ENCODERS[attribute.type](content)
    if not 0 < len(encoded) <= limits.SORT_KEY_BYTES:
        check_key_length(attribute, len(encoded), is_partition)
    return encoded.replace(b"\x00", _ESCAPED_ZERO) + _TERMINATOR


class KeySpace:
    """The stored keys of one table or index. Values must be normalised."""

    def __init__(
        self, owner_id: bytes, schema: KeySchema | IndexSchema, ties: tuple[KeyAttribute, ...]
    ) -> None:
        self._prefix = _ITEM + owner_id
        self._partition_attributes = schema.partition_attributes
        self._sort_attributes = schema.sort_attributes
        self._ties = ties
        self.names = frozenset(attribute.name for attribute in schema.attributes + ties)
        self.everything = prefix_range(self._prefix)

    @classmethod
    def of_table(cls, table_id: bytes, schema: KeySchema) -> "KeySpace":
        return cls(table_id, schema, ties=())

    @classmethod
    def of_index(cls, index_id: bytes, schema: IndexSchema, table_schema: KeySchema) -> "KeySpace":
        return cls(
            index_id, schema, ties=tuple(a for a in table_schema.attributes if a not in schema.attributes)
        )

    def encode(self, key: Item) -> bytes:
        if len(key) != len(self.names):
            raise Invalid(KEY_MISMATCH)
        try:
            return self.key_in(key)
        except KeyError:
            raise Invalid(KEY_MISMATCH) from None

    def key_in(self, item: Item) -> bytes:
        """Raises KeyError if a key attribute is missing, or of another type."""
        encoded = b""
        for attribute in self._partition_attributes:
            encoded += encode_value(attribute, item[attribute.name][attribute.type], True)
        encoded = self._collection(encoded)
        for attribute in self._sort_attributes:
            encoded += encode_value(attribute, item[attribute.name][attribute.type], False)
        for attribute in self._ties:
            encoded += encode_value(attribute, item[attribute.name][attribute.type], True)
        return encoded

    def collection_size_key(self, item: Item) -> bytes:
        (attribute,) = self._partition_attributes
        collection = self._collection(encode_value(attribute, item[attribute.name][attribute.type], True))
        return _COLLECTION_SIZE + collection[len(_ITEM) :]

    def _collection(self, partition_key: bytes) -> bytes:
        return self._prefix + xxh3_64_digest(partition_key) + partition_key

    def hash_range(self, hash_start: int, hash_end: int) -> Range:
        end = self.everything[1] if hash_end == HASH_SPACE else self._prefix + hash_end.to_bytes(8)
        return self._prefix + hash_start.to_bytes(8), end

    def query_range(self, equal: list[str], operator: str | None, operands: list[str]) -> Range:
        """The keys whose first attributes have the given values, and whose next one meets a condition."""
        fixed = b""
        for attribute, content in zip(self._partition_attributes, equal, strict=False):
            fixed += encode_value(attribute, content, True)
        fixed = self._collection(fixed)
        sort_values = equal[len(self._partition_attributes) :]
        for attribute, content in zip(self._sort_attributes, sort_values, strict=False):
            fixed += encode_value(attribute, content, False)
        start, end = prefix_range(fixed)
        if operator is None:
            return start, end
        attribute = self._sort_attributes[len(sort_values)]
        bounds = [fixed + encode_value(attribute, operand, False) for operand in operands]
        low, high = bounds[0], prefix_range(bounds[-1])[1]
        match operator:
            case "begins_with":
                return prefix_range(low.removesuffix(_TERMINATOR))
            case "<":
                return start, low
            case "<=":
                return start, high
            case ">":
                return high, end
            case ">=":
                return low, end
            case _:  # = and BETWEEN
                return low, high

"""The keys of tables and indexes: which attributes make them, and what their values may be."""

from typing import Literal

from msgspec import Struct

from streamdb.model import limits
from streamdb.model.errors import EmptyKey, Invalid, invalid_parameter
from streamdb.model.values import Item, type_of

KeyType = Literal["B", "N", "S"]

KEY_MISMATCH = "The provided key element does not match the schema"


class KeyMismatch(Invalid):
    """An item's key is missing, or of another type."""


class KeyTooLong(Invalid):
    pass


class KeyAttribute(Struct, frozen=True):
    name: str
    type: KeyType


class KeySchema(Struct, frozen=True):
    partition: KeyAttribute
    sort: KeyAttribute | None = None

    @property
    def attributes(self) -> tuple[KeyAttribute, ...]:
        return (self.partition,) if self.sort is None else (self.partition, self.sort)

    @property
    def partition_attributes(self) -> tuple[KeyAttribute, ...]:
        return (self.partition,)

    @property
    def sort_attributes(self) -> tuple[KeyAttribute, ...]:
        return () if self.sort is None else (self.sort,)

    def key_of(self, item: Item) -> Item:
        """The key attributes of a normalised item."""
        key = {}
        for attribute in self.attributes:
            value = item.get(attribute.name)
            if value is None:
                raise invalid_parameter(f"Missing the key {attribute.name} in the item", KeyMismatch)
            if attribute.type not in value:
                raise invalid_parameter(
                    f"Type mismatch for key {attribute.name} "
                    f"expected: {attribute.type} actual: {type_of(value)}",
                    KeyMismatch,
                )
            key[attribute.name] = value
        return key


class IndexSchema(Struct, frozen=True):
    """Unlike a table's, each half of an index's key may have several attributes."""

    partition_attributes: tuple[KeyAttribute, ...]
    sort_attributes: tuple[KeyAttribute, ...]

    @property
    def attributes(self) -> tuple[KeyAttribute, ...]:
        return self.partition_attributes + self.sort_attributes


def empty_key(attribute: KeyAttribute, before: str = "", after: str = "") -> EmptyKey:
    kind = "string" if attribute.type == "S" else "binary"
    return EmptyKey(
        f"One or more parameter values are not valid. {before}The AttributeValue for a key attribute "
        f"cannot contain an empty {kind} value.{after}"
    )


def check_key_length(attribute: KeyAttribute, length_bytes: int, is_partition: bool) -> None:
    if length_bytes == 0:
        raise empty_key(attribute, after=f" Key: {attribute.name}")
    if is_partition and length_bytes > limits.PARTITION_KEY_BYTES:
        raise invalid_parameter(
            f"Size of hashkey has exceeded the maximum size limit of{limits.PARTITION_KEY_BYTES} bytes",
            KeyTooLong,
        )
    if not is_partition and length_bytes > limits.SORT_KEY_BYTES:
        raise invalid_parameter(
            f"Aggregated size of all range keys has exceeded the size limit of {limits.SORT_KEY_BYTES} bytes",
            KeyTooLong,
        )

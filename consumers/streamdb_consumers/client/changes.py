"""Changes and items with plain Python values."""

from binascii import a2b_base64
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct, json

from streamdb.model.changes import Cause, EventName
from streamdb.model.values import Item, Value, to_base64

PythonItem = dict[str, Any]
"""Its values are str, int, Decimal, bytes, bool, None, list, dict and set."""


class Transaction(Struct, frozen=True):
    id: str
    index: int
    count: int


class Change(Struct):
    kind: EventName
    key: PythonItem
    old: PythonItem | None
    new: PythonItem | None
    position: str
    """The Streams API's sequence number. For one item it only ever rises, as text and as a number."""
    time: float
    """Seconds since the epoch."""
    cause: Cause
    origin: str
    """The region that it was written in."""
    snapshot: bool
    """An item that was there already. It comes as an INSERT, with the time of its last write."""
    transaction: Transaction | None


_decode_typed = json.Decoder(Change).decode


def decode_change(data: bytes) -> Change:
    change = _decode_typed(data)
    to_python(change.key)
    if change.old is not None:
        to_python(change.old)
    if change.new is not None:
        to_python(change.new)
    return change


def to_python(item: dict[str, Any]) -> PythonItem:
    """In place."""
    for name, value in item.items():
        (tag,) = value
        item[name] = value[tag] if tag == "S" else _CONVERTERS[tag](value[tag])
    return item


def _number(text: str) -> int | Decimal:
    return Decimal(text) if "." in text else int(text)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "S": str,
    "N": _number,
    "B": a2b_base64,
    "BOOL": bool,
    "NULL": lambda _: None,
    "M": to_python,
    "L": lambda values: [_CONVERTERS[tag](value[tag]) for value in values for tag in value],
    "SS": set,
    "NS": lambda texts: set(map(_number, texts)),
    "BS": lambda texts: set(map(a2b_base64, texts)),
}


def typed_key(key: Mapping[str, Any]) -> Item:
    return {name: _typed_key_value(name, value) for name, value in key.items()}


def _typed_key_value(name: str, value: Any) -> Value:
    if isinstance(value, str):
        return {"S": value}
    if isinstance(value, bytes):
        return {"B": to_base64(value)}
    if type(value) in (int, Decimal):
        return {"N": str(value)}
    raise TypeError(f"The key {name} must be a str, bytes, an int or a Decimal, not {type(value).__name__}")

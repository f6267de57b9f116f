"""Attribute values in DynamoDB's wire form, such as `{"N": "1.5"}`.

Normalising gives each value one spelling: numbers and base64 are canonical and sets are sorted. After
it, `==` compares values, and equal items encode to equal bytes. Normalised values are shared between
items, so nothing changes one in place.
"""

import binascii
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypedDict

import msgspec

from streamdb.model import limits
from streamdb.model.errors import Invalid, Malformed, invalid_parameter
from streamdb.model.numbers import find_small
from streamdb.model.numbers import normalise as normalise_number

Value = dict[str, Any]
Item = dict[str, Value]

SET_TYPES = {"SS": "S", "NS": "N", "BS": "B"}
"""The type of each set's members."""
TYPES = frozenset({"S", "N", "B", "BOOL", "NULL", "L", "M", *SET_TYPES})

ORDER: dict[str, Callable[[str], Any]] = {"S": str, "N": Decimal, "B": binascii.a2b_base64}
"""A sort key for each ordered type. Code points sort as their UTF-8 bytes do."""

_CONTAINERS = {"M": dict, "L": list, **dict.fromkeys(SET_TYPES, list)}

_BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}

_ITEMS_WORTH_A_DECODER = 20
_WRONG_JSON_TYPE = "An AttributeValue holds a JSON value of the wrong type"

TOO_LARGE = "Item size has exceeded the maximum allowed size"
TOO_LARGE_TO_UPDATE = "Item size to update has exceeded the maximum allowed size"
NESTED_TOO_DEEPLY = (
    "Nesting Levels have exceeded supported limits: "
    "Attributes in the item have nested levels beyond supported limit"
)

encode_item: Callable[[Item], bytes] = msgspec.json.Encoder(order="sorted").encode
decode_item: Callable[[bytes], Item] = msgspec.json.Decoder().decode
_split_item: Callable[[bytes], dict[str, Any]] = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def open_item(json: bytes, names: Iterable[str]) -> Item:
    """Decode only the named attributes. The others can be left out or encoded again, but not looked into."""
    item = _split_item(json)
    for name in names:
        if name in item:
            item[name] = decode_item(item[name])
    return item


def pick_attributes(json: bytes, names: Iterable[str]) -> Item:
    """Decode those of the named attributes that an item has, and leave the others out."""
    item = _split_item(json)
    return {name: decode_item(item[name]) for name in names if name in item}


def pick_from_each(jsons: list[bytes], names: frozenset[str]) -> list[Item]:
    """A decoder that is made for the names skips the others three times as fast, but making it is slow."""
    if len(jsons) < _ITEMS_WORTH_A_DECODER:
        return [pick_attributes(json, names) for json in jsons]
    return list(map(picker_of(names), jsons))


@lru_cache(maxsize=256)
def picker_of(names: frozenset[str]) -> Callable[[bytes], Item]:
    if not all(map(str.isascii, names)):  # msgspec would never find these in a TypedDict.
        return lambda json: pick_attributes(json, names)
    shape = TypedDict("shape", dict.fromkeys(names, Any), total=False)  # type: ignore[misc]
    return msgspec.json.Decoder(shape).decode  # type: ignore[return-value]


def type_of(value: Value) -> str:
    (tag,) = value
    return tag


def utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def to_base64(raw: bytes) -> str:
    return binascii.b2a_base64(raw, newline=False).decode()


def sorted_set(tag: str, members: Any) -> list[str]:
    return sorted(members) if tag == "SS" else sorted(members, key=ORDER[SET_TYPES[tag]])


def normalise_item(item: Item) -> int:
    """Validate and normalise attributes in place, and return their size in bytes."""
    try:
        return _normalise_map(item, 1)
    except (AttributeError, LookupError, TypeError):
        # Letting a wrong JSON type trip over its first use is much cheaper than testing for it.
        raise Malformed(_WRONG_JSON_TYPE) from None


def normalise_values(values: list[Value]) -> None:
    try:
        _normalise_values(values, 1)
    except (AttributeError, LookupError, TypeError):
        raise Malformed(_WRONG_JSON_TYPE) from None


def check_attribute_name(name: str) -> None:
    if not name:
        raise invalid_parameter("Empty attribute name")
    if utf8_length(name) > limits.ATTRIBUTE_NAME_BYTES:
        raise invalid_parameter(
            f"Attribute name is too large, must be less than {limits.ATTRIBUTE_NAME_BYTES + 1} bytes"
        )


def _normalise_map(attributes: Item, level: int) -> int:
    names = "".join(attributes)
    size = len(names) if names.isascii() else len(names.encode())
    if size > limits.ATTRIBUTE_NAME_BYTES or "" in attributes:
        for name in attributes:
            check_attribute_name(name)
    return size + _normalise_values(attributes.values(), level)


def _normalise_values(values: Any, level: int) -> int:
    """The hottest loop of a write, so the commonest types come first and are handled inline."""
    if level > limits.NESTING_LEVELS and values:
        raise Invalid(NESTED_TOO_DEEPLY)
    size = 0
    for value in values:
        try:
            (tag,) = value
        except (TypeError, ValueError):
            tag = _only_type({} if value is None else value)
        if (content := value[tag]) is None:
            _only_type(value)
        if tag == "S":
            size += len(content) if content.isascii() else len(content.encode())
        elif tag == "N":
            value[tag], number_size = find_small(content) or normalise_number(content)
            size += number_size
        elif (tag == "BOOL" and type(content) is bool) or (tag == "NULL" and content is True):
            size += 1
        elif tag == "B":
            value[tag], binary_size = _normalise_binary(content)
            size += binary_size
        elif type(content) is _CONTAINERS.get(tag):
            # An update can repeat a large value many times, so give up early on what can never fit.
            if size + len(content) > limits.SUBSTITUTION_BYTES or len(content) > limits.ITEM_BYTES:
                raise Invalid(TOO_LARGE)
            if tag == "M":
                size += 3 + len(content) + _normalise_map(content, level + 1)
            elif tag == "L":
                size += 3 + len(content) + _normalise_values(content, level + 1)
            else:
                size += _normalise_set(value, tag, content)
        elif tag in ("BOOL", "NULL"):
            value[tag] = _spelled_boolean(tag, content)
            size += 1
        else:
            raise Malformed(f"The {_only_type(value)} of an AttributeValue is of the wrong JSON type")
    return size


def _spelled_boolean(tag: str, content: Any) -> bool:
    """DynamoDB reads a few strings as booleans, and clients that write their own JSON rely on it."""
    truth = content if content is False else _BOOLEAN_WORDS[content.lower()]
    if tag == "NULL" and not truth:
        raise invalid_parameter("Null attribute value types must have the value of true")
    return truth


def _only_type(value: Value) -> str:
    """Drop the members that DynamoDB treats as absent, and name the one that must be left."""
    present = {tag: content for tag, content in value.items() if tag in TYPES and content is not None}
    if len(present) != 1:
        problem = "has more than one datatypes set" if present else "is empty"
        raise Invalid(
            f"Supplied AttributeValue {problem}, must contain exactly one of the supported datatypes"
        )
    value.clear()
    value.update(present)
    return type_of(value)


def _normalise_binary(text: str) -> tuple[str, int]:
    try:
        raw = binascii.a2b_base64(text, strict_mode=True)
    except ValueError as error:
        raise Malformed(f"A binary value is not valid Base64: {error}") from None
    # Only padded Base64 has spare bits, and so more than one spelling.
    return (to_base64(raw) if text.endswith("=") else text), len(raw)


_EMPTY_SET = {
    "SS": "An string set  may not be empty",
    "NS": "An number set  may not be empty",
    "BS": "Binary sets should not be empty",
}


def _normalise_set(value: Value, tag: str, given: list[str]) -> int:
    if not given:
        raise invalid_parameter(_EMPTY_SET[tag])
    if tag == "SS":
        members, size = given, utf8_length("".join(given))
    else:
        members, size = [], 0
        for text in given:
            member, member_size = (
                _normalise_binary(text) if tag == "BS" else find_small(text) or normalise_number(text)
            )
            members.append(member)
            size += member_size
    if len(set(members)) != len(members):
        raise invalid_parameter(f"Input collection [{', '.join(given)}] contains duplicates.")
    value[tag] = sorted_set(tag, members)
    return size

"""Items as plain JSON, without loss in either direction.

Strings, numbers, booleans, null, lists and maps are themselves. What JSON lacks is an object with one tag:
`{"$b": base64}`, `{"$ss": [...]}`, `{"$ns": [...]}` and `{"$bs": [...]}`. A map that would look like one of
those is wrapped in `{"$m": {...}}`.
"""

from typing import Any

from msgspec import Raw, json

from streamdb.model import limits
from streamdb.model.errors import Invalid
from streamdb.model.values import NESTED_TOO_DEEPLY, Item, Value, decode_item

_TAGS = {"$b": "B", "$ss": "SS", "$ns": "NS", "$bs": "BS", "$m": "M"}


class Number:
    """A JSON number's text, which a float would round."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __float__(self) -> float:
        return float(self.text)


DECODER = json.Decoder(float_hook=Number)
_encode = json.Encoder().encode


def plain_json(stored_json: bytes) -> bytes:
    return _encode(to_plain(decode_item(stored_json)))


def to_plain(item: Item) -> dict[str, Any]:
    """For msgspec to encode."""
    # The commonest types save a call.
    return {
        name: value["S"] if "S" in value else Raw(value["N"]) if "N" in value else _plain_value(value)
        for name, value in item.items()
    }


def _plain_value(value: Value) -> Any:
    ((tag, content),) = value.items()
    match tag:
        case "S" | "BOOL":
            return content
        case "N":
            return Raw(content)
        case "NULL":
            return None
        case "L":
            return [_plain_value(element) for element in content]
        case "M":
            return {"$m": to_plain(content)} if is_tagged(content) else to_plain(content)
        case "NS":
            return {"$ns": list(map(Raw, content))}
        case _:
            return {f"${tag.lower()}": content}


def is_tagged(members: dict[str, Any]) -> bool:
    return len(members) == 1 and next(iter(members)) in _TAGS


def from_plain(members: dict[str, Any], level: int = 1) -> Item:
    """From what `DECODER` gives. The item is still to be normalised."""
    return {name: value_from_plain(member, level) for name, member in members.items()}


def value_from_plain(plain: Any, level: int = 1) -> Value:
    if level > limits.NESTING_LEVELS:
        raise Invalid(NESTED_TOO_DEEPLY)
    match plain:
        case str():
            return {"S": plain}
        case bool():
            return {"BOOL": plain}
        case None:
            return {"NULL": True}
        case list():
            return {"L": [value_from_plain(element, level + 1) for element in plain]}
        case dict():
            return _from_tagged(plain, level) if is_tagged(plain) else {"M": from_plain(plain, level + 1)}
        case _:
            return {"N": plain.text if isinstance(plain, Number) else str(plain)}


def _from_tagged(plain: dict[str, Any], level: int) -> Value:
    ((tag, content),) = plain.items()
    match tag, content:
        case "$m", dict():
            return {"M": from_plain(content, level + 1)}
        case "$b", str():
            return {"B": content}
        case "$ss" | "$bs", list() if all(type(member) is str for member in content):
            return {_TAGS[tag]: content}
        case "$ns", list() if all(type(member) in (int, Number) for member in content):
            return {"NS": [value_from_plain(member)["N"] for member in content]}
    expected = {"$m": "an object", "$b": "a Base64 string", "$ns": "a list of numbers"}
    raise Invalid(f'"{tag}" must hold {expected.get(tag, "a list of strings")}')


def merge_patch(item: Item, patch: dict[str, Any], level: int = 1) -> Item:
    """RFC 7396: null removes, an object merges into a map, and anything else replaces."""
    if level > limits.NESTING_LEVELS and patch:
        raise Invalid(NESTED_TOO_DEEPLY)
    merged = item.copy()
    for name, change in patch.items():
        if change is None:
            merged.pop(name, None)
        elif isinstance(change, dict) and not is_tagged(change):
            merged[name] = {"M": merge_patch(item.get(name, {}).get("M", {}), change, level + 1)}
        else:
            merged[name] = value_from_plain(change, level)
    return merged

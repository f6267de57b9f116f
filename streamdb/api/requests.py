"""Decoding requests.

A request is a struct whose annotations carry its constraints, so msgspec checks a good one at C speed. Only
a bad one is read a second time, to list what is wrong with it in DynamoDB's words.
"""

import re
from collections.abc import Iterator
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import FieldInfo

from streamdb.model import limits
from streamdb.model.errors import Invalid, Malformed, Refusal
from streamdb.model.values import NESTED_TOO_DEEPLY


class Shape(Struct, rename="pascal", forbid_unknown_fields=True, kw_only=True, gc=False):
    """A request, or a part of one. A member that streamdb does not know is refused, never ignored."""


TableName = Annotated[str, Meta(min_length=3, max_length=255, pattern=r"\A[a-zA-Z0-9_.-]+\Z")]
_TABLE_REFERENCE = r"\A(?:[a-zA-Z0-9_.-]{3,255}\Z|arn:)"
_is_table_reference = re.compile(_TABLE_REFERENCE).match
TableReference = Annotated[str, Meta(max_length=1024, pattern=_TABLE_REFERENCE)]
"""A name or an ARN."""
Attributes = dict[str, Any]
"""An item, a key or `:values`, still to be normalised."""
ListingLimit = Annotated[int, Meta(ge=1, le=limits.LISTING_ENTRIES)]
CapacityReport = Literal["INDEXES", "TOTAL", "NONE"]
CollectionReport = Literal["SIZE", "NONE"]

R = TypeVar("R", bound=Shape)

_WRONG_JSON_TYPE = re.compile(r"Expected `[^`]+`, got `(?!null)")
_MAX_VIOLATIONS = 10


class RequestDecoder(Generic[R]):
    def __init__(self, shape: type[R]) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape).decode

    def decode(self, body: bytes) -> R:
        try:
            return self._decode(body)
        except msgspec.ValidationError as error:
            raise _explain(decode_json(body), self._shape, error) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise _unreadable(error) from None


def convert(members: dict[str, Any], shape: type[R]) -> R:
    """A request from its wire members, checked as if it had come over the wire."""
    try:
        return msgspec.convert(members, shape)
    except msgspec.ValidationError as error:
        raise _explain(members, shape, error) from None


def check_table_reference(text: str) -> None:
    """For one that comes inside a statement."""
    if not _is_table_reference(text):
        raise violated(*_violations(text, TableName, "tableName"))


def decode_json(body: bytes, decoder: msgspec.json.Decoder[Any] | None = None) -> Any:
    try:
        return decoder.decode(body) if decoder else msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _unreadable(error) from None


def _unreadable(error: Exception) -> Refusal:
    if isinstance(error, RecursionError):
        return Invalid(NESTED_TOO_DEEPLY)
    if isinstance(error, UnicodeError):
        return Malformed("The request is not valid UTF-8")
    return Malformed(f"The request is not valid JSON: {error}")


def violation(shown_value: str | None, path: str, constraint: str) -> str:
    value = "Value" if shown_value is None else f"Value {shown_value}"
    return f"{value} at '{path}' failed to satisfy constraint: {constraint}"


def violated(*violations: str) -> Invalid:
    count = "1 validation error" if len(violations) == 1 else f"{len(violations)} validation errors"
    return Invalid(f"{count} detected: {'; '.join(violations)}")


def _explain(request: Any, shape: type[Shape], error: msgspec.ValidationError) -> Refusal:
    if not _WRONG_JSON_TYPE.match(str(error)):
        found = [
            text for text, _ in zip(_violations(request, shape, ""), range(_MAX_VIOLATIONS), strict=False)
        ]
        # DynamoDB checks the table's name before anything else.
        if found := [text for text in found if " at 'tableName' failed" in text] or found:
            return violated(*found)
    return Malformed(str(error))


def _violations(value: Any, annotation: Any, path: str) -> Iterator[str]:
    if annotation == TableReference and not str(value).startswith("arn:"):
        annotation = TableName
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        if value is not None:
            (present,) = (argument for argument in arguments if argument is not NoneType)
            yield from _violations(value, present, path)
    elif annotation is Any:
        return
    elif value is None:
        yield violation("null", path, "Member must not be null")
    elif origin is Annotated:
        for constraint in _broken_constraints(value, arguments[1], path):
            yield violation(_shown(value, arguments[0]), path, f"Member must {constraint}")
        yield from _violations(value, arguments[0], path)
    elif origin is Literal and value not in arguments:
        yield violation(_shown(value), path, f"Member must satisfy enum value set: [{', '.join(arguments)}]")
    elif origin is list and isinstance(value, list):
        for number, element in enumerate(value, 1):
            yield from _violations(element, arguments[0], f"{path}.{number}.member")
    elif origin is dict and isinstance(value, dict) and arguments[1] is not Any:
        for key, member in value.items():
            yield from _violations(key, arguments[0], path)
            yield from _violations(member, arguments[1], f"{path}.{key}.member")
    elif origin is None and issubclass(annotation, Shape) and isinstance(value, dict):
        fields = _fields(annotation)
        if unknown := [name for name in value if name not in fields]:
            raise Invalid(f"streamdb does not support the parameter {', '.join(unknown)}")
        for name, field in fields.items():
            member_path = f"{path}.{name[0].lower()}{name[1:]}".removeprefix(".")
            yield from _violations(value.get(name), field.type, member_path)


@cache
def _fields(shape: type[Shape]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(shape)}


def _broken_constraints(value: Any, meta: Meta, path: str) -> Iterator[str]:
    if path == "tableName" and value == "":
        yield "have length greater than or equal to 1"
    elif isinstance(value, int | float):
        if meta.ge is not None and value < meta.ge:
            yield f"have value greater than or equal to {meta.ge}"
        if meta.le is not None and value > meta.le:
            yield f"have value less than or equal to {meta.le}"
    else:
        if meta.pattern and isinstance(value, str) and not re.search(meta.pattern, value):
            yield f"satisfy regular expression pattern: {meta.pattern[2:-2]}"
        if meta.min_length is not None and len(value) < meta.min_length:
            yield f"have length greater than or equal to {meta.min_length}"
        if meta.max_length is not None and len(value) > meta.max_length:
            yield f"have length less than or equal to {meta.max_length}"


def _shown(value: Any, annotation: Any = None) -> str:
    """As Java prints it. Only a short list of scalars or flat shapes is ever quoted whole."""
    if isinstance(value, list) and get_origin(annotation) is list:
        name = get_args(annotation)[0].__name__
        return f"'[{', '.join(_shown_element(element, name) for element in value[:_MAX_VIOLATIONS])}]'"
    return f"'{_flat(value)}'"


def _shown_element(element: Any, shape_name: str) -> str:
    if not isinstance(element, dict):
        return _flat(element)
    members = (f"{key[:1].lower()}{key[1:]}={_flat(member)}" for key, member in element.items())
    return f"{shape_name}({', '.join(members)})"


def _flat(value: Any) -> str:
    return "..." if isinstance(value, list | dict) else str(value)

"""What Lambda's routes share: names, pages, and members that are only echoed."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

from fastapi import APIRouter, Query
from msgspec import Meta, Struct, structs, to_builtins

from streamdb.api.service import ACCOUNT_ID
from streamdb.gateway.rest.routing import new_router
from streamdb.model import limits
from streamdb.model.errors import Invalid, NotFound
from streamdb_consumers.functions.registry import Functions

Arn = Annotated[str, Meta(max_length=2048)]
Tags = Annotated[
    dict[Annotated[str, Meta(min_length=1, max_length=128)], Annotated[str, Meta(max_length=256)]],
    Meta(max_length=limits.TAGS),
]
Qualifier = Annotated[str | None, Query(alias="Qualifier")]
Marker = Annotated[str, Query(alias="Marker")]
MaxItems = Annotated[int | None, Query(alias="MaxItems", ge=1, le=10_000)]

S = TypeVar("S", bound=Struct)
T = TypeVar("T")

_parse_function = re.compile(
    r"(?:arn:[\w-]+:lambda:(?P<region>[\w-]+):)?(?:(?P<account>\d{12}):)?(?:function:)?"
    r"(?P<name>[\w-]{1,64})(?::(?P<qualifier>[\w$.-]+))?",
    re.ASCII,
).fullmatch


def lambda_router() -> APIRouter:
    return new_router(None, prefix="", needs_admin=True)


def function_name(functions: Functions, given: str, qualifier: str | None = None) -> str:
    """From a name, an ARN or a part of one. Only `$LATEST` exists."""
    match = _parse_function(unquote(given))
    if match is None:
        raise Invalid(
            f"{given!r} is not a function's ARN, or a name of up to 64 letters, digits, '-' and '_'"
        )
    if match["region"] not in (None, functions.service.region) or match["account"] not in (None, ACCOUNT_ID):
        raise NotFound(f"Function not found: {match[0]}")
    for each in (match["qualifier"], qualifier):
        if each not in (None, "$LATEST"):
            raise NotFound(f"Function not found: {functions.arn(match['name'])}:{each}")
    return match["name"]


def page_of(named: Mapping[str, T], marker: str, max_items: int) -> tuple[list[T], str | None]:
    """Also returns the marker of the next page, if there is one."""
    names = sorted(name for name in named if name > marker)
    return [named[name] for name in names[:max_items]], names[max_items - 1] if names[max_items:] else None


def with_given(target: S, **members: Any) -> S:
    return structs.replace(target, **{name: value for name, value in members.items() if value is not None})


def given_members(request: Struct, shape: type[Struct]) -> dict[str, Any]:
    """Those of a base shape, under their names on the wire."""
    values = {field.encode_name: getattr(request, field.name) for field in structs.fields(shape)}
    return {name: to_builtins(value) for name, value in values.items() if value is not None}

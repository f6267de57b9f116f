"""ETags, and the conditional requests of RFC 9110. An item's tag is its version."""

from collections.abc import Mapping

from streamdb.model.errors import ConditionFailed
from streamdb.storage.records import ItemRecord, item_version

PARAMETERS = [
    {"name": name, "in": "header", "schema": {"type": "string"}, "description": description}
    for name, description in (
        ("If-Match", "Go ahead only if the item has one of these ETags, or with `*` if it exists."),
        ("If-None-Match", "Go ahead only if the item has none of these ETags, or with `*` if it is missing."),
    )
]
"""For OpenAPI."""


def etag(record: ItemRecord) -> str:
    return f'"{item_version(record):x}"'


class Preconditions:
    def __init__(self, headers: Mapping[str, str]) -> None:
        self._if_match = headers.get("if-match")
        self._if_none_match = headers.get("if-none-match", "").replace("W/", "")

    def check(self, record: ItemRecord | None) -> None:
        if not self._is_expected(record) or _matches(self._if_none_match, record):
            raise ConditionFailed

    def is_cached(self, record: ItemRecord) -> bool:
        return self._is_expected(record) and _matches(self._if_none_match, record)

    def _is_expected(self, record: ItemRecord | None) -> bool:
        return self._if_match is None or _matches(self._if_match, record)


def _matches(header: str, record: ItemRecord | None) -> bool:
    if record is None or not header:
        return False
    # A shell strips a tag's quotes unless they are quoted again, so they are optional.
    tags = {tag.strip(' \t"') for tag in header.split(",")}
    return "*" in tags or etag(record).strip('"') in tags

"""Pieces that several replies share."""

from typing import Any

from msgspec import json

from streamdb.expressions import Projection
from streamdb.model.values import encode_item, pick_attributes
from streamdb.storage.records import ItemRecord, item_json


def projected_json(record: ItemRecord, projection: Projection | None) -> bytes:
    stored = item_json(record)
    return (
        stored
        if projection is None
        else encode_item(projection(pick_attributes(stored, projection.attributes)))
    )


def encode_present(members: dict[str, Any]) -> bytes:
    return json.encode(present(members))


def present(members: dict[str, Any]) -> dict[str, Any]:
    """DynamoDB leaves a member out rather than send null."""
    return {name: value for name, value in members.items() if value is not None}

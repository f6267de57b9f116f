"""Pieces that several replies share."""

from collections.abc import Mapping
from typing import Any

from msgspec import json

from streamdb import capacity
from streamdb.api.requests import CapacityReport
from streamdb.engine.table import Outcome
from streamdb.expressions import Projection
from streamdb.model.values import encode_item, open_item
from streamdb.storage.records import ItemRecord, item_json, item_size

REPORTED = ("TOTAL", "INDEXES")
"""The values of ReturnConsumedCapacity that ask for a report."""


def projected_json(record: ItemRecord, projection: Projection | None) -> bytes:
    stored = item_json(record)
    return stored if projection is None else encode_item(projection(open_item(stored, projection.attributes)))


def write_units(outcome: Outcome) -> float:
    return capacity.write_units(max(map(item_size, outcome)))


def with_capacity(reply: bytes, report: CapacityReport | None, table_name: str, units: float) -> bytes:
    return _with_member(reply, b"ConsumedCapacity", _consumed(report, table_name, units))


def with_capacities(reply: bytes, report: CapacityReport | None, units: Mapping[str, float]) -> bytes:
    consumed = [_consumed(report, table_name, table_units) for table_name, table_units in units.items()]
    return _with_member(reply, b"ConsumedCapacity", consumed)


def _consumed(report: CapacityReport | None, table_name: str, units: float) -> dict[str, Any]:
    consumed: dict[str, Any] = {"TableName": table_name, "CapacityUnits": units}
    if report == "INDEXES":
        consumed["Table"] = {"CapacityUnits": units}
    return consumed


def _with_member(reply: bytes, name: bytes, value: object) -> bytes:
    return b'%b%b"%b":%b}' % (reply[:-1], b"" if reply == b"{}" else b",", name, json.encode(value))


def encode_present(members: dict[str, Any]) -> bytes:
    return json.encode(present(members))


def present(members: dict[str, Any]) -> dict[str, Any]:
    """DynamoDB leaves a member out rather than send null."""
    return {name: value for name, value in members.items() if value is not None}

"""ConsumedCapacity: what a request would have cost on AWS."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import json

from streamdb import capacity
from streamdb.api.requests import CapacityReport
from streamdb.engine.indexes import Entry, Index
from streamdb.engine.table import Outcome, Table
from streamdb.storage.records import ItemRecord, item_json, item_size

REPORTED = ("TOTAL", "INDEXES")
"""The values of ReturnConsumedCapacity that ask for a report."""


class Consumption:
    """The units of one table and its indexes."""

    def __init__(self, table: Table, report: CapacityReport | None) -> None:
        self._table = table
        self._report = report
        self._table_units = 0.0
        self._index_units: dict[str, float] = defaultdict(float)

    def read(self, size_bytes: int, consistent: bool | None, index: Index | None = None) -> "Consumption":
        units = capacity.read_units(size_bytes, consistent)
        if index is None:
            self._table_units += units
        else:
            self._index_units[index.spec.name] += units
        return self

    def write(self, outcome: Outcome) -> "Consumption":
        self._table_units += capacity.write_units(max(map(item_size, outcome)))
        for name, index in self._table.indexes.items():
            old, new = (_entry(index, record) for record in outcome)
            if old != new:
                units = [capacity.write_units(entry[2]) for entry in (old, new) if entry]
                self._index_units[name] += max(units) if old and new and old[0] == new[0] else sum(units)
        return self

    def describe(self) -> dict[str, Any]:
        total = self._table_units + sum(self._index_units.values())
        described: dict[str, Any] = {"TableName": self._table.spec.name, "CapacityUnits": total}
        if self._report == "INDEXES":
            described["Table"] = {"CapacityUnits": self._table_units}
            if self._index_units:
                described["GlobalSecondaryIndexes"] = {
                    name: {"CapacityUnits": units} for name, units in self._index_units.items()
                }
        return described

    def added_to(self, reply: bytes) -> bytes:
        return _with_capacity(reply, self.describe())


def all_added_to(reply: bytes, consumptions: Iterable[Consumption]) -> bytes:
    return _with_capacity(reply, [each.describe() for each in consumptions])


def _with_capacity(reply: bytes, consumed: object) -> bytes:
    return b'%b%b"ConsumedCapacity":%b}' % (
        reply[:-1],
        b"" if reply == b"{}" else b",",
        json.encode(consumed),
    )


def _entry(index: Index, record: ItemRecord | None) -> Entry | None:
    return None if record is None else index.entry_of(item_json(record), item_size(record))

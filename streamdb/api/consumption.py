"""What a reply can report beside its result: the capacity that it would have cost on AWS, and the size of the
item collections that it wrote to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import json

from streamdb import capacity
from streamdb.api.requests import CapacityReport
from streamdb.engine.decisions import Outcome
from streamdb.engine.indexes import Index
from streamdb.engine.local_indexes import LocalIndex
from streamdb.engine.pages import Page
from streamdb.engine.table import Table
from streamdb.model.limits import GB
from streamdb.model.values import Item
from streamdb.storage.records import item_size

REPORTED = ("TOTAL", "INDEXES")
"""The values of ReturnConsumedCapacity that ask for a report."""


class Consumption:
    """The units of one table and its indexes."""

    def __init__(self, table_name: str, report: CapacityReport | None, is_transaction: bool = False) -> None:
        """The name is as the request gave it, so it may be an ARN."""
        self._table_name, self._report, self._is_transaction = table_name, report, is_transaction
        self._has_written = False
        self._table_units = 0.0
        self._index_units: dict[Index, float] = defaultdict(float)

    def read(self, size_bytes: int, consistent: bool | None = True) -> "Consumption":
        self._table_units += capacity.read_units(size_bytes, consistent) * (1 + self._is_transaction)
        return self

    def read_page(self, page: Page, consistent: bool | None) -> "Consumption":
        size_bytes = sum(map(item_size, page.rows))
        if page.index is None:
            return self.read(size_bytes, consistent)
        self._index_units[page.index] += capacity.read_units(size_bytes, consistent)
        for fetched_bytes in page.fetched_sizes:
            self.read(fetched_bytes, consistent)
        return self

    def write(self, table: Table, outcome: Outcome) -> "Consumption":
        """A transaction doubles the table's part only."""
        self._has_written = True
        self._table_units += capacity.write_units(max(map(item_size, outcome))) * (1 + self._is_transaction)
        for index in table.all_indexes.values():
            old, new = map(index.entry_for, outcome)
            if old != new:
                units = [capacity.write_units(entry[2]) for entry in (old, new) if entry]
                self._index_units[index] += max(units) if old and new and old[0] == new[0] else sum(units)
        return self

    def describe(self) -> dict[str, Any]:
        total = self._table_units + sum(self._index_units.values())
        described: dict[str, Any] = {"TableName": self._table_name, **self._capacity(total)}
        if self._report == "INDEXES":
            described["Table"] = self._capacity(self._table_units)
            for index, units in self._index_units.items():
                kind = "LocalSecondaryIndexes" if isinstance(index, LocalIndex) else "GlobalSecondaryIndexes"
                described.setdefault(kind, {})[index.spec.name] = self._capacity(units)
        return described

    def _capacity(self, units: float) -> dict[str, float]:
        if not self._is_transaction:
            return {"CapacityUnits": units}
        return {
            "CapacityUnits": units,
            "WriteCapacityUnits" if self._has_written else "ReadCapacityUnits": units,
        }

    def added_to(self, reply: bytes) -> bytes:
        return with_member(reply, "ConsumedCapacity", self.describe())


class Consumptions(dict[str, Consumption]):
    """By the table's name."""

    def __init__(self, report: CapacityReport | None, is_transaction: bool = False) -> None:
        self._report, self._is_transaction = report, is_transaction

    def __missing__(self, table_name: str) -> Consumption:
        self[table_name] = Consumption(table_name, self._report, self._is_transaction)
        return self[table_name]

    def write_all(self, names: Iterable[str], tables: Iterable[Table], outcomes: Iterable[Outcome]) -> None:
        if self._report in REPORTED:
            for name, table, outcome in zip(names, tables, outcomes, strict=True):
                self[name].write(table, outcome)

    def added_to(self, reply: bytes) -> bytes:
        if self._report not in REPORTED:
            return reply
        return with_member(reply, "ConsumedCapacity", [each.describe() for each in self.values()])


def collection_metrics(table: Table, key: Item) -> dict[str, Any] | None:
    """Only a table with local indexes has item collections."""
    if table.local_indexes is None:
        return None
    name, whole_gb = table.spec.schema.partition.name, table.local_indexes.collection_bytes(key) // GB
    return {"ItemCollectionKey": {name: key[name]}, "SizeEstimateRangeGB": [float(whole_gb), whole_gb + 1.0]}


def with_all_collection_metrics(reply: bytes, written: Sequence[tuple[str, Table, Item]]) -> bytes:
    by_table: dict[str, list[dict[str, Any]]] = {}
    for name, table, key in written:
        if (metrics := collection_metrics(table, key)) and metrics not in by_table.setdefault(name, []):
            by_table[name].append(metrics)
    return with_member(reply, "ItemCollectionMetrics", by_table or None)


def with_member(reply: bytes, name: str, value: object) -> bytes:
    if value is None:
        return reply
    return b'%b%b"%b":%b}' % (reply[:-1], b"" if reply == b"{}" else b",", name.encode(), json.encode(value))

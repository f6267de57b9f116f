"""One page of a query or a scan, read in slices that let other requests through."""

import asyncio
import sys
from collections.abc import Callable

from msgspec import Struct

from streamdb.engine.indexes import Index
from streamdb.engine.pacing import Pacer
from streamdb.engine.table import Table
from streamdb.expressions import Test
from streamdb.model import limits
from streamdb.model.errors import TableNotFound
from streamdb.model.values import Item, encode_item, pick_attributes, pick_from_each
from streamdb.storage import keys
from streamdb.storage.records import ITEM_JSON_START, ItemRecord, item_json, item_size

_FETCH_UNIT_BYTES = 4 * limits.KB


class Selection(Struct, frozen=True, gc=False):
    """Which rows a read wants, and what of them."""

    test: Test | None
    values: Item
    projection: Callable[[Item], Item] | None
    attributes: frozenset[str]
    """Those that the test and the projection look at."""
    fetches: bool = False
    """Whether it needs more of an item than its entry in a local index holds."""


class Page:
    def __init__(self, table: Table, index: Index | None, selection: Selection, max_rows: int | None) -> None:
        self.table, self.index, self._selection = table, index, selection
        self.source = index or table
        self._rows_left, self._bytes_left = max_rows or sys.maxsize, limits.PAGE_BYTES
        self.items: list[bytes] = []
        self.rows: list[ItemRecord] = []
        """All that were read, before the test."""
        self.fetched_sizes: list[int] = []
        self.is_full = False

    @property
    def last_key(self) -> Item:
        return pick_attributes(item_json(self.rows[-1]), self.source.keys.names)

    async def read(self, key_range: keys.Range, reverse: bool) -> None:
        """Until the range ends, or the page is full."""
        table, (start, end) = self.table, key_range
        if self.index is None and keys.in_one_collection(start, end):
            table.partition_of(start).note_read(start)
        while True:
            # A record is longer than its item's size, so a slice never passes the item that fills the page.
            max_rows, max_bytes = (
                min(self._rows_left, limits.SLICE_ROWS),
                min(self._bytes_left, limits.SLICE_BYTES),
            )
            rows, last_key = await table.group.read(start, end, max_rows, max_bytes, reverse)
            if table.spec.deleted or (self.index is not None and self.index.is_removed):
                raise TableNotFound(table.spec.name)
            await self._take(rows)
            if last_key is None or self.is_full:
                return
            start, end = (start, last_key) if reverse else (keys.just_after(last_key), end)
            await asyncio.sleep(0)

    async def read_item(self, stored_key: bytes) -> None:
        if (record := await self.table.get(stored_key)) is not None:
            await self._take([record])

    async def _take(self, rows: list[ItemRecord]) -> None:
        selection, found = self._selection, rows
        if selection.fetches:
            rows, found = await self._fetch(rows)
        self.rows += rows
        self._rows_left -= len(rows)
        self._bytes_left -= sum(map(item_size, rows))
        self.is_full = self._rows_left == 0 or self._bytes_left <= 0

        stored, test, projection = (
            [row[ITEM_JSON_START:] for row in found],
            selection.test,
            selection.projection,
        )
        if test is None and projection is None:
            self.items += stored
            return
        values, items, pacer = selection.values, self.items, Pacer()
        for json, item in zip(stored, pick_from_each(stored, selection.attributes), strict=True):
            if test is None or test(item, values):
                items.append(json if projection is None else encode_item(projection(item)))
            if pacer.is_due():  # A filter's cost has little to do with the size of its rows.
                await pacer.pause()

    async def _fetch(self, entries: list[ItemRecord]) -> tuple[list[ItemRecord], list[ItemRecord]]:
        """The entries that fit the page with their items, and those items."""
        assert self.index is not None
        items = []
        for count, entry in enumerate(entries, 1):
            key = pick_attributes(item_json(entry), self.index.keys.names)
            record = await self.table.get(self.table.keys.key_in(key))
            # Waiting for a commit may have let a write through, which has moved the item in the index.
            if record is not None and pick_attributes(item_json(record), self.index.keys.names) == key:
                items.append(record)
            self.fetched_sizes.append(item_size(record))
            self._bytes_left -= -(-item_size(record) // _FETCH_UNIT_BYTES) * _FETCH_UNIT_BYTES
            if self._bytes_left <= 0:
                return entries[:count], items
        return entries, items

"""One page of a query or a scan, read in slices that let other requests through."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from functools import partial

from msgspec import Struct

from streamdb.engine.indexes import Index
from streamdb.engine.pacing import Pacer
from streamdb.engine.table import Table
from streamdb.expressions import Test
from streamdb.model import limits
from streamdb.model.errors import Damaged, TableNotFound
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
            fetched: dict[bytes, ItemRecord] = {}
            fetch = partial(self._fetch, fetched) if self._selection.fetches else None
            rows, last_key = await table.group.read(start, end, max_rows, max_bytes, reverse, fetch)
            if table.spec.deleted or (self.index is not None and self.index.is_removed):
                raise TableNotFound(table.spec.name)
            found = rows if fetch is None else list(fetched.values())
            await self._take(rows[: len(found)], found)
            if last_key is None or self.is_full:
                return
            start, end = (start, last_key) if reverse else (keys.just_after(last_key), end)
            await asyncio.sleep(0)

    async def read_item(self, stored_key: bytes) -> None:
        if (record := await self.table.get(stored_key)) is not None:
            await self._take([record], [record])

    async def _take(self, rows: list[ItemRecord], found: list[ItemRecord]) -> None:
        """`found` is the rows themselves, or the items that were fetched for them."""
        selection = self._selection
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

    def _fetch(self, fetched: dict[bytes, ItemRecord], entries: list[ItemRecord]) -> Iterable[bytes]:
        """The items of the entries that fit the page. After any pause, one might have moved in the index."""
        table = self.table
        for entry in entries:
            stored_key = table.keys.key_in(pick_attributes(item_json(entry), table.keys.names))
            table.partition_of(stored_key).note_read(stored_key)
            if (record := table.group.store.get(stored_key)) is None:
                raise Damaged(f"A local index of table {table.spec.name} has an entry without an item")
            fetched[stored_key] = record
            self.fetched_sizes.append(item_size(record))
            self._bytes_left -= -(-item_size(record) // _FETCH_UNIT_BYTES) * _FETCH_UNIT_BYTES
            if self._bytes_left <= 0:
                break
        return fetched.keys()

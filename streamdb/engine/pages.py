"""Reading one page of a query or a scan, in slices that let other requests through."""

import asyncio
from collections.abc import Awaitable, Callable

from streamdb.engine.indexes import Index
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import TableNotFound
from streamdb.storage import keys
from streamdb.storage.records import ItemRecord, item_size


async def read_page(
    table: Table,
    index: Index | None,
    key_range: keys.Range,
    max_items: int,
    reverse: bool,
    take: Callable[[list[ItemRecord]], Awaitable[None]],
) -> ItemRecord | None:
    """Hand each slice of the page to `take`. Returns the last item if a limit ended the page."""
    start, end = key_range
    if index is None and keys.in_one_collection(start, end):
        table.partition_of(start).note_read(start)
    bytes_left = limits.PAGE_BYTES
    while True:
        # A record is longer than its item's size, so a slice never passes the item that fills the page.
        rows, last_key = await table.group.read(
            start, end, min(max_items, limits.SLICE_ROWS), min(bytes_left, limits.SLICE_BYTES), reverse
        )
        if table.spec.deleted or (index is not None and index.consumer.removed):
            raise TableNotFound(table.spec.name)
        await take(rows)
        if last_key is None:
            return None
        if (max_items := max_items - len(rows)) == 0:
            return rows[-1]
        if (bytes_left := bytes_left - sum(map(item_size, rows))) <= 0:
            return rows[-1]
        start, end = (start, last_key) if reverse else (keys.just_after(last_key), end)
        await asyncio.sleep(0)

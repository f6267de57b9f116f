"""Rows from what is stored here, and from rows to writes."""

from collections.abc import Iterator

from streamdb.engine.decisions import Decisions
from streamdb.engine.table import Table
from streamdb.engine.writes import Replicated
from streamdb.model import limits
from streamdb.model.values import decode_item
from streamdb.storage import records
from streamdb.storage.records import Change, ItemRecord, Tombstone
from streamdb_consumers.replication.messages import Row


def row_of_change(change: Change, origins: tuple[str, ...], seen_micros: int | None) -> Row:
    """A snapshot's row does not know what it replaced, only up to when the peer's writes had been seen."""
    stamp, time_micros = change.stamp, change.time_micros
    version_micros, origin = records.split_version((stamp and stamp.version) or time_micros)
    if seen_micros is None:
        seen_micros = time_micros if stamp is None else stamp.replaced_micros
    return Row(
        change.key_json,
        change.new_json,
        change.new_size,
        version_micros,
        origins[origin],
        time_micros,
        seen_micros,
        origins[change.author],
    )


def row_of_tombstone(tombstone: Tombstone, origins: tuple[str, ...], seen_micros: int) -> Row:
    time_micros, origin = records.split_version(tombstone.version)
    return Row(
        tombstone.key_json,
        b"",
        0,
        time_micros,
        origins[origin],
        tombstone.stored_micros,
        seen_micros,
        origins[tombstone.author],
    )


def row_of_item(key_json: bytes, record: ItemRecord, origins: tuple[str, ...]) -> Row:
    time_micros, origin = records.split_version(records.item_version(record))
    json, size_bytes = records.item_json(record), records.item_size(record)
    return Row(key_json, json, size_bytes, time_micros, origins[origin], time_micros, 0, origins[origin])


def stage_rows(table: Table, rows: list[Row], sender: str, is_repair: bool) -> Iterator[None]:
    """It yields after each slice that it has staged, so that the caller can pause."""
    assert table.versions is not None
    numbers = {region: number for number, region in enumerate(table.versions.replication.origins)}
    writes: dict[bytes, tuple[Table, Replicated]] = {}
    for row in rows:
        key = decode_item(row.key_json)
        stored_key = table.keys.key_in(key)
        if stored_key in writes or len(writes) == limits.SLICE_ROWS:
            Decisions(list(writes.values())).stage(table.clock.now_micros())
            writes.clear()
            yield
        writes[stored_key] = (
            table,
            Replicated(
                *(key, stored_key, None, (row.json, row.size_bytes) if row.json else None),
                version=records.make_version(row.time_micros, numbers[row.origin]),
                author=numbers[row.author] or numbers[sender],  # Never this region, or it would echo.
                written_micros=row.written_micros,
                replaced_micros=row.replaced_micros,
                is_repair=is_repair,
            ),
        )
    Decisions(list(writes.values())).stage(table.clock.now_micros())

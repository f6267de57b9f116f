"""Where a consumer begins, or is rewound to."""

from streamdb.engine.consumers import Cursors
from streamdb.engine.table import Table
from streamdb.model.errors import Invalid, Trimmed
from streamdb.model.quantities import parse_time_micros
from streamdb.model.tables import Stream
from streamdb.storage.records import Cursor


def cursors_for(table: Table, start: str) -> Cursors:
    if start in ("latest", "snapshot"):
        return table.latest(snapshot=start == "snapshot")
    if start == "oldest":
        return _cursors_at(table, None)
    now_micros = table.clock.now_micros()
    try:
        time_micros = parse_time_micros(start, now_micros)
    except ValueError as error:
        raise Invalid(f"{start!r} is not latest, oldest, snapshot or a time: {error}") from None
    if time_micros > now_micros:
        raise Invalid(f"{start!r} is in the future")
    return _cursors_at(table, time_micros)


def oldest_in(table: Table, stream: Stream) -> Cursors:
    """Before the oldest record that a stream still shows."""
    cursors: Cursors = {}
    reached = set()
    for shard in stream.shards:
        position = max(shard.opened_at, table.partitions[shard.partition].head.staged.trimmed_position)
        if shard.parent_id not in reached:
            if shard.closed_at is not None and position >= shard.closed_at:
                continue
            cursors[shard.partition] = Cursor(position)
        reached.add(shard.id)
    return cursors


def _cursors_at(table: Table, time_micros: int | None) -> Cursors:
    """Before the first change at or after a time, or before the oldest that is kept."""
    cursors: Cursors = {}
    passed = set()
    for number, partition in table.partitions.items():
        if partition.spec.parent in table.partitions and partition.spec.parent not in passed:
            continue
        position, end = partition.head.staged.trimmed_position, partition.head.durable.position
        if time_micros is not None:
            if position and time_micros <= partition.head.staged.trimmed_micros:
                raise Trimmed('The log no longer reaches back to that time. Use "oldest" or "snapshot".')
            position = partition.last_position_before(time_micros, position, end)
        if position == partition.spec.closed_at:
            passed.add(number)
        else:
            cursors[number] = Cursor(position)
    return cursors

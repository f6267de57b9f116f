"""A subscriber outside any group. The server keeps nothing for it: each event's id holds its cursors."""

from streamdb.engine.consumers import Cursors, in_snapshot
from streamdb.engine.table import Table
from streamdb.model import tokens
from streamdb.model.errors import Invalid, NotFound, Trimmed
from streamdb.storage.records import Cursor
from streamdb_consumers.reader import Reader
from streamdb_consumers.starts import cursors_for
from streamdb_consumers.subscriptions.events import EventWriter, change_event, control_event


class LoneSubscriber:
    def __init__(self, table: Table, writer: EventWriter, start: str, last_event_id: str | None) -> None:
        self._table = table
        self._writer = writer
        self._reader = Reader(table)
        self._cursors = _cursors_in(last_event_id, table) if last_event_id else cursors_for(table, start)

    def control_event(self, name: str) -> bytes:
        """Its id lets a subscriber that has seen no change yet, or only filtered ones, resume from here."""
        return control_event(
            name, {"table_id": self._table.spec.id.hex()}, _event_id(self._table, self._cursors)
        )

    def next_events(self) -> bytes | None:
        """None if there is nothing new."""
        deleted = self._table.spec.deleted
        batch = None if deleted and in_snapshot(self._cursors) else self._reader.read(self._cursors)
        if batch is None:
            if deleted:
                raise NotFound(f"The table {self._table.spec.name} was deleted")
            return None
        events = []
        for index, data in self._writer.data_of(batch):
            self._cursors[batch.partition] = batch.cursor_after(index)
            events.append(change_event(_event_id(self._table, self._cursors), data))
        self._cursors = batch.advance(self._cursors)
        return b"".join(events)

    def close(self) -> None:
        """There is nothing to give back."""


def _event_id(table: Table, cursors: Cursors) -> bytes:
    return tokens.encode((table.spec.id[:8], cursors))


def _cursors_in(event_id: str, table: Table) -> Cursors:
    decoded = tokens.decode(event_id, tuple[bytes, dict[int, Cursor]])
    if decoded is None:
        raise Invalid("Last-Event-ID is not the id of an event")
    table_id, cursors = decoded
    if table_id != table.spec.id[:8]:
        raise Trimmed("Last-Event-ID is from another table, perhaps a deleted one of the same name")
    for number, cursor in cursors.items():
        if (partition := table.partitions.get(number)) is None:
            continue  # The reader knows whether anything was missed there.
        start, end = table.range_of(partition.spec)
        if (
            cursor.position > partition.head.durable.position
            or not start <= (cursor.scan_from or start) < end
        ):
            raise Trimmed(
                "Last-Event-ID is ahead of the table's log, which must have been restored or repaired"
            )
    return dict(cursors)

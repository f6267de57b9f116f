"""Changes as server-sent events."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import json

from streamdb.api import Service
from streamdb.model import plain
from streamdb.model.changes import SEQUENCE_NUMBER_FORMAT
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.storage.records import Change
from streamdb_consumers.reader import Batch
from streamdb_consumers.selection import Selection

_DATA = (
    b'{"kind":"%b","key":%b,"old":%b,"new":%b,"position":"%b","time":%d.%06d,'
    b'"cause":"%b","origin":"%b","snapshot":%b,"transaction":%b}'
)


class EventWriter:
    def __init__(
        self, service: Service, patterns: Sequence[str], typed: bool, images: bool, local_only: bool
    ) -> None:
        self._selection = Selection(service, patterns, local_only)
        self._typed = typed
        self._images = images

    def data_of(self, batch: Batch) -> Iterator[tuple[int, bytes]]:
        """The index and the JSON of each change that passes the filter."""
        number_format = SEQUENCE_NUMBER_FORMAT.format(partition=batch.partition).encode()
        snapshot = b"true" if batch.is_snapshot else b"false"
        origins = self._selection.origins_of(batch.table)
        for index in self._selection.indexes_in(batch):
            change, number = batch.changes[index], number_format % batch.positions[index]
            key = change.key_json
            old, new = (change.old_json, change.new_json) if self._images else (b"", b"")
            if not self._typed:
                key, old, new = (image and plain.plain_json(image) for image in (key, old, new))
            seconds, micros = divmod(change.time_micros, MICROS_PER_SECOND)
            values = (
                key,
                old or b"null",
                new or b"null",
                number,
                seconds,
                micros,
                change.cause.encode(),
                origins[change.author],
                snapshot,
                _transaction_of(change),
            )
            yield index, _DATA % (change.event_name, *values)


def _transaction_of(change: Change) -> bytes:
    if (transaction := change.transaction) is None:
        return b"null"
    return b'{"id":"%b","index":%d,"count":%d}' % (transaction[0].hex().encode(), *transaction[1:])


def change_event(event_id: bytes, data: bytes) -> bytes:
    return b"id: %b\ndata: %b\n\n" % (event_id, data)


def control_event(name: str, data: dict[str, Any], event_id: bytes | None = None) -> bytes:
    id_line = b"" if event_id is None else b"id: %b\n" % event_id
    return b"event: %b\n%bdata: %b\n\n" % (name.encode(), id_line, json.encode(data))

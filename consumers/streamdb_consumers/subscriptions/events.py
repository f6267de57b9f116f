"""Changes as server-sent events."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import json

from streamdb.expressions.patterns import compile_patterns
from streamdb.model import plain
from streamdb.model.changes import EXPIRY_PRINCIPAL, SEQUENCE_NUMBER_FORMAT
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.model.values import decode_item
from streamdb.storage.records import Change
from streamdb_consumers.reader import Batch

_DATA = (
    b'{"kind":"%b","key":%b,"old":%b,"new":%b,"position":"%b","time":%d.%06d,'
    b'"cause":"%b","snapshot":%b,"transaction":null}'
)


class EventWriter:
    def __init__(self, patterns: Sequence[str], typed: bool, images: bool) -> None:
        self._matches = compile_patterns(patterns) if patterns else None
        self._typed = typed
        self._images = images

    def data_of(self, batch: Batch) -> Iterator[tuple[int, bytes]]:
        """The index and the JSON of each change that passes the filter."""
        number_format = SEQUENCE_NUMBER_FORMAT.format(partition=batch.partition).encode()
        snapshot = b"true" if batch.is_snapshot else b"false"
        for index, change in enumerate(batch.changes):
            number = number_format % batch.positions[index]
            if self._matches is not None and not self._matches(_as_lambda_record(change, number)):
                continue
            key = change.key_json
            old, new = (change.old_json, change.new_json) if self._images else (b"", b"")
            if not self._typed:
                key, old, new = (image and _as_plain(image) for image in (key, old, new))
            seconds, micros = divmod(change.time_micros, MICROS_PER_SECOND)
            values = (
                key,
                old or b"null",
                new or b"null",
                number,
                seconds,
                micros,
                change.cause.encode(),
                snapshot,
            )
            yield index, _DATA % (change.event_name, *values)


def _as_plain(image: bytes) -> bytes:
    return json.encode(plain.to_plain(decode_item(image)))


def _as_lambda_record(change: Change, number: bytes) -> dict[str, Any]:
    images = {"Keys": change.key_json, "OldImage": change.old_json, "NewImage": change.new_json}
    record: dict[str, Any] = {
        "eventName": change.event_name.decode(),
        "eventSource": "aws:dynamodb",
        "dynamodb": {
            "ApproximateCreationDateTime": change.time_micros // MICROS_PER_SECOND,
            "SequenceNumber": number.decode(),
            **{name: decode_item(image) for name, image in images.items() if image},
        },
    }
    if change.cause == "expiry":
        record["userIdentity"] = {"type": "Service", "principalId": EXPIRY_PRINCIPAL}
    return record


def change_event(event_id: bytes, data: bytes) -> bytes:
    return b"id: %b\ndata: %b\n\n" % (event_id, data)


def control_event(name: str, data: dict[str, Any], event_id: bytes | None = None) -> bytes:
    id_line = b"" if event_id is None else b"id: %b\n" % event_id
    return b"event: %b\n%bdata: %b\n\n" % (name.encode(), id_line, json.encode(data))

"""The formats of messages: from changes to JSON, and from JSON to writes."""

from codecs import BOM_UTF8
from typing import Any

import msgspec

from streamdb.api import Service
from streamdb.api.stream_records import RecordWriter, row_number
from streamdb.engine.table import Table
from streamdb.engine.writes import Write, image_of
from streamdb.model import plain
from streamdb.model.changes import SEQUENCE_NUMBER_FORMAT, SNAPSHOT_NUMBER_FORMAT
from streamdb.model.connectors import ConnectorSpec, Format
from streamdb.model.errors import Invalid
from streamdb.model.plain import plain_json
from streamdb.model.values import Item, normalise_item
from streamdb.storage.records import Change
from streamdb_connectors.sinks import Message
from streamdb_consumers.reader import Batch
from streamdb_consumers.selection import Selection

_DELETED = "__deleted"
_OPERATIONS = {b"INSERT": b"c", b"MODIFY": b"u", b"REMOVE": b"d"}


class Envelopes:
    def __init__(self, service: Service, spec: ConnectorSpec) -> None:
        self._service, self._spec = service, spec
        self._selection = Selection(service, spec.filters, spec.local_only)

    def messages_of(self, batch: Batch) -> list[Message]:
        table, format = batch.table.spec, self._spec.format
        number_format = SNAPSHOT_NUMBER_FORMAT if batch.is_snapshot else SEQUENCE_NUMBER_FORMAT
        arn = self._service.table_arn(table.name)
        writer = RecordWriter(
            self._service.region, table.id, batch.partition, "NEW_AND_OLD_IMAGES", arn, number_format
        )
        template = self._debezium_template(batch, number_format.format(partition=batch.partition))
        origins, messages = self._selection.origins_of(batch.table), []
        for index in self._selection.indexes_in(batch):
            change = batch.changes[index]
            unique = row_number(change) if batch.is_snapshot else 0
            position, change_id = unique or batch.positions[index], writer.id_of(change, unique)
            key, new = plain_json(change.key_json), change.new_json
            if format == "dynamodb":
                value = writer.json_of(position, change, unique)
            elif format == "flat":
                value = plain_json(new) if new else b'%b,"%b":true}' % (key[:-1], _DELETED.encode())
            else:
                value = template % (
                    plain_json(change.old_json) if change.old_json else b"null",
                    plain_json(new) if new else b"null",
                    b"r" if batch.is_snapshot else _OPERATIONS[change.event_name],
                    change_id,
                    position,
                    change.time_micros // 1000,
                    change.time_micros,
                    origins[change.author],
                    change.cause.encode(),
                    _transaction_of(change),
                )
            messages.append(Message(change_id, key, value, not new))
        return messages

    def _debezium_template(self, batch: Batch, number_format: str) -> bytes:
        now_millis, snapshot = batch.table.clock.now_micros() // 1000, str(batch.is_snapshot).lower()
        return (
            f'{{"before":%b,"after":%b,"op":"%b","ts_ms":{now_millis},"source":{{"connector":"streamdb",'
            f'"name":"{self._spec.name}","table":"{batch.table.spec.name}","snapshot":"{snapshot}","id":"%b",'
            f'"sequence":"{number_format}","ts_ms":%d,"ts_us":%d,"origin":"%b","cause":"%b"}},"transaction":%b}}'
        ).encode()


def _transaction_of(change: Change) -> bytes:
    if (transaction := change.transaction) is None:
        return b"null"
    transaction_id, index, count = transaction
    return b'{"id":"%b","total_order":%d,"count":%d}' % (transaction_id.hex().encode(), index + 1, count)


# The other way.


def write_of(table: Table, format: Format, key: bytes | None, value: bytes | None) -> Write:
    """A message with no value deletes the item that its key names."""
    if value is None or (document := _document(value, "value")) is None:
        return _delete(table, plain.from_plain(_object(_document(key or b"null", "key"), "The key")))
    is_delete, image = _READERS[format](_object(document, "The value"))
    if is_delete:
        return write_of(table, format, key, None) if image is None else _delete(table, image)
    assert image is not None
    return table.put_of(image, image_of(image))


def _delete(table: Table, image: Item) -> Write:
    key = {name: value for name, value in image.items() if name in table.keys.names}
    normalise_item(key)
    return table.delete_of(table.spec.schema.key_of(key))


def _read_debezium(envelope: dict[str, Any]) -> tuple[bool, Item | None]:
    if (operation := envelope.get("op")) == "d":
        before = envelope.get("before")
        return True, None if before is None else plain.from_plain(_object(before, '"before"'))
    if operation not in ("c", "r", "u"):
        raise Invalid('"op" must be c, r, u or d. If the messages are plain rows, use the format flat.')
    return False, plain.from_plain(_object(envelope.get("after"), '"after"'))


def _read_dynamodb(record: dict[str, Any]) -> tuple[bool, Item | None]:
    change, is_delete = _object(record.get("dynamodb"), '"dynamodb"'), record.get("eventName") == "REMOVE"
    member = "Keys" if is_delete else "NewImage"
    return is_delete, _object(change.get(member), f'"{member}"')


def _read_flat(row: dict[str, Any]) -> tuple[bool, Item | None]:
    return False, plain.from_plain(row)


_READERS = {"debezium": _read_debezium, "dynamodb": _read_dynamodb, "flat": _read_flat}


def _document(text: bytes, part: str) -> Any:
    try:
        document = plain.DECODER.decode(text.removeprefix(BOM_UTF8))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"The {part} is not JSON: {error}") from None
    # By default, Kafka Connect wraps each in its schema.
    match document:
        case {"schema": {"type": _} | None, "payload": payload} if len(document) == 2:
            return payload
    return document


def _object(document: Any, name: str) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise Invalid(f"{name} must be a JSON object")
    return document

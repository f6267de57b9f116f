"""An event to try a handler with."""

from streamdb.api import Service
from streamdb.api.stream_records import RecordWriter
from streamdb.engine.table import Table
from streamdb.engine.writes import image_of
from streamdb.model.values import Item, encode_item
from streamdb.storage.records import Change
from streamdb_consumers.triggers.calls import event_of
from streamdb_consumers.triggers.registry import Trigger
from streamdb_consumers.triggers.windows import Window

_SAMPLE_VALUES = {"S": "sample", "N": "1", "B": "AQ=="}


def sample_event(service: Service, trigger: Trigger, item: Item | None) -> bytes:
    """The insertion of an item, or else the table's last change, or else the insertion of a bare key."""
    table, spec, now_micros = trigger.table, trigger.spec, service.clock.now_micros()
    partition = max(table.open_partitions, key=lambda each: each.head.durable.time_micros)
    head = partition.head.durable
    change = (
        partition.change_at(head.position) if head.position > partition.head.staged.deleted_position else None
    )
    if item is not None or change is None or change.is_hidden:
        change = _insertion(table, item, now_micros)
    arn = service.stream_arn(table.spec.name, spec.stream_label)
    record = RecordWriter(service.region, table.spec.id, partition.number, spec.view_type, arn)
    length_seconds = spec.settings.tumbling_window_seconds
    window = Window.around(now_micros, length_seconds, "", 0) if length_seconds else None
    return event_of([record.json_of(head.position, change)], window, arn)


def _insertion(table: Table, item: Item | None, now_micros: int) -> Change:
    schema = table.spec.schema
    if item is None:
        item = {each.name: {each.type: _SAMPLE_VALUES[each.type]} for each in schema.attributes}
    json, size_bytes = image_of(item)
    return Change(now_micros, 0, "user", 0, size_bytes, encode_item(schema.key_of(item)), b"", json)

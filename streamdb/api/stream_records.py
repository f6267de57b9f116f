"""A change as the Streams API shows it."""

from xxhash import xxh3_64_hexdigest

from streamdb.model.tables import MICROS_PER_SECOND, ViewType
from streamdb.storage.records import Change

_PARTITION_DIGITS = 6


def sequence_number(partition: int, position: int) -> str:
    """27 digits, so that text order is numeric order and it fits a DynamoDB number."""
    return f"1{position:020d}{partition:06d}"


def parse_sequence_number(text: str) -> tuple[int, int] | None:
    """The partition and the position."""
    if len(text) != len(sequence_number(0, 0)) or text[0] != "1" or not (text.isascii() and text.isdigit()):
        return None
    return int(text[-_PARTITION_DIGITS:]), int(text[1:-_PARTITION_DIGITS])


class RecordWriter:
    """Writes one partition's changes as the records of one stream."""

    def __init__(self, region: str, table_id: bytes, partition: int, view_type: ViewType) -> None:
        self._shows_old = view_type in ("OLD_IMAGE", "NEW_AND_OLD_IMAGES")
        self._shows_new = view_type in ("NEW_IMAGE", "NEW_AND_OLD_IMAGES")
        # No two changes of a partition have the same time, so with the partition it makes a unique id.
        self._template = (
            f'{{"eventID":"{xxh3_64_hexdigest(table_id, partition)}%016x","eventName":"%b",'
            f'"eventVersion":"1.1","eventSource":"aws:dynamodb","awsRegion":"{region}",'
            f'"dynamodb":{{"ApproximateCreationDateTime":%d,"SequenceNumber":"1%020d{partition:06d}",'
            f'"SizeBytes":%d,"StreamViewType":"{view_type}","Keys":'
        ).encode()

    def write(self, parts: list[bytes], position: int, change: Change) -> int:
        """Append the pieces of a record's JSON, and return its SizeBytes."""
        old, new = change.old_json, change.new_json
        name = b"MODIFY" if old and new else b"INSERT" if new else b"REMOVE"
        size_bytes = change.key_size + self._shows_old * change.old_size + self._shows_new * change.new_size
        seconds = change.time_micros // MICROS_PER_SECOND
        parts += self._template % (change.time_micros, name, seconds, position, size_bytes), change.key_json
        if new and self._shows_new:
            parts += b',"NewImage":', new
        if old and self._shows_old:
            parts += b',"OldImage":', old
        parts.append(b"}}")
        return size_bytes

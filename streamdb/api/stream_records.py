"""A change as the Streams API shows it, and as a handler gets it."""

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from streamdb.model.changes import EXPIRY_PRINCIPAL, SEQUENCE_NUMBER_FORMAT, ViewType
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.model.values import decode_item, normalise_item
from streamdb.storage.records import Change

_STREAMS_IDENTITY = '"userIdentity":{"Type":"Service","PrincipalId":"%s"}'
_LAMBDA_IDENTITY = '"userIdentity":{"type":"Service","principalId":"%s"}'


def row_number(row: Change) -> int:
    """What tells a snapshot's row from others. Rows from several regions can have the same time."""
    return xxh3_64_intdigest(row.key_json, row.time_micros)


class RecordWriter:
    """Writes one partition's changes as the records of one stream."""

    def __init__(
        self,
        region: str,
        table_id: bytes,
        partition: int,
        view_type: ViewType,
        source_arn: str | None = None,
        number_format: str = SEQUENCE_NUMBER_FORMAT,
    ) -> None:
        """With `source_arn`, they take Lambda's form."""
        self._shows_old = view_type in ("OLD_IMAGE", "NEW_AND_OLD_IMAGES")
        self._shows_new = view_type in ("NEW_IMAGE", "NEW_AND_OLD_IMAGES")
        number_format = number_format.format(partition=partition)
        # No two changes of a partition have the same time, so with the partition it makes a unique id.
        self._id_format = f"{xxh3_64_hexdigest(table_id, partition)}%016x".encode()
        self._template = (
            f'{{"eventID":"{self._id_format.decode()}","eventName":"%b",'
            f'"eventVersion":"1.1","eventSource":"aws:dynamodb","awsRegion":"{region}",'
            f'"dynamodb":{{"ApproximateCreationDateTime":%d,"SequenceNumber":"{number_format}",'
            f'"SizeBytes":%d,"StreamViewType":"{view_type}","Keys":'
        ).encode()
        source = "" if source_arn is None else f',"eventSourceARN":"{source_arn}"'
        identity = (_LAMBDA_IDENTITY if source else _STREAMS_IDENTITY) % EXPIRY_PRINCIPAL
        self._end, self._expiry_end = f"}}{source}}}".encode(), f"}},{identity}{source}}}".encode()

    def id_of(self, change: Change, unique: int = 0) -> bytes:
        return self._id_format % (unique or change.time_micros)

    def json_of(self, position: int, change: Change, unique: int = 0) -> bytes:
        parts: list[bytes] = []
        self.write(parts, position, change, unique)
        return b"".join(parts)

    def write(self, parts: list[bytes], position: int, change: Change, unique: int = 0) -> int:
        """Append the pieces of a record's JSON, and return its SizeBytes. `unique` is for a row's id."""
        old, new = change.old_json, change.new_json
        name = change.event_name
        size_bytes = normalise_item(decode_item(change.key_json))
        size_bytes += self._shows_old * change.old_size + self._shows_new * change.new_size
        seconds = change.time_micros // MICROS_PER_SECOND
        parts += (
            self._template % (unique or change.time_micros, name, seconds, position, size_bytes),
            change.key_json,
        )
        if new and self._shows_new:
            parts += b',"NewImage":', new
        if old and self._shows_old:
            parts += b',"OldImage":', old
        parts.append(self._expiry_end if change.cause == "expiry" else self._end)
        return size_bytes

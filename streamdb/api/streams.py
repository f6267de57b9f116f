"""ListStreams, DescribeStream, GetShardIterator and GetRecords."""

import asyncio
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, json

from streamdb.api import key_schemas, replies
from streamdb.api.requests import ListingLimit, Shape, TableReference
from streamdb.api.service import Service
from streamdb.api.shard_iterators import ShardIterator
from streamdb.api.stream_records import RecordWriter
from streamdb.api.tables import named_table
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.changes import parse_sequence_number, sequence_number
from streamdb.model.errors import Invalid, NotFound, Trimmed
from streamdb.model.tables import MICROS_PER_SECOND, Shard, Stream

StreamArn = Annotated[str, Meta(min_length=37, max_length=1024)]
ShardId = Annotated[str, Meta(min_length=28, max_length=65)]

_parse_arn = re.compile(
    r"arn:[\w-]+:dynamodb:[\w-]+:\d+:table/([\w.-]{3,255})/stream/([^/]+)", re.ASCII
).fullmatch
_is_shard_id = re.compile(r"shardId-\d+-[0-9a-f]+", re.ASCII).fullmatch
_TRIMMED = "The operation attempted to read past the oldest stream record in a shard."


class ListStreams(Shape):
    table_name: TableReference | None = None
    limit: ListingLimit | None = None
    exclusive_start_stream_arn: StreamArn | None = None


class ShardFilter(Shape):
    type: Literal["CHILD_SHARDS"]
    shard_id: ShardId


class DescribeStream(Shape):
    stream_arn: StreamArn
    limit: ListingLimit | None = None
    exclusive_start_shard_id: ShardId | None = None
    shard_filter: ShardFilter | None = None


class GetShardIterator(Shape):
    stream_arn: StreamArn
    shard_id: ShardId
    shard_iterator_type: Literal[
        "TRIM_HORIZON", "LATEST", "AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER", "AT_TIMESTAMP"
    ]
    sequence_number: Annotated[str, Meta(min_length=21, max_length=40)] | None = None
    timestamp: float | None = None


class GetRecords(Shape):
    shard_iterator: Annotated[str, Meta(min_length=1, max_length=2048)]
    limit: Annotated[int, Meta(ge=1, le=limits.STREAM_PAGE_RECORDS)] | None = None


async def list_streams(service: Service, request: ListStreams) -> bytes:
    start = (
        ("", "") if request.exclusive_start_stream_arn is None else _names(request.exclusive_start_stream_arn)
    )
    wanted = request.table_name and service.name_of(request.table_name)
    names = [name for name in service.catalog.stream_names() if wanted in (None, name[0])]
    if wanted is not None and not names:
        await named_table(service, wanted)
    limit = request.limit or limits.LISTING_ENTRIES
    streams = [
        {"StreamArn": service.stream_arn(table_name, label), "TableName": table_name, "StreamLabel": label}
        for table_name, label in sorted(name for name in names if name > start)[: limit + 1]
    ]
    last = streams[limit - 1]["StreamArn"] if len(streams) > limit else None
    return replies.encode_present({"Streams": streams[:limit], "LastEvaluatedStreamArn": last})


async def describe_stream(service: Service, request: DescribeStream) -> bytes:
    table, stream = find_stream(service, request.stream_arn)
    shards = [shard for shard in stream.shards if shard.id > (request.exclusive_start_shard_id or "")]
    if (shard_filter := request.shard_filter) is not None:
        if not _is_shard_id(shard_filter.shard_id):
            raise Invalid(f"Invalid ShardId in ShardFilter: {shard_filter.shard_id}")
        shards = [shard for shard in shards if shard.parent_id == shard_filter.shard_id]
    limit = request.limit or limits.LISTING_ENTRIES
    description = {
        "StreamArn": request.stream_arn,
        "StreamLabel": stream.label,
        "StreamStatus": "ENABLED" if stream.disabled_micros is None else "DISABLED",
        "StreamViewType": stream.view_type,
        "CreationRequestDateTime": stream.created_micros / MICROS_PER_SECOND,
        "TableName": table.spec.name,
        "KeySchema": key_schemas.elements_of(table.spec.schema),
        "Shards": [_describe_shard(shard) for shard in shards[:limit]],
        "LastEvaluatedShardId": shards[limit - 1].id if len(shards) > limit else None,
    }
    return json.encode({"StreamDescription": replies.present(description)})


def _describe_shard(shard: Shard) -> dict[str, Any]:
    """The starting number is one below the first record's, so that an empty shard has a range too."""
    numbers = {"StartingSequenceNumber": sequence_number(shard.partition, shard.opened_at)}
    if shard.closed_at is not None:
        numbers["EndingSequenceNumber"] = sequence_number(shard.partition, shard.closed_at)
    return replies.present(
        {"ShardId": shard.id, "SequenceNumberRange": numbers, "ParentShardId": shard.parent_id}
    )


async def get_shard_iterator(service: Service, request: GetShardIterator) -> bytes:
    kind, now_micros = request.shard_iterator_type, service.clock.now_micros()
    for name, value, needed in (
        ("SequenceNumber", request.sequence_number, kind.endswith("SEQUENCE_NUMBER")),
        ("Timestamp", request.timestamp, kind == "AT_TIMESTAMP"),
    ):
        if needed != (value is not None):
            raise Invalid(f"{name} must {'' if needed else 'not '}be specified with ShardIteratorType {kind}")
    view = _ShardView(service, request.stream_arn, request.shard_id)
    if request.sequence_number is not None:
        after = view.position_of(request.sequence_number)
        if kind == "AT_SEQUENCE_NUMBER":
            after = max(after - 1, view.shard.opened_at)
        view.check_kept(after)
    elif request.timestamp is not None:
        if request.timestamp * MICROS_PER_SECOND > now_micros:
            raise Invalid("Timestamp must not be in the future")
        time_micros = round(max(request.timestamp, 0) * MICROS_PER_SECOND)
        after = view.partition.last_position_before(time_micros, view.horizon, view.end)
    else:
        after = view.horizon if kind == "TRIM_HORIZON" else view.end
    token = ShardIterator(request.stream_arn, request.shard_id, after, now_micros).encode()
    return json.encode({"ShardIterator": token})


async def get_records(service: Service, request: GetRecords) -> bytes:
    now_micros = service.clock.now_micros()
    iterator = ShardIterator.decode(request.shard_iterator, now_micros)
    view = _ShardView(service, iterator.stream_arn, iterator.shard_id, existed=True)
    position = iterator.after
    if not view.shard.opened_at <= position <= view.end:
        raise Invalid("Invalid ShardIterator: its position is not in the shard")

    writer = RecordWriter(service.region, view.table.spec.id, view.shard.partition, view.stream.view_type)
    through, records_left = view.end, request.limit or limits.STREAM_PAGE_RECORDS
    parts = [b'{"Records":[']
    bytes_left = limits.PAGE_BYTES
    while position < through and bytes_left > 0 and records_left:
        if position > iterator.after:
            await asyncio.sleep(0)
            view = _ShardView(service, iterator.stream_arn, iterator.shard_id, existed=True)
        view.check_kept(position)
        # A later slice may have been needed for hidden changes, of which there can be any number.
        max_count = limits.SLICE_ROWS if position > iterator.after else records_left
        for change in view.partition.read_changes(
            position, through, min(max_count, limits.SLICE_ROWS), limits.SLICE_BYTES
        ):
            position += 1
            if change.is_hidden:
                continue
            if len(parts) > 1:
                parts.append(b",")
            records_left -= 1
            if (bytes_left := bytes_left - writer.write(parts, position, change)) <= 0 or not records_left:
                break
    if position == view.shard.closed_at:
        parts.append(b"]}")
    else:
        token = ShardIterator(iterator.stream_arn, iterator.shard_id, position, now_micros).encode()
        parts.append(b'],"NextShardIterator":"%b"}' % token.encode())
    return b"".join(parts)


class _ShardView:
    """What a reader may see of a shard right now: the positions after `horizon`, up to `end`."""

    def __init__(self, service: Service, stream_arn: str, shard_id: str, existed: bool = False) -> None:
        self.table, self.stream = find_stream(service, stream_arn)
        shard = next((shard for shard in self.stream.shards if shard.id == shard_id), None)
        if shard is None and existed:
            raise Trimmed(_TRIMMED)  # KCL and Flink would take "not found" for the shard's ordinary end.
        if shard is None:
            raise NotFound(
                f"Requested resource not found: Shard: {shard_id} in Stream: {stream_arn} not found"
            )
        self.shard = shard
        self.partition = self.table.partitions[shard.partition]
        head = self.partition.head.durable
        self.end = head.position if shard.closed_at is None else shard.closed_at
        self.horizon = min(max(shard.opened_at, head.trimmed_position), self.end)

    def position_of(self, number: str) -> int:
        partition, position = parse_sequence_number(number) or (None, 0)
        if partition != self.shard.partition or not self.shard.opened_at <= position <= self.end:
            raise Invalid(f"Invalid SequenceNumber for the shard: {number} is not in {self.shard.id}")
        return position

    def check_kept(self, after: int) -> None:
        if after < self.horizon:
            raise Trimmed(_TRIMMED)


def _names(stream_arn: str) -> tuple[str, str]:
    match = _parse_arn(stream_arn)
    if match is None:
        raise Invalid(f"Invalid StreamArn: {stream_arn}")
    return match[1], match[2]


def find_stream(service: Service, stream_arn: str) -> tuple[Table, Stream]:
    names = _names(stream_arn)
    found = service.catalog.stream(*names)
    if found is None or stream_arn != service.stream_arn(*names):
        raise NotFound(f"Requested resource not found: Stream: {stream_arn} not found")
    return found

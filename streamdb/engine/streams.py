"""Streams and their shards. A stream stores nothing: it names stretches of its table's log."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from streamdb.model.changes import ViewType
from streamdb.model.tables import Shard, Stream, TableSpec

_EPOCH = datetime.fromtimestamp(0, UTC)


def enable(spec: TableSpec, view_type: ViewType, positions: Mapping[int, int], time_micros: int) -> TableSpec:
    """Add a stream that shows what follows the given position of each open partition."""
    created = _EPOCH + timedelta(microseconds=time_micros)
    label = created.isoformat(timespec="milliseconds").removesuffix("+00:00")
    stream = Stream(label, view_type, time_micros, shards=())
    for number, position in positions.items():
        stream = _with_shard(stream, number, position, time_micros, parent_id=None)
    return replace(spec, streams=(*spec.streams, stream))


def disable(spec: TableSpec, positions: Mapping[int, int], time_micros: int) -> TableSpec:
    """Close the enabled stream, if there is one, at the given position of each open partition."""
    for number, position in positions.items():
        spec = succeed(spec, number, position, (), time_micros)
    if (stream := spec.enabled_stream) is None:
        return spec
    triggers = tuple(replace(each, ends=each.ends or dict(positions)) for each in spec.triggers)
    disabled = replace(stream, disabled_micros=time_micros)
    return replace(spec, streams=(*spec.streams[:-1], disabled), triggers=triggers)


def succeed(
    spec: TableSpec, partition: int, position: int, heirs: Sequence[int], time_micros: int
) -> TableSpec:
    """Close a partition's open shard, and open a child for each heir: itself, or its halves after a split."""
    if (stream := spec.enabled_stream) is None:
        return spec
    parent = next(
        shard for shard in stream.shards if shard.partition == partition and shard.closed_at is None
    )
    closed = replace(parent, closed_at=position, closed_micros=time_micros)
    stream = replace(stream, shards=tuple(closed if shard is parent else shard for shard in stream.shards))
    for heir in heirs:
        stream = _with_shard(stream, heir, position, time_micros, parent.id)
    return replace(spec, streams=(*spec.streams[:-1], stream))


def _with_shard(
    stream: Stream, partition: int, position: int, time_micros: int, parent_id: str | None
) -> Stream:
    """Ids rise strictly, even if the clock falls, so shards list in order and children follow parents."""
    if stream.shards:
        time_micros = max(time_micros, stream.shards[-1].opened_micros + 1000)
    shard = Shard(_shard_id(time_micros), partition, position, time_micros, parent_id)
    return replace(stream, shards=(*stream.shards, shard))


def _shard_id(time_micros: int) -> str:
    """Flink's connector reads the middle part as a time."""
    return f"shardId-{time_micros // 1000:020d}-{secrets.token_hex(4)}"

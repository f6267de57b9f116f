"""Streams and their shards. A stream stores nothing: it names stretches of its table's log."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from streamdb.model.tables import Shard, Stream, TableSpec, ViewType

_EPOCH = datetime.fromtimestamp(0, UTC)


def enable(spec: TableSpec, view_type: ViewType, positions: Mapping[int, int], time_micros: int) -> TableSpec:
    """Add a stream that shows what follows the given position of each partition."""
    created = _EPOCH + timedelta(microseconds=time_micros)
    label = created.isoformat(timespec="milliseconds").removesuffix("+00:00")
    shards = (Shard(_shard_id(time_micros), number, position) for number, position in positions.items())
    stream = Stream(label, view_type, time_micros, tuple(sorted(shards, key=lambda shard: shard.id)))
    return replace(spec, streams=(*spec.streams, stream))


def disable(spec: TableSpec, positions: Mapping[int, int], time_micros: int) -> TableSpec:
    """Close the enabled stream, if there is one, at the given position of each partition."""
    stream = spec.enabled_stream
    if stream is None:
        return spec
    shards = tuple(
        replace(shard, closed_at=positions[shard.partition]) if shard.closed_at is None else shard
        for shard in stream.shards
    )
    disabled = replace(stream, shards=shards, disabled_micros=time_micros)
    return replace(spec, streams=(*spec.streams[:-1], disabled))


def _shard_id(time_micros: int) -> str:
    """Flink's connector reads the middle part as a time."""
    return f"shardId-{time_micros // 1000:020d}-{secrets.token_hex(4)}"

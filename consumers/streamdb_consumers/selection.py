"""Which of a table's changes a subscriber or a connector has asked for."""

from collections.abc import Iterable, Sequence
from itertools import compress

from msgspec import json

from streamdb.api import Service
from streamdb.api.stream_records import RecordWriter
from streamdb.engine.table import Table
from streamdb.expressions.patterns import compile_patterns
from streamdb_consumers.reader import Batch


class Selection:
    def __init__(self, service: Service, patterns: Sequence[str], local_only: bool) -> None:
        self._service, self._local_only = service, local_only
        self._matches = compile_patterns(patterns) if patterns else None

    def indexes_in(self, batch: Batch) -> Iterable[int]:
        """A filter sees a change as a trigger's does."""
        indexes: Iterable[int] = range(len(batch.changes))
        if self._matches is not None:
            spec = batch.table.spec
            arn = self._service.table_arn(spec.name)
            writer = RecordWriter(self._service.region, spec.id, batch.partition, "NEW_AND_OLD_IMAGES", arn)
            records = map(json.decode, map(writer.json_of, batch.positions, batch.changes))
            indexes = compress(indexes, map(self._matches, records))
        return (
            (index for index in indexes if not batch.changes[index].author) if self._local_only else indexes
        )

    def origins_of(self, table: Table) -> list[bytes]:
        """The regions' names, by a change's `author`."""
        names = table.versions.replication.origins if table.versions else [self._service.region]
        return [name.encode() for name in names]

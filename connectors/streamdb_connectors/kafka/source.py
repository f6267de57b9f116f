"""From Kafka. It joins no consumer group: its offsets are in the table's own commits."""

import asyncio
import time
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import OffsetOutOfRangeError
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from streamdb.model.errors import Invalid, Unavailable
from streamdb.model.limits import MB
from streamdb_connectors.kafka.brokers import REQUEST_SECONDS, BrokerOptions, Brokers
from streamdb_connectors.sinks import Lost
from streamdb_connectors.sources import Incoming, Offsets, Source

_WAIT_MILLIS = 200
_WATCH_SECONDS = 5
_MAX_MESSAGES = 5000


def _is_abort_marker(_records: PartitionRecords, batch: Any) -> bool:
    """Compaction can leave a marker's batch empty. Java's client passes it, and aiokafka would raise."""
    return any(ControlRecord.parse(record.key) == ABORT_MARKER for record in batch)


PartitionRecords._contains_abort_marker = _is_abort_marker


class KafkaSource(Source):
    options_type = BrokerOptions
    options: BrokerOptions
    _consumer: AIOKafkaConsumer | None = None

    async def open(self) -> None:
        self._brokers = Brokers(self.url, self.options)
        self._partitions = await self._find_partitions()
        self._consumer = AIOKafkaConsumer(
            **self._brokers.settings,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            max_partition_fetch_bytes=4 * MB,
            fetch_max_bytes=16 * MB,
        )
        await self._consumer.start()
        self._offsets: Offsets | None = None
        self._watched_seconds = time.monotonic()
        self._behind_at: Offsets | None = None

    async def _find_partitions(self) -> list[TopicPartition]:
        async with self._brokers.admin() as admin:
            if (topic := await admin.find_topic(self._brokers.topic)) is None:
                raise Invalid(f"Kafka has no topic {self._brokers.topic}")
        if self.identity not in (None, topic.id):
            raise Unavailable("The topic has been made anew")  # The next opening tells what follows.
        self.identity = topic.id
        return [TopicPartition(self._brokers.topic, number) for number in topic.partitions]

    async def read(self, offsets: Offsets) -> tuple[list[Incoming], Offsets]:
        assert self._consumer is not None
        async with asyncio.timeout(2 * REQUEST_SECONDS):
            if time.monotonic() > self._watched_seconds + _WATCH_SECONDS:
                await self._watch()
            if offsets != self._offsets:
                await self._seek(offsets)
            try:
                fetched = await self._consumer.getmany(timeout_ms=_WAIT_MILLIS, max_records=_MAX_MESSAGES)
            except OffsetOutOfRangeError:
                raise Lost(
                    "The topic no longer has the next message: it was trimmed, or made anew. "
                    "Rewind the connector to `oldest`, to go on with what is left."
                ) from None
            # These pass the markers of transactions too.
            self._offsets = {each.partition: await self._consumer.position(each) for each in self._partitions}
        messages = [
            Incoming(r.partition, r.offset, r.key, r.value) for found in fetched.values() for r in found
        ]
        return messages, self._offsets

    async def _seek(self, offsets: Offsets) -> None:
        assert self._consumer is not None
        self._consumer.assign(self._partitions)
        beginnings = await self._consumer.beginning_offsets(self._partitions)
        for each in self._partitions:
            self._consumer.seek(each, offsets.get(each.partition, beginnings[each]))

    async def _watch(self) -> None:
        """aiokafka says nothing of a broker that is gone, or of new partitions, and can get stuck."""
        ends = await self.end_offsets()
        if (partitions := [TopicPartition(self._brokers.topic, n) for n in sorted(ends)]) != self._partitions:
            self._partitions, self._offsets = partitions, None
        elif self._behind_at is not None and self._behind_at == self._offsets:
            raise Unavailable("Kafka has messages, and has stopped sending them")
        offsets = self._offsets or {}
        is_behind = any(offsets.get(number, 0) < end for number, end in ends.items())
        self._watched_seconds, self._behind_at = time.monotonic(), self._offsets if is_behind else None

    async def end_offsets(self) -> Offsets:
        assert self._consumer is not None
        ends = await self._consumer.end_offsets(await self._find_partitions())
        return {each.partition: end for each, end in ends.items()}

    def lag(self, offsets: Offsets) -> int:
        assert self._consumer is not None
        ends = {each.partition: self._consumer.last_stable_offset(each) or 0 for each in self._partitions}
        return sum(max(0, end - offsets.get(number, 0)) for number, end in ends.items())

    async def close(self) -> None:
        if self._consumer is not None:
            await asyncio.sleep(0)  # It cannot stop tasks of its own that have yet to begin.
            await self._consumer.stop()

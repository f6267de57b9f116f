"""To Kafka, exactly once.

A delivery is one transaction. Its number and attempt are committed in it, as the offset of a consumer group
that has no members. A new producer fences the last, and settles its transaction, before that is read.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Annotated, Any, Literal

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    GroupCoordinatorNotAvailableError,
    KafkaError,
    MessageSizeTooLargeError,
    TopicAlreadyExistsError,
    for_code,
)
from aiokafka.producer.message_accumulator import BatchBuilder
from pydantic import Field

from streamdb.model.errors import Unavailable
from streamdb.model.limits import KB, MB
from streamdb_connectors.kafka.brokers import ANY_CASE, REQUEST_SECONDS, BrokerOptions, Brokers
from streamdb_connectors.kafka.partitions import partition_of
from streamdb_connectors.sinks import Delivery, Message, Sink

MESSAGE_BYTES = 8 * MB
"""Two 400 KB images, with room for JSON's escapes and types."""
_BATCH_BYTES = 900 * KB
"""Below a broker's default limit."""
_STEP_SECONDS = 2 * REQUEST_SECONDS
_ABORT_SECONDS = 2
_LOADING_SECONDS = 0.05
_UNKNOWN_ATTEMPT = -1


class SinkOptions(BrokerOptions):
    compression: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], ANY_CASE] = "none"
    partitions: int | None = Field(None, ge=1, le=10_000)
    replicas: int | None = Field(None, ge=1, le=100)
    compact: bool = False


class _Producer(AIOKafkaProducer):  # type: ignore[misc]
    """One that dies of its first lost request.

    aiokafka would repeat the request without end, even through `stop`. And a commit that is sent twice can
    arrive late, and commit half of the next transaction.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.failure: Exception | None = None
        self._send_request, self.client.send = self.client.send, self._send_once

    async def _send_once(self, *request: Any, **options: Any) -> Any:
        if self.failure is None:
            try:
                return await self._send_request(*request, **options)
            except KafkaError as error:
                self.failure = Unavailable(f"Lost the connection to Kafka: {error}")
        raise self.failure


class KafkaSink(Sink):
    is_exactly_once = True
    commit_bytes = 16 * MB
    options_type = SinkOptions
    options: SinkOptions
    _producer: _Producer | None = None
    _sent: list[asyncio.Future[Any]] | None = None
    """The open transaction's batches."""

    async def open(self) -> None:
        self._brokers, self._id = Brokers(self.url, self.options), f"streamdb-{self.unique_name}"
        self._topic, self._anchor = self._brokers.topic, TopicPartition(self._brokers.topic, 0)
        async with self._brokers.admin() as admin:
            if (topic := await admin.find_topic(self._topic)) is None:
                await self._create_topic(admin)
                while (topic := await admin.find_topic(self._topic)) is None:
                    await asyncio.sleep(_LOADING_SECONDS)
            self.identity = topic.id
            batch_bytes = await self._batch_bytes(admin)
        self._producer = _Producer(
            **self._brokers.settings,
            transactional_id=self._id,
            compression_type=None if self.options.compression == "none" else self.options.compression,
            max_batch_size=batch_bytes,
            # A transaction cannot begin until the broker has finished the last, which takes a moment.
            retry_backoff_ms=2,
        )
        await self._step(self._producer.start())
        self._partition_count = len(await self._step(self._producer.partitions_for(self._topic)))
        self._batches: dict[int, BatchBuilder] = {}

    async def _create_topic(self, admin: AIOKafkaAdminClient) -> None:
        options, settings = self.options, {"max.message.bytes": str(MESSAGE_BYTES)}
        settings |= {"cleanup.policy": "compact"} if options.compact else {}
        copies = options.replicas or min(3, len((await admin.describe_cluster())["brokers"]))
        settings |= {"min.insync.replicas": "2"} if copies >= 3 else {}
        topic = NewTopic(self._topic, options.partitions or 1, copies, topic_configs=settings)
        ((_, code, *reason),) = (await admin.create_topics([topic])).topic_errors
        if code and for_code(code) is not TopicAlreadyExistsError:
            raise Unavailable(
                f"Kafka did not create the topic {self._topic}: {reason[0] or for_code(code)()}"
            )

    async def _batch_bytes(self, admin: AIOKafkaAdminClient) -> int:
        """A topic's limit is for a whole batch, which compression can enlarge. Not every user may see it."""
        asked = ConfigResource(ConfigResourceType.TOPIC, self._topic, {"max.message.bytes": None})
        (reply,) = await admin.describe_configs([asked])
        ((*_, settings),) = reply.resources
        return min([_BATCH_BYTES, *(int(value) * 9 // 10 for _, value, *_ in settings)])

    async def committed_attempt(self, delivery: Delivery) -> int | None:
        offsets = await self._step(self._fetch_offsets())
        number, (run, _, attempt) = (
            offsets[self._anchor].offset,
            offsets[self._anchor].metadata.partition(":"),
        )
        if run != str(delivery.run) or number < delivery.number:
            return None
        return int(attempt) if number == delivery.number else _UNKNOWN_ATTEMPT

    async def _fetch_offsets(self) -> Any:
        """A new or restarted broker takes a moment to know them."""
        async with self._brokers.admin() as admin:
            while True:
                with suppress(GroupCoordinatorNotAvailableError):
                    offsets = await admin.list_consumer_group_offsets(self._id, partitions=[self._anchor])
                    # aiokafka takes an error for an empty answer. A real one names the partition.
                    if self._anchor in offsets:
                        return offsets
                await asyncio.sleep(_LOADING_SECONDS)

    async def write(self, messages: list[Message]) -> None:
        count, is_flat = self._partition_count, self.format == "flat"
        for message in messages:
            partition = partition_of(message.key, count) if count > 1 else 0
            records: list[tuple[bytes, bytes | None]] = [(message.id, message.value)]
            if message.is_delete:
                records = [(message.id, None)] if is_flat else [*records, (message.id + b"-tombstone", None)]
            for record_id, value in records:
                while not self._batch_for(partition).append(
                    timestamp=None, key=message.key, value=value, headers=[("id", record_id)]
                ):
                    await self._step(self._send(partition))

    def _batch_for(self, partition: int) -> BatchBuilder:
        assert self._producer is not None
        if partition not in self._batches:
            self._batches[partition] = self._producer.create_batch()
        return self._batches[partition]

    async def _begin(self) -> list[asyncio.Future[Any]]:
        assert self._producer is not None
        if self._sent is None:
            await self._producer.begin_transaction()
            self._sent = []
        return self._sent

    async def _send(self, partition: int) -> None:
        assert self._producer is not None
        sent, batch = await self._begin(), self._batches.pop(partition)
        sent.append(await self._producer.send_batch(batch, self._topic, partition=partition))
        sent[-1].add_done_callback(lambda done: done.cancelled() or done.exception())

    async def commit(self, delivery: Delivery) -> None:
        await self._step(self._commit(delivery))

    async def _commit(self, delivery: Delivery) -> None:
        assert self._producer is not None
        sent, mark = await self._begin(), (delivery.number, f"{delivery.run}:{delivery.attempt}")
        # First, because aiokafka sleeps 20 ms if a batch finds the last transaction unfinished.
        await self._producer.send_offsets_to_transaction({self._anchor: mark}, self._id)
        for partition in list(self._batches):
            await self._send(partition)
        await asyncio.gather(*sent)  # aiokafka would commit after a batch has failed.
        await self._producer.commit_transaction()
        self._sent = None

    async def _step(self, step: Awaitable[Any]) -> Any:
        assert self._producer is not None
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                return await step
        except Exception as error:
            failures = (each.exception() for each in self._sent or () if each.done() and not each.cancelled())
            if any(isinstance(each, MessageSizeTooLargeError) for each in failures):
                raise Unavailable(
                    f"A change is too large for the topic {self._topic}. Raise its max.message.bytes, "
                    f"to {MESSAGE_BYTES} or more."
                ) from None
            raise self._producer.failure or error from None

    async def close(self) -> None:
        if (producer := self._producer) is None:
            return
        try:
            # An open transaction would hold the topic's readers up until it timed out.
            with suppress(Exception):
                if producer.failure is None and self._sent is not None:
                    await asyncio.wait_for(producer.abort_transaction(), _ABORT_SECONDS)
            producer.failure = Unavailable("The producer is closed")
            await producer.client.close()
            await producer.stop()
        finally:
            await producer.client.close()

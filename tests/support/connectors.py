"""Making connectors, and looking at what reaches Kafka."""

import asyncio
import json
from decimal import Decimal
from functools import partial

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streamdb.engine.ids import new_id
from streamdb.model.connectors import ConnectorSpec

exact_json = partial(json.loads, parse_float=Decimal)


def try_create(server, table, name=None, **members):
    members |= {"from": members.pop("source")} if "source" in members else {}
    return server.admin.put(f"/v1/connectors/{name or table}", json={"table": table, **members})


def create(server, table, name=None, **members):
    reply = try_create(server, table, name, **members)
    assert reply.status_code == 201, reply.text
    return reply.json()


def refusal_of(server, table, **members):
    reply = try_create(server, table, **members)
    assert reply.status_code == 400, reply.text
    return reply.json()["message"]


def status(server, name):
    return server.admin.get(f"/v1/connectors/{name}").json()


async def connect(node, url, start="oldest", is_source=False, **options):
    """On a node's table `things`, as `connector:link`."""
    spec = ConnectorSpec(new_id(), "link", url, is_source, "debezium", options)
    await node.connectors.create(await node.catalog.table("things"), spec, start)


def assert_rebuilds(envelopes, items):
    """Each change is there once and in order: its `before` is the last `after`. `items` are plain."""
    rebuilt = {}
    for envelope in envelopes:
        pk = (envelope["after"] or envelope["before"])["pk"]
        assert envelope["before"] == rebuilt.pop(pk, None)
        rebuilt |= {pk: envelope["after"]} if envelope["after"] else {}
    assert rebuilt == {item["pk"]: item for item in items}
    assert len({envelope["source"]["id"] for envelope in envelopes}) == len(envelopes)


class Topic:
    def __init__(self, address, name):
        self.address, self.name, self.url = address, name, f"kafka://{address}/{name}"

    async def administer(self, action):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        await admin.start()
        try:
            return await action(admin)
        finally:
            await admin.close()

    async def create(self, partitions=1, **settings):
        settings = {name.replace("_", "."): str(value) for name, value in settings.items()}
        topic = NewTopic(self.name, partitions, 1, topic_configs=settings)
        await self.administer(lambda admin: admin.create_topics([topic]))
        while self.name not in await self.administer(lambda admin: admin.list_topics()):
            await asyncio.sleep(0.01)

    async def settings(self):
        resource = ConfigResource(ConfigResourceType.TOPIC, self.name)
        (reply,) = await self.administer(lambda admin: admin.describe_configs([resource]))
        return {entry[0]: entry[1] for entry in reply.resources[0][4]}

    async def change(self, **settings):
        settings = {name.replace("_", "."): str(value) for name, value in settings.items()}
        resource = ConfigResource(ConfigResourceType.TOPIC, self.name, settings)
        await self.administer(lambda admin: admin.alter_configs([resource]))

    async def send(self, *messages, aborts=False):
        """In one transaction. Each is a key and a value: bytes, None, or something to write as JSON."""
        async with AIOKafkaProducer(bootstrap_servers=self.address, transactional_id=self.name) as producer:
            await producer.begin_transaction()
            for message in messages:
                key, value = (
                    e if e is None or isinstance(e, bytes) else json.dumps(e).encode() for e in message
                )
                await producer.send(self.name, value, key)
            await producer.flush()
            await (producer.abort_transaction() if aborts else producer.commit_transaction())

    async def read(self):
        """All that is committed, once no transaction is open."""
        (described,) = await self.administer(lambda admin: admin.describe_topics([self.name]))
        partitions = [TopicPartition(self.name, each["partition"]) for each in described["partitions"]]
        async with AIOKafkaConsumer(bootstrap_servers=self.address) as unfiltered:
            ends = await unfiltered.end_offsets(partitions)
        options = {
            "isolation_level": "read_committed",
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": 20,
        }
        async with (
            AIOKafkaConsumer(bootstrap_servers=self.address, **options) as consumer,
            asyncio.timeout(90),
        ):
            consumer.assign(partitions)
            records = []
            while any([await consumer.position(each) < end for each, end in ends.items()]):
                records += [
                    each for found in (await consumer.getmany(timeout_ms=20)).values() for each in found
                ]
            return records

    async def envelopes(self):
        return [exact_json(record.value) for record in await self.read() if record.value is not None]

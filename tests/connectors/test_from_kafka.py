import asyncio
import random
from contextlib import suppress
from itertools import pairwise

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete
from aiokafka.record.memory_records import MemoryRecords

from streamdb.model.errors import Throttled
from tests.support.connectors import connect, create, refusal_of, status
from tests.support.events import put
from tests.support.functions import dead_letters, wait_for
from tests.support.node import ManualClock, let_others_run, running_node, until
from tests.support.power import PowerSupply
from tests.support.server import wait_until
from tests.support.tables import adding, dropping, index, key


def items_in(server, table):
    wait_for(server, table)
    return sorted(server.http.get(f"/v1/tables/{table}/items").json()["items"], key=lambda item: item["pk"])


def creating(pk, **more):
    return {"pk": pk}, {"op": "c", "after": {"pk": pk, **more}}


@pytest.mark.parametrize("format", ["debezium", "dynamodb", "flat"])
async def test_a_table_goes_through_a_topic_unchanged(server, dynamodb, make_table, topic, format):
    original, copy = make_table(), make_table()
    create(server, original, to=topic.url, format=format, options={"partitions": "2"})
    create(server, copy, source=topic.url, format=format)
    values = {
        "n": {"N": "0." + "7" * 38},
        "b": {"BS": [b"\x00", b"\xff"]},
        "m": {"M": {"$b": {"L": [{"NULL": True}, {"S": '"\n'}]}}},
    }
    for pk in "abc":
        dynamodb.put_item(TableName=original, Item=key(pk) | values)
    dynamodb.delete_item(TableName=original, Key=key("b"))
    for table in (original, copy):
        wait_for(server, table)
    assert dynamodb.scan(TableName=copy)["Items"] == dynamodb.scan(TableName=original)["Items"]
    assert dynamodb.scan(TableName=copy)["Count"] == 2
    assert "its own changes back" in refusal_of(server, original, name="loop", source=topic.url)


async def test_only_what_is_committed_after_its_start_is_applied(server, table, topic):
    assert "has no topic" in refusal_of(server, table, source=topic.url)
    await topic.create()
    await topic.send(creating("before"))
    create(server, table, source=topic.url, start="latest")
    await topic.send(creating("aborted"), aborts=True)
    wrapped = [{"schema": {"type": "struct"}, "payload": part} for part in creating("wrapped")]
    await topic.send(wrapped, creating("gone"), ({"pk": "gone"}, None))
    wait_until(lambda: items_in(server, table) == [{"pk": "wrapped"}])
    assert status(server, table)["lag_records"] == 0


async def test_bad_messages_become_dead_letters(server, dynamodb, table, topic):
    dynamodb.update_table(**adding(table, index("by-name", ["s_name"])))
    bad = {
        "not JSON": (None, b"\xff{"),
        '"op" must be': (None, {"pk": "a plain row"}),
        "Missing the key": (None, {"op": "u", "after": {}}),
        "The key must be": (b'"text"', None),
        "maximum allowed size": creating("large", v="x" * 410_000),
        "Nesting": (None, b'{"op":"c","after":{"pk":"deep","v":%b}}' % (b"[" * 40 + b"]" * 40)),
        "Index Key": creating("misfit", s_name=1),
    }
    await topic.create()
    await topic.send(creating("first"), *bad.values(), creating("last"))
    create(server, table, source=topic.url)
    wait_until(lambda: [item["pk"] for item in items_in(server, table)] == ["first", "last"])

    letters = sorted(dead_letters(server, f"connector:{table}"), key=lambda letter: letter["event"]["offset"])
    assert all(reason in letter["error"] for reason, letter in zip(bad, letters, strict=True))
    assert letters[0]["event"] == {
        "partition": 0,
        "offset": 1,
        "key": None,
        "value": "/3s=",
        "is_base64": True,
    }
    dynamodb.update_table(**dropping(table, "by-name"))
    assert "Redrove 1 of 7." in server.run("dead-letters", "redrive", "--connector", table).stdout
    assert len(items_in(server, table)) == 3


async def test_a_gap_is_reported_and_new_partitions_are_read(server, table, topic):
    await topic.create()
    create(server, table, source=topic.url)
    await topic.send(creating("a"))
    wait_until(lambda: items_in(server, table))
    server.admin.post(f"/v1/connectors/{table}/pause")
    await topic.send(creating("trimmed"))
    trimming = {TopicPartition(topic.name, 0): RecordsToDelete(-1)}
    await topic.administer(lambda admin: admin.delete_records(trimming))
    server.admin.post(f"/v1/connectors/{table}/resume")
    wait_until(lambda: status(server, table)["state"] == "failed")

    assert server.run("consumer", "rewind", table, f"connector:{table}", "--to", "oldest").returncode == 0
    put(server, table, "b")
    wait_for(server, table)
    await topic.administer(lambda admin: admin.create_partitions({topic.name: NewPartitions(4)}))
    await topic.send(*(creating(f"n{number}") for number in range(20)))
    wait_until(lambda: len(items_in(server, table)) == 22)


@pytest.mark.parametrize("applies_first", [True, False])
async def test_each_message_counts_once_through_void_commits_and_power_cuts(tmp_path, topic, applies_first):
    generator, clock, path = random.Random(7), ManualClock(), tmp_path / "0"
    await topic.create()
    await topic.send(
        *((None, b"bad") if n % 50 == 0 else creating(str(n % 7), v=str(n)) for n in range(1000))
    )

    async def pause():
        await let_others_run()
        if not node.journal.applies_first and generator.random() < 0.05:
            raise Throttled("void")

    for life in range(1, 5):
        async with running_node(path, clock, applies_first) as node:
            power = PowerSupply(node.folder)
            if life == 1:
                arn = await node.create_table()
                await connect(node, topic.url, is_source=True)
            checkpoint, node.journal.pause = node.connectors.named("link").consumer.checkpoint, pause
            await until(lambda: checkpoint.staged.offsets.get(0, 0) >= 200 * life)  # noqa: B023
            await asyncio.sleep(0)
            power.cut(path := tmp_path / str(life), generator)

    async with running_node(path, clock) as node:
        await node.wait()
        values = [int(record["dynamodb"]["NewImage"]["v"]["S"]) for record in await node.records(arn)]
        assert values == [n for n in range(1000) if n % 50]
        assert len(await node.dead_letters()) == 20


async def test_markers_that_compaction_has_emptied_are_passed(server, table, topic, kafka):
    await topic.create(
        cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0, delete_retention_ms=0
    )
    # Kafka keeps the emptied marker of a transaction that a successor cut short, as after a crash.
    settings = {"bootstrap_servers": topic.address, "transactional_id": topic.name}
    async with AIOKafkaProducer(**settings) as crashed:
        await crashed.begin_transaction()
        await crashed.send_and_wait(topic.name, b"aborted", b"aborted")
        await (successor := AIOKafkaProducer(**settings)).start()
        await successor.stop()
    async with asyncio.timeout(60), AIOKafkaProducer(bootstrap_servers=topic.address) as producer:
        while not has_an_empty_marker(
            kafka.broker, topic
        ):  # Only a segment that has been rolled is compacted.
            await producer.send_and_wait(topic.name, b'{"op":"c","after":{"pk":"a"}}', b'{"pk":"a"}')
            await asyncio.sleep(0.05)
    create(server, table, source=topic.url)
    assert items_in(server, table) == [{"pk": "a"}]


def has_an_empty_marker(broker, topic):
    with suppress(FileNotFoundError):  # The cleaner replaces it.
        batches = MemoryRecords((broker.data / f"{topic.name}-0" / f"{0:020}.log").read_bytes())
        return any(batch.is_control_batch and not list(batch) for batch in iter(batches.next_batch, None))


async def test_a_byte_order_mark_is_ignored(server, table, topic):
    await topic.create()
    marked = (None, '{"pk":"a"}'.encode("utf-8-sig")), ('{"pk":"b"}'.encode("utf-8-sig"), None)
    await topic.send((None, {"pk": "b"}), *marked)
    create(server, table, source=topic.url, format="flat")
    wait_until(lambda: items_in(server, table))
    assert items_in(server, table) == [{"pk": "a"}]


async def test_a_row_is_not_taken_for_a_wrapper(server, dynamodb, table_name, topic):
    dynamodb.create_table(
        TableName=table_name,
        KeySchema=[{"AttributeName": "schema", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "schema", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    await topic.create()
    await topic.send((None, row := {"schema": "orders", "payload": {"schema": "other"}}))
    create(server, table_name, source=topic.url, format="flat")
    wait_for(server, table_name)
    assert wait_until(lambda: server.http.get(f"/v1/tables/{table_name}/items").json()["items"]) == [row]


async def test_large_messages_share_the_event_loop(node, topic):
    await node.create_table()
    await topic.create()
    await topic.send(*(creating(str(n), v=["x" * 20] * 10_000) for n in range(12)))
    await connect(node, topic.url, is_source=True)
    checkpoint, seen = node.connectors.named("link").consumer.checkpoint, [0]
    while seen[-1] < 12:
        await asyncio.sleep(0)
        seen.append(checkpoint.staged.offsets.get(0, 0))
    assert max(after - before for before, after in pairwise(seen)) <= 6


async def test_waiting_covers_new_partitions(server, table, topic):
    await topic.create()
    create(server, table, source=topic.url)
    wait_for(server, table)
    await topic.administer(lambda admin: admin.create_partitions({topic.name: NewPartitions(2)}))
    while True:
        async with AIOKafkaProducer(bootstrap_servers=topic.address) as producer:
            if 1 in await producer.partitions_for(topic.name):
                await producer.send_and_wait(topic.name, b'{"op":"c","after":{"pk":"a"}}', partition=1)
                break
    assert items_in(server, table) == [{"pk": "a"}]


async def test_an_update_cannot_make_a_loop(server, table, topic, tmp_path):
    await topic.create()
    create(server, table, source=topic.url)
    create(server, table, f"{table}-out", to=tmp_path.as_uri())
    reply = server.admin.patch(f"/v1/connectors/{table}-out", json={"url": topic.url})
    assert reply.status_code == 400 and "its own changes back" in reply.text


async def test_a_topic_that_is_made_anew_fails_its_connectors(server, make_table, topic):
    original, copy = make_table(), make_table()
    create(server, original, to=topic.url)
    create(server, copy, source=topic.url)
    put(server, original, "a")
    wait_until(lambda: items_in(server, copy))
    for name in (original, copy):
        server.admin.post(f"/v1/connectors/{name}/pause")
    await topic.administer(lambda admin: admin.delete_topics([topic.name]))
    while topic.name in await topic.administer(lambda admin: admin.list_topics()):
        await asyncio.sleep(0.01)
    await topic.create()
    await topic.send(*map(creating, "bcdef"))

    for name, start in ((original, "snapshot"), (copy, "oldest")):
        server.admin.post(f"/v1/connectors/{name}/resume")
        wait_until(lambda: status(server, name)["state"] == "failed")  # noqa: B023
        assert "made anew" in status(server, name)["error"]
        server.admin.post(f"/v1/tables/{name}/consumers/connector:{name}/rewind", json={"to": start})
        wait_for(server, name)
    assert len(items_in(server, copy)) == 6

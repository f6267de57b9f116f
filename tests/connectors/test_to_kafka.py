import asyncio
import json
from decimal import Decimal
from urllib.parse import urlsplit

import pytest
from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import strategies as st

from harness import free_ports
from streamdb.model.errors import Invalid
from streamdb_connectors.kafka.brokers import BrokerOptions, Brokers
from streamdb_connectors.kafka.partitions import partition_of
from tests.support.connectors import assert_rebuilds, create, exact_json, refusal_of, status
from tests.support.events import put
from tests.support.functions import wait_for
from tests.support.server import wait_until
from tests.support.tables import all_records, key, stream_arn

DIGITS = "1234567890123456789012345678.0123456789"


def three_changes(server, table):
    for value in ({"N": DIGITS}, {"SS": ["é"]}):
        server.client().put_item(TableName=table, Item=key("a") | {"v": value})
    server.client().delete_item(TableName=table, Key=key("a"))
    wait_for(server, table)


async def test_debezium_envelopes(server, table, topic):
    put(server, table, "old")
    create(server, table, to=topic.url, start="snapshot")
    wait_for(server, table)
    three_changes(server, table)

    records = await topic.read()
    assert [record.key for record in records] == [b'{"pk":"old"}', *[b'{"pk":"a"}'] * 4]
    assert records[-1].value is None
    row, inserted, modified, removed = (exact_json(record.value) for record in records[:-1])
    assert [each["op"] for each in (row, inserted, modified, removed)] == ["r", "c", "u", "d"]
    assert (row["source"]["snapshot"], inserted["source"]["snapshot"]) == ("true", "false")
    assert modified["before"] == inserted["after"] == {"pk": "a", "v": Decimal(DIGITS)}
    assert (removed["before"], removed["after"]) == ({"pk": "a", "v": {"$ss": ["é"]}}, None)
    assert inserted["source"]["table"] == table and inserted["source"]["ts_ms"] <= inserted["ts_ms"]

    streamed = all_records(server.client("dynamodbstreams"), stream_arn(server.client(), table))
    ids = [dict(record.headers)["id"].decode() for record in records]
    assert ids[1:] == [*(each["eventID"] for each in streamed[1:]), f"{streamed[-1]['eventID']}-tombstone"]


async def test_typed_records_and_flat_rows(server, table, topic, kafka):
    flat = type(topic)(topic.address, f"{topic.name}-flat")
    create(server, table, to=topic.url, format="dynamodb")
    create(server, table, f"{table}-flat", to=flat.url, format="flat")
    three_changes(server, table)

    typed = await topic.envelopes()
    assert [each["eventName"] for each in typed] == ["INSERT", "MODIFY", "REMOVE"]
    assert typed[1]["dynamodb"]["OldImage"]["v"] == {"N": DIGITS}
    assert [record.value for record in await flat.read()] == [
        b'{"pk":"a","v":%b}' % DIGITS.encode(),
        '{"pk":"a","v":{"$ss":["é"]}}'.encode(),
        None,
    ]


@pytest.mark.parametrize("compression", ["gzip", "snappy", "lz4", "zstd"])
async def test_filters_partitions_and_compression(server, table, topic, compression):
    pattern = json.dumps({"dynamodb": {"NewImage": {"wanted": {"BOOL": [True]}}}})
    create(
        server,
        table,
        to=topic.url,
        filters=[pattern],
        options={"partitions": "3", "compression": compression},
    )
    for number in range(20):
        put(server, table, str(number), wanted=number % 2 == 0)
    wait_for(server, table)
    records = await topic.read()
    assert sorted(int(json.loads(record.key)["pk"]) for record in records) == list(range(0, 20, 2))
    assert all(each.partition == DefaultPartitioner()(each.key, [0, 1, 2], []) for each in records)


@given(st.binary(max_size=60), st.integers(1, 1000))
def test_keys_go_where_other_clients_send_them(message_key, count):
    assert partition_of(message_key, count) == DefaultPartitioner()(message_key, range(count), [])


async def test_two_of_the_largest_images_fit(server, table, topic):
    create(server, table, to=topic.url)
    for character in "\x01\x02":
        server.client().put_item(TableName=table, Item=key("a") | {"v": {"S": character * 409_000}})
    wait_for(server, table)
    assert len((await topic.read())[1].value) > 4_900_000


async def test_a_change_that_is_too_large_holds_the_connector_up_and_commits_nothing(server, table, topic):
    await topic.create(max_message_bytes=10_000)
    put(server, table, "small")
    put(server, table, "large", v="x" * 20_000)
    create(server, table, to=topic.url, start="oldest")
    wait_until(lambda: "max.message.bytes" in (status(server, table)["error"] or ""))
    assert status(server, table)["lag_records"] == 2

    await topic.change(max_message_bytes=100_000)
    wait_for(server, table)
    assert [each["after"]["pk"] for each in await topic.envelopes()] == ["small", "large"]


async def test_a_compacted_topic_rebuilds_the_table(server, make_table, topic):
    table, copy = make_table(), make_table()
    create(server, table, to=topic.url, options={"compact": "true"})
    assert (await topic.settings())["cleanup.policy"] == "compact"
    await topic.change(cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0)
    for number in range(60):
        put(server, table, str(number % 6), n=number)
    server.http.delete(f"/v1/tables/{table}/items/0").raise_for_status()
    async with asyncio.timeout(60):
        while True:  # Only a segment that has been rolled is compacted.
            put(server, table, "last", n=(number := number + 1))
            wait_for(server, table)
            if sum(b"last" not in record.key for record in await topic.read()) <= 6:
                break

    create(server, copy, source=topic.url)
    wait_for(server, copy)
    items = server.client().scan(TableName=table)["Items"]
    assert server.client().scan(TableName=copy)["Items"] == items and len(items) == 6


async def test_a_rewind_sends_it_again_and_a_deleted_table_is_delivered_to_its_end(server, table, topic):
    create(server, table, to=topic.url)
    put(server, table, "a")
    wait_for(server, table)
    server.admin.post(f"/v1/tables/{table}/consumers/connector:{table}/rewind", json={"to": "oldest"})
    wait_for(server, table)
    server.admin.post(f"/v1/connectors/{table}/pause")
    put(server, table, "b")
    server.client().delete_table(TableName=table)
    server.admin.post(f"/v1/connectors/{table}/resume")
    wait_until(lambda: status(server, table)["state"] == "ended")
    assert [each["after"]["pk"] for each in await topic.envelopes()] == ["a", "a", "b"]
    assert server.admin.delete(f"/v1/connectors/{table}").status_code == 204


@pytest.mark.parametrize("sasl", ["plain", "scram-sha-512"])
async def test_tls_and_sasl(server, table, topic, kafka, sasl):
    url, login = f"kafka://{kafka.secure_address}/{topic.name}", kafka.login | {"sasl": sasl}
    wrong = refusal_of(server, table, to=url, options=login | {"password": "not-this-one"})
    assert "Authentication failed" in wrong and "not-this-one" not in wrong
    untrusted = {name: value for name, value in login.items() if name != "ca_file"} | {"tls": "true"}
    assert "certificate verify failed" in refusal_of(server, table, to=url, options=untrusted)
    assert "`tls` and `sasl`" in refusal_of(server, table, to=url)

    password = login.pop("password")
    create(server, table, to=url.replace("//", f"//ada:{password}@"), options=login)
    put(server, table, "a")
    wait_for(server, table)
    assert_rebuilds(await topic.envelopes(), [{"pk": "a"}])
    assert password not in server.admin.get("/v1/connectors").text + server.stderr


def test_the_destination_is_checked_at_once(server, table, topic):
    assert "connection refused" in refusal_of(server, table, to=f"kafka://127.0.0.1:{free_ports(1)[0]}/t")
    assert "HOST:PORT/TOPIC" in refusal_of(server, table, to=f"kafka://{topic.address}")
    assert "did not create" in refusal_of(server, table, to=topic.url, options={"replicas": "3"})
    assert "no option 'acks'" in refusal_of(server, table, to=topic.url, options={"acks": "0"})
    assert server.admin.get(f"/v1/connectors/{table}").status_code == 404


async def test_a_backlog_of_small_changes_fits_a_topic_with_a_low_limit(server, table, topic):
    await topic.create(max_message_bytes=10_000)
    put(server, table, *"abcdefgh", v="x" * 2000)
    create(server, table, to=topic.url, start="oldest")
    wait_for(server, table)
    assert len(await topic.envelopes()) == 8


def test_choices_may_be_in_capitals(server, table, topic, kafka):
    options = kafka.login | {"sasl": "SCRAM-SHA-512", "compression": "ZSTD"}
    create(server, table, to=f"kafka://{kafka.secure_address}/{topic.name}", options=options)


def test_a_port_does_not_wrap_round():
    with pytest.raises(Invalid, match="HOST:PORT"):
        Brokers(urlsplit("kafka://127.0.0.1:65536/t"), BrokerOptions())

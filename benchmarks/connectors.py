"""Connectors, against what a user would otherwise write with boto3 and aiokafka."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks import report, workloads
from benchmarks.pipeline import WRITES_PER_SECOND, write_steadily
from benchmarks.servers import KEY, Server, require, running
from benchmarks.workloads import TABLE
from harness.kafka import running_kafka
from streamdb.cli.remote import Remote

_CUSTOMERS = 2000
_COUNT = 2 * _CUSTOMERS * workloads.ORDERS_EACH
_PARTITIONS = 6
_PRODUCER = {"enable_idempotence": True, "max_batch_size": 900_000, "linger_ms": 5}


def run(_peers: list[str], seconds: int) -> None:
    require("mvn", "to fetch Kafka")
    with running_kafka() as (broker,), running("streamdb") as server:
        arn = workloads.create_table(server, stream=True)["LatestStreamArn"]
        for _ in range(2):  # So half of the changes have two images.
            workloads.fill(server, customers=_CUSTOMERS)
        rows = _backlogs(server, broker.address, arn)
        rows.append(uvloop.run(_delay(server, broker.address, seconds)))
    report.table("Connectors", ["", "measured", "against"], rows)


def _rate(server: Server, name: str, **members: Any) -> float:
    """It includes connecting, and creating a topic."""
    remote, path, started = Remote(server.url, KEY), f"/v1/connectors/{name}", time.perf_counter()
    remote.call("PUT", path, {"table": TABLE, "start": "oldest"} | members)
    remote.call("POST", "/v1/wait", timeout_seconds=600)
    rate = _COUNT / (time.perf_counter() - started)
    remote.call("DELETE", path)
    return rate


def _backlogs(server: Server, address: str, arn: str) -> list[list[str]]:
    def to_kafka(topic: str, format: str) -> float:
        options = {"partitions": str(_PARTITIONS)}
        return _rate(server, topic, to=f"kafka://{address}/{topic}", format=format, options=options)

    to_kafka("warm-up", "dynamodb")
    ready = uvloop.run(_read_all(address, "warm-up"))
    bare = uvloop.run(_produce(address, iter([ready])))
    loop = uvloop.run(_produce(address, _get_records(server, arn)))
    rows = [
        ["A bare aiokafka producer of the typed bytes, messages/s", f"{bare:,.0f}", ""],
        ["A boto3 GetRecords loop that feeds aiokafka", f"{loop:,.0f}", ""],
    ]

    def add(label: str, rate: float, more: str = "") -> None:
        rows.append([label, f"{rate:,.0f}", f"{report.ratio(rate, loop)} the loop{more}"])

    for format in ("dynamodb", "debezium", "flat"):
        rate = to_kafka(format, format)
        add(
            f"To Kafka, `{format}`",
            rate,
            f", {rate / bare:.0%} of the bare producer" * (format == "dynamodb"),
        )
    add("To files, `debezium`", _rate(server, "files", to=(server.folder / "changes").as_uri()))
    with _webhook() as url:
        add("To a webhook, `debezium`", _rate(server, "webhook", to=url))
    workloads.create_table(server, stream=True, name="copy")
    add(
        "From Kafka, `debezium`",
        _rate(server, "copy", table="copy", **{"from": f"kafka://{address}/debezium"}),
    )
    return rows


async def _read_all(address: str, topic: str) -> list[tuple[bytes, bytes]]:
    messages: list[tuple[bytes, bytes]] = []
    async with AIOKafkaConsumer(topic, bootstrap_servers=address, auto_offset_reset="earliest") as consumer:
        while len(messages) < _COUNT:
            for found in (await consumer.getmany(timeout_ms=1000)).values():
                messages += [(each.key, each.value) for each in found]
    return messages


def _get_records(server: Server, arn: str) -> Iterator[list[tuple[bytes, bytes]]]:
    """A fifth of them, which is enough to time."""
    streams = server.client("dynamodbstreams")
    shard = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"][0]["ShardId"]
    token = streams.get_shard_iterator(StreamArn=arn, ShardId=shard, ShardIteratorType="TRIM_HORIZON")
    page, read = {"NextShardIterator": token["ShardIterator"]}, 0
    while read < _COUNT / 5:
        page = streams.get_records(ShardIterator=page["NextShardIterator"])
        read += len(page["Records"])
        yield [
            (json.dumps(each["dynamodb"]["Keys"]).encode(), json.dumps(each, default=str).encode())
            for each in page["Records"]
        ]


async def _produce(address: str, pages: Iterator[list[tuple[bytes, bytes]]]) -> float:
    async with AIOKafkaProducer(bootstrap_servers=address, **_PRODUCER) as producer:
        count, started = 0, time.perf_counter()
        for page in pages:
            for key, value in page:
                await producer.send("warm-up", value, key)
            count += len(page)
        await producer.flush()
        return count / (time.perf_counter() - started)


class _Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _webhook() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as receiver, ThreadPoolExecutor(1) as pool:
        pool.submit(receiver.serve_forever)
        yield f"http://127.0.0.1:{receiver.server_port}"
        receiver.shutdown()


async def _delay(server: Server, address: str, seconds: int) -> list[str]:
    """The first ten seconds let Java compile the code of transactions, and do not count."""
    Remote(server.url, KEY).call(
        "PUT", "/v1/connectors/live", {"table": TABLE, "to": f"kafka://{address}/live"}
    )
    count, delays = (10 + seconds) * WRITES_PER_SECOND, []
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    with ProcessPoolExecutor(1) as writer:
        writer.submit(time.time).result()
        async with AIOKafkaConsumer(bootstrap_servers=address, **options) as consumer:
            consumer.assign([TopicPartition("live", 0)])
            writer.submit(write_steadily, server.url, count, WRITES_PER_SECOND)
            while len(delays) < count:
                message = await consumer.getone()
                delays.append(time.time() - float(json.loads(message.value)["after"]["revision"]))
    label = f"Write to a `read_committed` consumer at {WRITES_PER_SECOND:,} writes/s, p50 / p99 ms"
    return [label, report.percentiles(delays[-seconds * WRITES_PER_SECOND :]), ""]

"""The change pipeline: subscribers, indexes, expiry and idle cost. Each is set against the same server."""

import json
import time
import timeit
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice

from benchmarks import report, workloads, wrk
from benchmarks.items import CONNECTIONS
from benchmarks.servers import HEADERS, Server, running, target_of
from benchmarks.workloads import TABLE
from streamdb_consumers import ItemCache, subscribe
from streamdb_consumers.client.api import Api

WRITES_PER_SECOND = 1000


def run(_peers: list[str], seconds: int) -> None:
    rows = []
    for measure in (_delivery, _backlog, _indexes, _expiry, _idle):
        with running("streamdb") as server:
            rows += measure(server, seconds)
    report.table("The change pipeline", ["", "measured", "against"], rows)


def write_steadily(url: str, count: int, per_second: int) -> list[float]:
    """Each item carries the time at which it was sent. Returns each write's own latency."""
    api, headers, latencies = Api(url), HEADERS | {"X-Amz-Target": target_of("PutItem")}, []
    items = [workloads.item(customer, 0) for customer in range(100)]
    started = time.time()
    for n in range(count):
        time.sleep(max(0, started + n / per_second - time.time()))
        sent = time.time()
        item = items[n % len(items)] | {"revision": {"S": repr(sent)}}
        api.call("POST", "/", {"TableName": TABLE, "Item": item}, headers=headers)
        latencies.append(time.time() - sent)
    return latencies


def delay_row(label: str, written: Server, followed: Server, seconds: int) -> list[str]:
    count = seconds * WRITES_PER_SECOND
    with ProcessPoolExecutor(1) as writer:
        writer.submit(time.time).result()
        with subscribe(followed.url, TABLE, group="bench") as changes:
            writes = writer.submit(write_steadily, written.url, count, WRITES_PER_SECOND)
            delays = [time.time() - float(change.new["revision"]) for change in islice(changes, count)]
    label += f" at {WRITES_PER_SECOND:,} writes/s, p50 / p99 ms"
    return [label, report.percentiles(delays), f"the write itself: {report.percentiles(writes.result())}"]


def _delivery(server: Server, seconds: int) -> list[list[str]]:
    workloads.create_table(server, stream=True)
    return [delay_row("Write to subscriber", server, server, seconds)]


def _backlog(server: Server, _seconds: int) -> list[list[str]]:
    arn = workloads.create_table(server, stream=True)["LatestStreamArn"]
    workloads.fill(server, customers=2000)
    count = 2000 * workloads.ORDERS_EACH

    started = time.perf_counter()
    with subscribe(server.url, TABLE, group="bench", start="oldest") as changes:
        assert sum(1 for _ in islice(changes, count)) == count
    ours = count / (time.perf_counter() - started)

    streams = server.client("dynamodbstreams")
    shard = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"][0]["ShardId"]
    token = streams.get_shard_iterator(StreamArn=arn, ShardId=shard, ShardIteratorType="TRIM_HORIZON")
    page, read, started = {"NextShardIterator": token["ShardIterator"]}, 0, time.perf_counter()
    while read < count:
        page = streams.get_records(ShardIterator=page["NextShardIterator"])
        read += len(page["Records"])
    theirs = count / (time.perf_counter() - started)

    with ItemCache(server.url, TABLE) as cache:
        key = {"pk": "customer#1", "sk": "order#0001"}
        hit_micros = min(timeit.repeat(lambda: cache.get(key), number=1000, repeat=5)) * 1000
    return [
        [
            "One subscriber on a backlog, changes/s",
            f"{ours:,.0f}",
            f"{report.ratio(ours, theirs)} a boto3 GetRecords loop",
        ],
        ["An item cache hit, µs", f"{hit_micros:.1f}", ""],
    ]


def _indexes(server: Server, seconds: int) -> list[list[str]]:
    """Every write changes both indexes, and moves the item in one of them."""
    puts = workloads.item_loads()["PutItem"]
    workloads.create_table(server, stream=True)
    workloads.fill(server)
    plain = wrk.run(server, puts, CONNECTIONS, seconds)
    server.call("DeleteTable", {"TableName": TABLE})

    types = {"pk": "S", "sk": "S", "revision": "S", "created": "N"}
    workloads.create_table(
        server,
        stream=True,
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": tag} for name, tag in types.items()],
        GlobalSecondaryIndexes=[
            {
                "IndexName": f"by-{name}",
                "KeySchema": [{"AttributeName": name, "KeyType": "HASH"}],
                "Projection": {"ProjectionType": projection},
            }
            for name, projection in (("created", "ALL"), ("revision", "KEYS_ONLY"))
        ],
    )
    workloads.fill(server)
    indexed = wrk.run(server, puts, CONNECTIONS, seconds)

    api, lags = Api(server.url), []
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(wrk.run_at_rate, server, puts, CONNECTIONS, seconds, indexed.per_second / 2)
        while not load.done():
            consumers = json.loads(api.call("GET", "/v1/consumers"))["consumers"]
            lags.append(max(consumer["lag_seconds"] for consumer in consumers))
            time.sleep(0.01)
    return [
        [
            "PutItem with two indexes, requests/s",
            report.rate(indexed),
            f"{indexed.per_second / plain.per_second:.0%} of the rate without",
        ],
        ["Index lag at half that load, p50 / p99 ms", report.percentiles(lags), ""],
    ]


def _expiry(server: Server, seconds: int) -> list[list[str]]:
    """From turning TTL on, so it includes building the expiry index by a snapshot."""
    workloads.create_table(server, stream=True)
    due = {"expires": {"N": str(int(time.time()) - 60)}}
    batches = [workloads.batch(wrk.STAMP) for _ in range(200)]
    for batch in batches:
        for request in batch["RequestItems"][TABLE]:
            request["PutRequest"]["Item"] |= due
    written = wrk.run(server, wrk.Load.of("BatchWriteItem", batches), CONNECTIONS, seconds)
    count = server.call("DescribeTable", {"TableName": TABLE})["Table"]["ItemCount"]

    started = time.perf_counter()
    server.call("UpdateTimeToLive", _time_to_live(TABLE))
    Api(server.url, timeout_seconds=600).call("POST", "/v1/wait?timeout_seconds=600")
    rate = count / (time.perf_counter() - started)
    assert server.call("DescribeTable", {"TableName": TABLE})["Table"]["ItemCount"] == 0
    against = report.ratio(rate, written.per_second * workloads.ORDERS_EACH)
    return [["Expiry, items/s", f"{rate:,.0f}", f"{against} BatchWriteItem's items/s"]]


def _time_to_live(table: str) -> dict[str, object]:
    return {"TableName": table, "TimeToLiveSpecification": {"Enabled": True, "AttributeName": "expires"}}


def _idle(server: Server, _seconds: int) -> list[list[str]]:
    """A whole minute, so that it covers a round of trimming."""
    item = workloads.key(0, 0) | {"expires": {"N": str(int(time.time()) + 86_400)}}
    for name in (f"idle-{n}" for n in range(1000)):
        workloads.create_table(server, stream=True, name=name)
        server.call("UpdateTimeToLive", _time_to_live(name))
        server.call("PutItem", {"TableName": name, "Item": item})
    before = server.cpu_seconds()
    time.sleep(60)
    share = (server.cpu_seconds() - before) / 60
    return [
        ["1,000 idle tables with streams and TTL", f"{share:.2%} of a core, {server.memory_mb():.0f} MB", ""]
    ]

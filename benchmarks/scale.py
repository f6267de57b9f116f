"""Memory and speed on the way to five million items."""

import random

from benchmarks import report, workloads, wrk
from benchmarks.items import CONNECTIONS
from benchmarks.servers import running
from benchmarks.workloads import ORDERS_EACH, TABLE

_MILESTONES = (1_000_000, 3_000_000, 5_000_000)


def run(_peers: list[str], seconds: int) -> None:
    new_customers = wrk.Load.of("BatchWriteItem", (workloads.batch(wrk.STAMP) for _ in range(200)))
    rows = []
    with running("streamdb") as server:
        workloads.create_table(server, stream=True)
        customers: list[int] = []
        for milestone in _MILESTONES:
            while len(customers) * ORDERS_EACH < milestone:
                writes = wrk.run(server, new_customers, CONNECTIONS, seconds)
                customers += range(writes.first_stamp + 2, writes.first_stamp + writes.requests)
            keys = (
                workloads.key(each, random.randrange(ORDERS_EACH))
                for each in random.choices(customers, k=300_000)
            )
            gets = wrk.Load.of("GetItem", ({"TableName": TABLE, "Key": key} for key in keys))
            reads = wrk.run(server, gets, CONNECTIONS, seconds)
            count = server.call("DescribeTable", {"TableName": TABLE})["Table"]["ItemCount"]
            rows.append(
                [
                    f"{count:,}",
                    f"{server.memory_mb():.0f}",
                    report.rate(writes),
                    report.rate(reads),
                    report.latencies(reads),
                ]
            )
    header = ["items", "memory, MB", "BatchWriteItem/s", "random GetItem/s", "its p50 / p99 ms"]
    report.table("Growth, with the default 512 MB cache", header, rows)

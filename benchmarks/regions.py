"""Replication between two regions. No peer has it, so it is set against the rate at which clients write."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from benchmarks import report, workloads, wrk
from benchmarks.items import CONNECTIONS
from benchmarks.pipeline import delay_row
from benchmarks.servers import KEY, Server, running
from benchmarks.workloads import TABLE
from harness.proxy import Proxy
from streamdb.cli.dev import introduce
from streamdb.cli.remote import Remote

_HERE, _THERE = "us-east-1", "eu-west-1"
_LINK = f"/v1/tables/{TABLE}/replicas/{_THERE}"


def run(_peers: list[str], seconds: int) -> None:
    rows = []
    with _regions() as (here, there):
        _add_replica(here)
        rows.append(delay_row("Write to a subscriber in another region", here, there, seconds))
    with _regions() as (here, there):
        rows += _rates(here, there, seconds)
    report.table("Global tables", ["", "measured", "against"], rows)


@contextmanager
def _regions() -> Iterator[tuple[Server, Server]]:
    with running("streamdb") as here, running("streamdb", "--region", _THERE) as there:
        introduce({_HERE: Remote(here.url, KEY), _THERE: Remote(there.url, KEY)})
        workloads.create_table(here, stream=True)
        yield here, there


def _add_replica(here: Server) -> None:
    remote = Remote(here.url, KEY)
    remote.call("PUT", _LINK)
    while here.call("DescribeTable", {"TableName": TABLE})["Table"]["TableStatus"] != "ACTIVE":
        time.sleep(0.01)


def _wait(server: Server) -> None:
    Remote(server.url, KEY).call("POST", "/v1/wait", timeout_seconds=600)


def _rates(here: Server, there: Server, seconds: int) -> list[list[str]]:
    remote, puts = Remote(here.url, KEY), workloads.item_loads()["PutItem"]
    workloads.fill(here, customers=4000)
    alone = wrk.run(here, puts, CONNECTIONS, seconds)

    def row(label: str, count: int, started: float) -> list[str]:
        rate = count / (time.perf_counter() - started)
        return [label, f"{rate:,.0f}", f"{report.ratio(rate, alone.per_second)} PutItem without replicas"]

    started = time.perf_counter()
    _add_replica(here)
    rows = [row("Copying a table to a new replica, items/s", 4000 * workloads.ORDERS_EACH, started)]
    _wait(there)

    def replay(label: str) -> None:
        remote.call("PATCH", _LINK, {"paused": True})
        written = wrk.run(here, puts, CONNECTIONS, 2 * seconds)
        started = time.perf_counter()
        remote.call("PATCH", _LINK, {"paused": False})
        _wait(here)
        rows.append(row(label, written.requests, started))

    started = time.perf_counter()
    written = wrk.run(here, puts, CONNECTIONS, seconds)
    _wait(here)
    rows.append(row("PutItem, written and replicated, requests/s", written.requests, started))
    replay("A backlog, changes/s")
    with closing(Proxy(there.port)) as proxy:
        proxy.delay_seconds = 0.05
        remote.call("PUT", f"/v1/regions/{_THERE}", {"url": proxy.url})
        replay("A backlog over a 100 ms round trip, changes/s")
        remote.call("PUT", f"/v1/regions/{_THERE}", {"url": there.url})
    return rows

"""The item operations, side by side."""

import os
import statistics
import tempfile
import time
from contextlib import ExitStack

from benchmarks import report, workloads, wrk
from benchmarks.servers import CACHE, Server, running

CONNECTIONS = 64
_ROUNDS = 3


def run(peers: list[str], seconds: int) -> None:
    loads = workloads.item_loads()
    results: dict[tuple[int, str], list[wrk.Result]] = {}
    at_half_load = []
    with ExitStack() as stack:
        servers = [stack.enter_context(running(name)) for name in ("streamdb", *peers)]
        idle_mb = [server.memory_mb() for server in servers]
        for server in servers:
            workloads.create_table(server, stream=server.name == "streamdb")
            workloads.fill(server)
        for label, load in loads.items():
            results[CONNECTIONS, label] = medians(servers, load, seconds)
            results[1, label] = [wrk.run(server, load, 1, seconds) for server in servers]
            half = results[CONNECTIONS, label][0].per_second / 2
            at_half_load.append(wrk.run_at_rate(servers[0], load, CONNECTIONS, _ROUNDS * seconds, half))
        footprints = [
            [server.name, f"{server.start_seconds:.2f}", f"{idle:.0f}", f"{server.memory_mb():.0f}"]
            for server, idle in zip(servers, idle_mb, strict=True)
        ]

    for connections in (CONNECTIONS, 1):
        _compare(connections, ["streamdb", *peers], {label: results[connections, label] for label in loads})
    report.table("A bare append and sync of 3 KB on the same disk", ["p50 ms"], [[f"{_bare_sync_ms():.2f}"]])
    report.table(
        "streamdb at half of its peak load",
        ["", *loads],
        [
            ["requests/s", *map(report.rate, at_half_load)],
            ["p50 / p99 ms", *map(report.latencies, at_half_load)],
        ],
    )
    report.table("Start and memory", ["", "start, s", "idle, MB", "after the run, MB"], footprints)


def medians(servers: list[Server], load: wrk.Load, seconds: int) -> list[wrk.Result]:
    """The servers take turns, so that a slow spell of the machine does not fall on one of them."""
    for server in servers:
        wrk.run(server, load, CONNECTIONS, 1)  # Warms caches, and Node's compiler.
    rounds = [[wrk.run(server, load, CONNECTIONS, seconds) for server in servers] for _ in range(_ROUNDS)]
    return [sorted(runs, key=lambda run: run.per_second)[_ROUNDS // 2] for runs in zip(*rounds, strict=True)]


def _compare(connections: int, names: list[str], results: dict[str, list[wrk.Result]]) -> None:
    by_server = dict(zip(names, zip(*results.values(), strict=True), strict=True))
    rates = [[result.per_second for result in column] for column in results.values()]
    rows = [[f"{name}, requests/s", *map(report.rate, row)] for name, row in by_server.items()]
    for index, name in enumerate(names[1:], 1):
        rows.append([f"against {name}", *(report.ratio(column[0], column[index]) for column in rates)])
    if len(names) > 2:
        against_fastest = (f"**{report.ratio(column[0], max(column[1:]))}**" for column in rates)
        rows.append(["**against the fastest**", *against_fastest])
    rows += [[f"{name}, p50 / p99 ms", *map(report.latencies, row)] for name, row in by_server.items()]
    report.table(f"{connections} connection{'s' * (connections > 1)}", ["", *results], rows)


def _bare_sync_ms() -> float:
    times = []
    with tempfile.TemporaryFile(dir=CACHE, buffering=0) as file:
        for _ in range(1000):
            started = time.perf_counter()
            file.write(bytes(3 * 1024))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000

"""The REST API. No peer has one."""

import msgspec

from benchmarks import report, workloads, wrk
from benchmarks.items import CONNECTIONS
from benchmarks.servers import running
from streamdb.model.plain import to_plain


def run(_peers: list[str], seconds: int) -> None:
    table, keys = f"/v1/tables/{workloads.TABLE}", workloads.shuffled_keys()[:2000]
    paths = [f"{table}/items/customer%23{customer}/order%23{order:04d}" for customer, order in keys]
    items = [msgspec.json.decode(msgspec.json.encode(to_plain(workloads.item(*key)))) for key in keys]
    loads = {
        "GET": wrk.Load("GET", {}, [(path, None) for path in paths]),
        "query, 25 items": wrk.Load(
            "POST", {}, [(f"{table}/query", {"partition_key": item["pk"]}) for item in items]
        ),
        "PUT": wrk.Load("PUT", {}, list(zip(paths, items, strict=True))),
        "PATCH": wrk.Load("PATCH", {}, [(path, {"revision": wrk.STAMP}) for path in paths]),
    }
    with running("streamdb") as server:
        workloads.create_table(server, stream=True)
        workloads.fill(server)
        results = [wrk.run(server, load, CONNECTIONS, seconds) for load in loads.values()]
    rows = [["requests/s", *map(report.rate, results)], ["p50 / p99 ms", *map(report.latencies, results)]]
    report.table(f"The REST API, {CONNECTIONS} connections", ["", *loads], rows)

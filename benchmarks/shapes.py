"""Items of other shapes than the usual one, and the REST API, to show where the speed does not carry."""

from typing import Any

from benchmarks import report, workloads, wrk
from benchmarks.servers import running
from benchmarks.workloads import TABLE, text

_CONNECTIONS = 16
_KEYS = 200


def _shapes() -> dict[str, dict[str, Any]]:
    nested: dict[str, Any] = {"S": "leaf"}
    for _ in range(30):
        nested = {"M": {"inner": nested, "n": {"N": "7"}}}
    return {
        "100 bytes": {"note": {"S": text(50)}},
        "390 KB of text": {"note": {"S": text(390_000)}},
        "300 attributes": {f"a{n}": {"N": f"{n}.5"} if n % 2 else {"S": text(8)} for n in range(300)},
        "30 levels deep": {"tree": nested},
        "4 KB of Japanese": {"note": {"S": "変更ログを中心に作られたデータベース" * 75}},
    }


def run(peers: list[str], seconds: int) -> None:
    keys = [workloads.key(customer, 0) for customer in range(_KEYS)]
    loads = {}
    for label, attributes in _shapes().items():
        items = (key | attributes | {"revision": {"S": wrk.STAMP}} for key in keys)
        loads[f"PutItem, {label}"] = wrk.Load.of(
            "PutItem", ({"TableName": TABLE, "Item": item} for item in items)
        )
        loads[f"GetItem, {label}"] = wrk.Load.of(
            "GetItem", ({"TableName": TABLE, "Key": key} for key in keys)
        )
    results: dict[str, list[wrk.Result]] = {label: [] for label in loads}
    for name in ("streamdb", *peers):
        with running(name) as server:
            workloads.create_table(server, stream=name == "streamdb")
            for label, load in loads.items():
                results[label].append(wrk.run(server, load, _CONNECTIONS, min(seconds, 2)))
    rows = []
    for label, (ours, *theirs) in results.items():
        fastest = max((result.per_second for result in theirs), default=0)
        rows.append([label, *map(report.rate, (ours, *theirs)), report.ratio(ours.per_second, fastest)])
    header = ["", "streamdb", *peers, "against the fastest"]
    report.table(f"Other shapes of item, requests/s, {_CONNECTIONS} connections", header, rows)

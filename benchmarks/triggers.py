"""Triggers, through Lambda's API, beside the one peer that has them."""

import io
import statistics
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import report, workloads
from benchmarks.pipeline import write_steadily
from benchmarks.servers import Server, running

_WRITES_PER_SECOND = 100
_BACKLOG_CUSTOMERS = 2000
_PATIENCE_SECONDS = 10

# Each writes a line for each call: when it came, and the `revision` of each record.
_HANDLERS = {
    "python3.12": (
        "app.py",
        """
import os, time
output = open(os.environ["OUTPUT"], "a", buffering=1)
def handler(event, context):
    revisions = [record["dynamodb"]["NewImage"]["revision"]["S"] for record in event["Records"]]
    output.write(f"{time.time()} {' '.join(revisions)}\\n")
""",
    ),
    "nodejs20.x": (
        "app.js",
        """
const fs = require("fs"), output = fs.openSync(process.env.OUTPUT, "a");
exports.handler = async (event) => {
  const revisions = event.Records.map((record) => record.dynamodb.NewImage.revision.S);
  fs.writeSync(output, `${Date.now() / 1000} ${revisions.join(" ")}\\n`);
};
""",
    ),
}


def run(peers: list[str], seconds: int) -> None:
    names = ["streamdb", *(peer for peer in peers if peer == "ministack")]
    measures: dict[str, Callable[[Server], tuple[float, str]]] = {
        f"Write to handler at {_WRITES_PER_SECOND} writes/s, p50 / p99 ms": lambda s: _delay(s, seconds),
        "A backlog into Python, batches of 100, records/s": lambda s: _backlog(s, "python3.12", 100),
        "The same, batches of 1,000": lambda s: _backlog(s, "python3.12", 1000),
        "The same, batches of 1": lambda s: _backlog(s, "python3.12", 1, customers=100),
        "A backlog into Node.js, batches of 100, records/s": lambda s: _backlog(s, "nodejs20.x", 100),
    }
    rows = []
    for label, measure in measures.items():
        results = []
        for name in names:
            with running(name) as server:
                results.append(measure(server))
        ratios = [report.ratio(results[0][0], theirs) for theirs, _ in results[1:]]
        rows.append([label, *(shown for _, shown in results), *ratios])
    report.table("Triggers", ["", *names, *["ratio"] * (len(names) - 1)], rows)


def _deploy(server: Server, arn: str, runtime: str, **mapping: Any) -> Path:
    """The function is warm before its mapping exists."""
    package, output, client = io.BytesIO(), server.folder / "output", server.client("lambda")
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr(*_HANDLERS[runtime])
    client.create_function(
        FunctionName="bench",
        Runtime=runtime,
        Role="arn:aws:iam::000000000000:role/bench",
        Handler="app.handler",
        Code={"ZipFile": package.getvalue()},
        Timeout=60,
        MemorySize=1024,
        Environment={"Variables": {"OUTPUT": str(output)}},
    )
    client.get_waiter("function_active_v2").wait(FunctionName="bench")
    client.invoke(FunctionName="bench", Payload=b'{"Records": []}')
    client.create_event_source_mapping(
        EventSourceArn=arn, FunctionName="bench", StartingPosition="TRIM_HORIZON", **mapping
    )
    return output


def _calls(output: Path, record_count: int) -> list[list[str]]:
    """Those that came in time. A peer that polls may take minutes over small batches."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (text := output.read_text()).count(" ") <= record_count and time.monotonic() < deadline:
        time.sleep(0.2)
    return [line.split() for line in text.split("\n")[1:-1]]


def _delay(server: Server, seconds: int) -> tuple[float, str]:
    output = _deploy(server, workloads.create_table(server, stream=True)["LatestStreamArn"], "python3.12")
    count = seconds * _WRITES_PER_SECOND
    write_steadily(server.url, count, _WRITES_PER_SECOND)
    delays = [float(came) - float(sent) for came, *revisions in _calls(output, count) for sent in revisions]
    return 1 / statistics.median(delays), report.percentiles(delays)


def _backlog(
    server: Server, runtime: str, batch_size: int, customers: int = _BACKLOG_CUSTOMERS
) -> tuple[float, str]:
    """From the first call to the last, so that a poller's first sleep does not count."""
    arn = workloads.create_table(server, stream=True)["LatestStreamArn"]
    workloads.fill(server, customers=customers)
    first, *rest = _calls(
        _deploy(server, arn, runtime, BatchSize=batch_size), customers * workloads.ORDERS_EACH
    )
    rate = sum(len(call) - 1 for call in rest) / (float(rest[-1][0]) - float(first[0]))
    return rate, f"{rate:,.0f}"

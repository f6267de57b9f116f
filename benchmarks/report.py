"""Results as Markdown tables, ready for docs/performance.md."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.wrk import Result


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def rate(result: Result) -> str:
    return f"{result.per_second:,.0f}" + (f" ({result.errors:,} errors)" if result.errors else "")


def latencies(result: Result) -> str:
    return f"{result.p50_ms:.2f} / {result.p99_ms:.2f}"


def ratio(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.1f}x" if theirs else "n/a"


def percentiles(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=100)
    return f"{cuts[49] * 1000:.2f} / {cuts[98] * 1000:.2f}"

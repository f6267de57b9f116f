"""Putting load on a server with wrk."""

import itertools
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.servers import HEADERS, Server, target_of

STAMP = "@" * 12
"""In a request, stands for a number that differs each time it is sent."""

_SCRIPT = Path(__file__).with_name("load.lua")
_first_stamps = itertools.count(10**11, 10**8)


@dataclass(frozen=True)
class Load:
    method: str
    headers: dict[str, str]
    requests: list[tuple[str, Any]]
    """Each request's path, and its JSON body or None."""

    @classmethod
    def of(cls, operation: str, bodies: Iterable[dict[str, Any]]) -> "Load":
        return cls("POST", HEADERS | {"X-Amz-Target": target_of(operation)}, [("/", body) for body in bodies])

    def as_text(self) -> str:
        headers = (f"{name}: {value}" for name, value in self.headers.items())
        requests = (
            f"{path}\t{'' if body is None else json.dumps(body, separators=(',', ':'))}"
            for path, body in self.requests
        )
        return "\n".join((self.method, *headers, "", *requests))


@dataclass(frozen=True)
class Result:
    first_stamp: int
    requests: int
    seconds: float
    p50_ms: float
    p99_ms: float
    errors: int

    @property
    def per_second(self) -> float:
        return (self.requests - self.errors) / self.seconds


def run(server: Server, load: Load, connections: int, seconds: int, mean_pause_ms: float = 0) -> Result:
    first_stamp = next(_first_stamps)
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(load.as_text())
        file.flush()
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(_SCRIPT)]
        output = subprocess.run(
            ["wrk", *options, server.url, "--", file.name, str(first_stamp)],
            env=os.environ | {"MEAN_PAUSE_MS": str(mean_pause_ms)},
            capture_output=True,
            check=True,
        )
    return Result(first_stamp, **json.loads(output.stdout.splitlines()[-1]))


def run_at_rate(server: Server, load: Load, connections: int, seconds: int, per_second: float) -> Result:
    """wrk has no rate setting, so a short first run finds the pause between requests that gives the rate."""
    cycle_ms = 1000 * connections / per_second
    trial = run(server, load, connections, 1, cycle_ms)
    overhead_ms = 1000 * connections / trial.per_second - cycle_ms
    return run(server, load, connections, seconds, max(cycle_ms - overhead_ms, cycle_ms / 4))

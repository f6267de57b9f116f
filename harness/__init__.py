"""Real outside parts on loopback, for the tests, the benchmarks and `make kafka`."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "streamdb"


def free_ports(count: int) -> list[int]:
    """For servers that must know their ports before they start."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]

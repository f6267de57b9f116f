"""A handler's process with all that it has started: measuring them, and making sure that they end."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

from streamdb.model.limits import KB

_find_peak_kb = re.compile(rb"VmHWM:\s*(\d+)").search
# Each line lists the groups that are alive. The input ends when the server does, however that happens.
_WARDEN_SCRIPT = """
while read -r line; do alive=$line; done
for id in $alive; do kill -s KILL -- "-$id"; done
rm -rf -- "$1"
"""


class Warden:
    """A shell that outlives the server by a moment, to end the handlers that it could not, and to tidy up."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._shell: subprocess.Popen[bytes] | None = None

    @cached_property
    def _scratch(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="streamdb-"))

    def new_scratch_folder(self) -> Path:
        """Its path is short, because a Unix socket's must be."""
        self._scratch.mkdir(0o700, exist_ok=True)  # The system clears old temporary folders.
        return Path(tempfile.mkdtemp(prefix="", dir=self._scratch))

    def watch(self, group: int) -> None:
        self._groups.add(group)
        self._tell()

    def forget(self, group: int) -> None:
        self._groups.discard(group)
        self._tell()

    def _tell(self) -> None:
        if self._shell is None or self._shell.poll() is not None:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _WARDEN_SCRIPT, "warden", self._scratch],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                start_new_session=True,
            )
        assert self._shell.stdin is not None
        with suppress(BrokenPipeError):
            self._shell.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")

    def close(self) -> None:
        if self._shell is not None:
            self._shell.communicate()


def members(leader: int) -> list[int]:
    found = []
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getsid(pid) == leader:
                found.append(pid)
    return found


def peak_bytes(pid: int) -> int:
    """The most memory that a process has held. Where the system does not say, what it holds now."""
    with suppress(OSError):
        if peak := _find_peak_kb(Path(f"/proc/{pid}/status").read_bytes()):
            return int(peak[1]) * KB
    return _total([pid], lambda process: process.memory_info().rss)


def group_bytes(leader: int, cap_bytes: int) -> int:
    """Forked children share pages. Counting those once is slow, so it is done only if it matters."""
    pids = members(leader)
    if (total := _total(pids, lambda process: process.memory_info().rss)) <= cap_bytes:
        return total
    return _total(pids, lambda process: getattr(usage := process.memory_full_info(), "pss", usage.uss))


def _total(pids: list[int], measure: Callable[[psutil.Process], int]) -> int:
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += measure(psutil.Process(pid))
    return total


def has_connection(leader: int, client: tuple[str, int]) -> bool:
    """Whether the other end of a connection on loopback is in the group. It takes milliseconds."""
    for pid in sorted(members(leader), key=lambda each: each != leader):
        with suppress(psutil.Error):
            connections = psutil.Process(pid).net_connections("tcp")
            # An IPv6 socket, which Java opens, shows the address as ::ffff:127.0.0.1.
            if any(
                c.laddr and c.laddr[1] == client[1] and c.laddr[0].endswith(client[0]) for c in connections
            ):
                return True
    return False


def kill(leader: int) -> None:
    strays = members(leader)
    with suppress(psutil.Error):  # A child that has a session of its own is found by descent.
        strays += (child.pid for child in psutil.Process(leader).children(recursive=True))
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    for pid in strays:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)

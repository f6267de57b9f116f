"""Showing a function's output."""

import time
from datetime import datetime

import typer

from streamdb.cli.remote import Remote, printable_lines
from streamdb_consumers import StreamdbError
from streamdb_consumers.client.api import path_of

_WAIT_SECONDS = 20
_RECONNECT_SECONDS = 0.5


def print_logs(remote: Remote, name: str, after: int = 0, wait_seconds: float = 0) -> int:
    """Returns where to go on from."""
    reply = remote.call("GET", path_of("triggers", name, "logs"), after=after, wait_seconds=wait_seconds)
    for entry in reply["entries"]:
        stamp = typer.style(datetime.fromtimestamp(entry["time"]).isoformat(" ", "milliseconds"), dim=True)
        typer.echo("\n".join(f"{stamp} {line}" for line in printable_lines(entry["text"])))
    return int(reply["after"])


def end_of_logs(remote: Remote, name: str) -> int:
    try:
        return int(remote.call("GET", path_of("triggers", name, "logs"))["after"])
    except StreamdbError:
        return 0


def follow_logs(remote: Remote, name: str, after: int, is_patient: bool = False) -> None:
    """It goes on through a restart of the server, and if it is patient, while the function does not exist."""
    while True:
        try:
            after = print_logs(remote, name, after, _WAIT_SECONDS)
        except StreamdbError as error:
            if not (error.is_temporary or is_patient):
                raise
            time.sleep(_RECONNECT_SECONDS)

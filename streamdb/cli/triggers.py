"""`streamdb trigger`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from streamdb.cli.deploy import deploy
from streamdb.cli.logs import follow_logs, print_logs
from streamdb.cli.remote import EndpointOption, JsonOption, Remote, print_json, print_rows, printable_lines
from streamdb.model.errors import Fault
from streamdb_consumers.client.api import path_of

app = typer.Typer(no_args_is_help=True, help="Run Lambda handlers on a table's changes.")
app.command()(deploy)

NameArgument = Annotated[str, typer.Argument(metavar="TRIGGER")]
TableOption = Annotated[str | None, typer.Option("--table", metavar="TABLE", help="Only on this table.")]


@app.command("list")
def list_triggers(
    table: TableOption = None, json: JsonOption = False, endpoint: EndpointOption = None
) -> None:
    """Show each trigger's state, lag and error."""
    reply = Remote.find(endpoint).call("GET", path_of("triggers"), table=table)
    (print_json if json else _print_statuses)(reply)


@app.command()
def logs(
    name: NameArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until Ctrl-C.")] = False,
    endpoint: EndpointOption = None,
) -> None:
    """Show a handler's latest output."""
    remote = Remote.find(endpoint)
    after = print_logs(remote, name)
    if follow:
        follow_logs(remote, name, after)


@app.command()
def pause(name: NameArgument, table: TableOption = None, endpoint: EndpointOption = None) -> None:
    """Make no more calls. Changes are kept meanwhile."""
    _print_statuses(Remote.find(endpoint).call("POST", path_of("triggers", name, "pause"), table=table))


@app.command()
def resume(name: NameArgument, table: TableOption = None, endpoint: EndpointOption = None) -> None:
    """Go on from where a trigger was paused."""
    _print_statuses(Remote.find(endpoint).call("POST", path_of("triggers", name, "resume"), table=table))


@app.command()
def delete(name: NameArgument, table: TableOption = None, endpoint: EndpointOption = None) -> None:
    """Delete a trigger, and its function unless another trigger or a dead letter needs it."""
    Remote.find(endpoint).call("DELETE", path_of("triggers", name), table=table)
    print(f"Deleted {name}.")


@app.command()
def test(
    name: NameArgument,
    item: Annotated[str | None, typer.Option(metavar="JSON", help="As if this item were inserted.")] = None,
    event: Annotated[Path | None, typer.Option(metavar="FILE", help="A whole event, in JSON.")] = None,
    table: TableOption = None,
    endpoint: EndpointOption = None,
) -> None:
    """Run a handler once, by default on the table's last change. What the handler does is real."""
    if item is not None and event is not None:
        raise Fault("Give --item or --event, not both.")
    body = os.fsencode(item or "") if event is None else event.read_text("utf-8-sig").encode()
    reply = Remote.find(endpoint).call(
        "POST", path_of("triggers", name, "test"), body, 1000, table=table, given="event" if event else "item"
    )
    for line in printable_lines(reply["log"]):
        print(line, file=sys.stderr)
    print(*printable_lines(reply["payload"]), sep="\n")
    if reply["failed"]:
        raise Fault("The handler failed.")


def _print_statuses(reply: dict[str, Any]) -> None:
    rows = [
        (
            *(status["name"], status["table"], status["state"]),
            *(f"{status['lag_records']:,}", f"{status['lag_seconds']:.1f}", f"{status['dead_letters']:,}"),
            status["error"] or "",
        )
        for status in reply["triggers"]
    ]
    print_rows([("TRIGGER", "TABLE", "STATE", "LAG", "SECONDS", "DEAD LETTERS", "ERROR"), *rows])

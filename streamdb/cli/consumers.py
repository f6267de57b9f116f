"""`streamdb consumer` and `streamdb wait`."""

import sys
from typing import Annotated, Any

import typer

from streamdb.cli.options import parsed
from streamdb.cli.remote import EndpointOption, JsonOption, Remote, TableArgument, print_json, print_rows
from streamdb.model import limits
from streamdb.model.quantities import parse_seconds
from streamdb_consumers.client.api import table_path

app = typer.Typer(no_args_is_help=True, help="Watch and steer whatever reads the log of a table.")

NameArgument = Annotated[str, typer.Argument(metavar="CONSUMER")]
FilterOption = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="A Lambda filter pattern.")]
LocalOnlyOption = Annotated[bool, typer.Option("--local-only", help="Skip writes from other regions.")]
START_HELP = 'latest, oldest, snapshot, a time such as 2025-01-31T12:00:00Z, or "10m ago".'


@app.command("list")
def list_consumers(
    table: Annotated[str | None, typer.Argument(metavar="[TABLE]")] = None,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
) -> None:
    """Show each consumer's state and lag."""
    reply = Remote.find(endpoint).call("GET", "/v1/consumers", table=table)
    if json:
        return print_json(reply)
    _print_statuses(*reply["consumers"])
    if seconds := reply["clock_pause_seconds"]:
        print(f"The clock jumped: expiry and trimming are paused for {seconds:.0f} s more.", file=sys.stderr)
    return None


@app.command()
def pause(table: TableArgument, name: NameArgument, endpoint: EndpointOption = None) -> None:
    """Stop delivering to a consumer. Its log is held meanwhile."""
    _print_statuses(Remote.find(endpoint).call("POST", table_path(table, "consumers", name, "pause")))


@app.command()
def resume(table: TableArgument, name: NameArgument, endpoint: EndpointOption = None) -> None:
    """Go on from where a consumer was paused."""
    _print_statuses(Remote.find(endpoint).call("POST", table_path(table, "consumers", name, "resume")))


@app.command()
def rewind(
    table: TableArgument,
    name: NameArgument,
    to: Annotated[str, typer.Option(metavar="WHEN", help=START_HELP)],
    endpoint: EndpointOption = None,
) -> None:
    """Move the checkpoint of a group or a trigger, or rebuild an index."""
    _print_statuses(
        Remote.find(endpoint).call("POST", table_path(table, "consumers", name, "rewind"), {"to": to})
    )


@app.command()
def delete(table: TableArgument, name: NameArgument, endpoint: EndpointOption = None) -> None:
    """Delete a group and its checkpoint."""
    Remote.find(endpoint).call("DELETE", table_path(table, "consumers", name))
    print(f"Deleted {name}.")


def wait(
    table: Annotated[str | None, typer.Option(metavar="TABLE", help="By default, every table.")] = None,
    timeout: Annotated[str, typer.Option(metavar="TIME")] = "30s",
    endpoint: EndpointOption = None,
) -> None:
    """Return once indexes, TTL, triggers and replicas have handled everything that was written before."""
    seconds = parsed("--timeout", timeout, parse_seconds)
    Remote.find(endpoint).call(
        "POST",
        "/v1/wait",
        patience_seconds=min(seconds, limits.WAIT_SECONDS) + 10,
        table=table,
        timeout_seconds=seconds,
    )


def _print_statuses(*statuses: dict[str, Any]) -> None:
    rows = [
        (
            s["table"],
            s["name"],
            s["state"],
            f"{s['lag_records']:,}",
            f"{s['lag_seconds']:.1f}",
            s["error"] or "",
        )
        for s in statuses
    ]
    print_rows([("TABLE", "CONSUMER", "STATE", "LAG", "SECONDS", "ERROR"), *rows])

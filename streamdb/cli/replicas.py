"""`streamdb replica`."""

import sys
import time
from typing import Annotated, Any

import msgspec
import typer

from streamdb.cli.options import parsed
from streamdb.cli.regions import RegionArgument
from streamdb.cli.remote import (
    EndpointOption,
    JsonOption,
    Remote,
    TableArgument,
    print_json,
    print_rows,
    printable,
)
from streamdb.model import limits
from streamdb.model.errors import Fault
from streamdb.model.quantities import parse_seconds
from streamdb_consumers.client.api import table_path

app = typer.Typer(no_args_is_help=True, help="Keep a table in several regions.")

_POLL_SECONDS = 0.1
_MAX_ITEM_CHARACTERS = 80


@app.command()
def add(
    table: TableArgument,
    region: RegionArgument,
    wait: Annotated[bool, typer.Option(help="Until the copy is complete. It goes on either way.")] = True,
    endpoint: EndpointOption = None,
) -> None:
    """Copy a table to another region, and keep the two in step."""
    remote, shown = Remote.find(endpoint), None
    reply = remote.call("PUT", table_path(table, "replicas", region))
    while wait and (replica := _replica_in(reply, region))["status"] != "ACTIVE":
        if (progress := replica["error"] or f"{replica['percent_copied'] // 10 * 10}% copied") != shown:
            print(printable(shown := progress), file=sys.stderr)
        time.sleep(_POLL_SECONDS)
        reply = remote.call("GET", table_path(table, "replicas"))
    _print(reply)


def _replica_in(reply: dict[str, Any], region: str) -> Any:
    for replica in reply["replicas"]:
        if replica["region"] == region:
            return replica
    raise Fault(f"The replica in {region} has been removed.")


@app.command()
def remove(table: TableArgument, region: RegionArgument, endpoint: EndpointOption = None) -> None:
    """Delete a table's replica in another region, with its data. The region need not be running."""
    _print(Remote.find(endpoint).call("DELETE", table_path(table, "replicas", region)))


@app.command()
def status(table: TableArgument, json: JsonOption = False, endpoint: EndpointOption = None) -> None:
    """Show each replica, and how far behind this region it is."""
    (print_json if json else _print)(Remote.find(endpoint).call("GET", table_path(table, "replicas")))


@app.command()
def pause(table: TableArgument, region: RegionArgument, endpoint: EndpointOption = None) -> None:
    """Send a region nothing, as if the link to it were cut."""
    _change_link(endpoint, table, region, paused=True)


@app.command()
def resume(table: TableArgument, region: RegionArgument, endpoint: EndpointOption = None) -> None:
    """Send a region what it has missed."""
    _change_link(endpoint, table, region, paused=False)


@app.command()
def delay(
    table: TableArgument,
    region: RegionArgument,
    by: Annotated[str, typer.Argument(metavar="TIME", help="Such as 2s. 0 ends it.")],
    endpoint: EndpointOption = None,
) -> None:
    """Make each write wait before it is sent to a region."""
    _change_link(endpoint, table, region, delay_seconds=parsed("TIME", by, parse_seconds))


def _change_link(endpoint: str | None, table: str, region: str, **change: object) -> None:
    _print(Remote.find(endpoint).call("PATCH", table_path(table, "replicas", region), change))


@app.command()
def conflicts(
    table: TableArgument,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=1000)] = 100,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
) -> None:
    """Show the latest writes that lost to a concurrent write in another region."""
    reply = Remote.find(endpoint).call("GET", table_path(table, "conflicts"), has_items=True, limit=limit)
    if json:
        print_json(reply)
        return
    rows = [
        (each["lost"]["time"], _short(each["key"]), *_cells(each["lost"]), *_cells(each["won"]))
        for each in reply["conflicts"]
    ]
    print_rows([("TIME", "KEY", "LOSER", "LOST", "WINNER", "WON"), *rows])
    for region, problem in reply["unreachable"].items():
        print(printable(f"Those of {region} are missing: {problem}"), file=sys.stderr)


@app.command()
def verify(
    table: TableArgument,
    repair: Annotated[bool, typer.Option("--repair", help="Give every region the newest version.")] = False,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
) -> None:
    """Compare the regions' items. It fails if any differ, unless they are repaired."""
    path = table_path(table, "verify")
    reply = Remote.find(endpoint).call(
        "POST", path, patience_seconds=limits.WAIT_SECONDS, has_items=True, repair=repair
    )
    if json:
        print_json(reply)
    else:
        if reply["examples"]:
            rows = [
                (_short(e["key"]), *(_cells(w)[1] for w in e["regions"].values())) for e in reply["examples"]
            ]
            print_rows([("KEY", *reply["items"]), *rows])
        counts = ", ".join(f"{region} {count:,}" for region, count in reply["items"].items())
        print(f"Items: {counts}. Differing: {reply['differing']:,}. Repaired: {reply['repaired']:,}.")
    if reply["differing"] > reply["repaired"]:
        raise typer.Exit(1)


def _cells(write: dict[str, Any] | None) -> tuple[str, str]:
    if write is None:
        return "", "(missing)"
    return write["region"], "(deleted)" if write["item"] is None else _short(write["item"])


def _short(item: dict[str, Any]) -> str:
    text = msgspec.json.encode(item).decode()
    return text if len(text) <= _MAX_ITEM_CHARACTERS else text[: _MAX_ITEM_CHARACTERS - 3] + "..."


def _print(reply: dict[str, Any]) -> None:
    rows = [(f"{reply['region']} (here)", reply["status"], "", "", "", "")]
    for each in reply["replicas"]:
        link = each["link"] + (f" {each['percent_copied']}%" if each["link"] == "snapshot" else "")
        link += f", delayed {each['delay_seconds']:g}s" if each["delay_seconds"] else ""
        lag = f"{each['lag_records']:,}", f"{each['lag_seconds']:.1f}"
        rows.append((each["region"], each["status"], link, *lag, each["error"] or ""))
    print_rows([("REGION", "STATUS", "LINK", "LAG", "SECONDS", "ERROR"), *rows])

"""`streamdb tail`."""

import sys
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Annotated, Any

import msgspec
import typer

from streamdb.cli.consumers import START_HELP, FilterOption, LocalOnlyOption
from streamdb.cli.remote import EndpointOption, Remote, TableArgument, decode_exactly, printable
from streamdb.model import plain
from streamdb_consumers.client.inbox import Inbox
from streamdb_consumers.client.subscription import Subscription

_COLOURS = {"INSERT": "green", "MODIFY": "yellow", "REMOVE": "red", "+": "green", "~": "yellow", "-": "red"}
_MAX_VALUE_CHARACTERS = 200


def tail(
    table: TableArgument,
    start: Annotated[str, typer.Option(metavar="WHEN", help=START_HELP)] = "latest",
    filter: FilterOption = None,
    local_only: LocalOnlyOption = False,
    count: Annotated[int | None, typer.Option("--count", "-n", min=1, help="Stop after this many.")] = None,
    json: Annotated[
        bool | None, typer.Option("--json/--no-json", help="By default, JSON Lines if piped.")
    ] = None,
    endpoint: EndpointOption = None,
) -> None:
    """Follow a table, and show what changes in each item."""
    remote = Remote.find(endpoint)
    as_json = not sys.stdout.isatty() if json is None else json
    with Subscription(
        Inbox(
            remote.endpoint, table, remote.key, {"start": start, "filter": filter, "local_only": local_only}
        ),
        bytes,
    ) as feed:
        if sys.stderr.isatty():
            typer.secho(f"Following {table}. Ctrl-C stops.", dim=True, err=True)
        for data in islice(feed, count):
            typer.echo(data if as_json else "\n".join(_lines(decode_exactly(data))))


def _lines(change: dict[str, Any]) -> Iterator[str]:
    time = datetime.fromtimestamp(float(bytes(change["time"]))).isoformat(" ", "milliseconds")
    key = " ".join(f"{printable(name)}={_shown(value)}" for name, value in change["key"].items())
    causes = {"user": "", "expiry": " (expiry)", "replica": f" (from {change['origin']})"}
    note = " (snapshot)" if change["snapshot"] else causes[change["cause"]]
    kind = typer.style(change["kind"], _COLOURS[change["kind"]], bold=True)
    yield f"{typer.style(time, dim=True)} {kind} {key}{note}"
    old, new = (
        {k: v for k, v in (change[side] or {}).items() if k not in change["key"]} for side in ("old", "new")
    )
    for sign, text in _differences(old, new, prefix=""):
        yield typer.style(f"  {sign} {text}", _COLOURS[sign])


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for name in sorted(old.keys() | new.keys()):
        path = prefix + printable(name)
        if name not in old:
            yield "+", f"{path}: {_shown(new[name])}"
        elif name not in new:
            yield "-", f"{path}: {_shown(old[name])}"
        elif all(isinstance(side[name], dict) and not plain.is_tagged(side[name]) for side in (old, new)):
            yield from _differences(old[name], new[name], f"{path}.")
        elif msgspec.json.encode(old[name]) != msgspec.json.encode(new[name]):
            yield "~", f"{path}: {_shown(old[name])} -> {_shown(new[name])}"


def _shown(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return printable(text if len(text) <= _MAX_VALUE_CHARACTERS else text[:_MAX_VALUE_CHARACTERS] + "...")

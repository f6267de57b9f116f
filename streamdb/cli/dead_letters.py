"""`streamdb dead-letters`."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from streamdb.cli.remote import EndpointOption, JsonOption, Remote, print_json, print_rows, printable
from streamdb.model.connectors import CONNECTOR_PREFIX
from streamdb.model.errors import Fault
from streamdb_consumers import StreamdbError
from streamdb_consumers.client.api import path_of

app = typer.Typer(no_args_is_help=True, help="Look at records that were given up on, and send them again.")

_LETTERS = "dead-letters"
IdsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...")]
TriggerOption = Annotated[str | None, typer.Option("--trigger", metavar="NAME", help="Those of one trigger.")]
ConnectorOption = Annotated[
    str | None, typer.Option("--connector", metavar="NAME", help="Those of one connector.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Those of every trigger and connector.")]


@app.command("list")
def list_letters(
    trigger: TriggerOption = None,
    connector: ConnectorOption = None,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
) -> None:
    """List dead letters, by source and oldest first."""
    letters = list(_summaries(Remote.find(endpoint), _source(trigger, connector)))
    if json:
        return print_json({"dead_letters": letters})
    columns = ("id", "source", "time", "record_count", "attempts", "error")
    rows = [[letter[column] for column in columns] for letter in letters]
    return print_rows([("ID", "SOURCE", "TIME", "RECORDS", "ATTEMPTS", "ERROR"), *rows])


@app.command()
def show(letter_id: Annotated[str, typer.Argument(metavar="ID")], endpoint: EndpointOption = None) -> None:
    """Print a dead letter as JSON: its error, and its whole event."""
    print_json(Remote.find(endpoint).call("GET", path_of(_LETTERS, letter_id)))


@app.command()
def redrive(
    ids: IdsArgument = None,
    trigger: TriggerOption = None,
    connector: ConnectorOption = None,
    all: AllOption = False,
    endpoint: EndpointOption = None,
) -> None:
    """Send dead letters again, oldest first. Those that are handled are deleted."""
    _check_choice(ids, source := _source(trigger, connector), all)
    remote, failed_count = Remote.find(endpoint), 0
    ids = ids or [letter["id"] for letter in _summaries(remote, source)]
    if not ids:
        print(f"There are no dead letters{f' for {source}' if source else ''}.")
        return
    for letter_id in ids:
        try:
            error = remote.call("POST", path_of(_LETTERS, letter_id, "redrive"), patience_seconds=1000)[
                "error"
            ]
        except StreamdbError as refusal:
            error = str(refusal)
        if error is not None:
            print(printable(f"{letter_id}: {error}"), file=sys.stderr)
            failed_count += 1
    print(f"Redrove {len(ids) - failed_count:,} of {len(ids):,}.")
    if failed_count:
        raise typer.Exit(1)


@app.command()
def purge(
    ids: IdsArgument = None,
    trigger: TriggerOption = None,
    connector: ConnectorOption = None,
    all: AllOption = False,
    endpoint: EndpointOption = None,
) -> None:
    """Delete dead letters for good."""
    _check_choice(ids, source := _source(trigger, connector), all)
    remote = Remote.find(endpoint)
    for letter_id in ids or ():
        remote.call("DELETE", path_of(_LETTERS, letter_id))
    count = len(ids) if ids else remote.call("DELETE", path_of(_LETTERS), source=source, all=all)["purged"]
    print(f"Purged {count:,}.")


def _source(trigger: str | None, connector: str | None) -> str | None:
    if trigger is not None and connector is not None:
        raise Fault("Give either --trigger or --connector.")
    return trigger if connector is None else CONNECTOR_PREFIX + connector


def _check_choice(ids: list[str] | None, source: str | None, everything: bool) -> None:
    if bool(ids) + (source is not None) + everything != 1:
        raise Fault("Say which dead letters: give their ids, --trigger NAME, --connector NAME or --all.")


def _summaries(remote: Remote, source: str | None) -> Iterator[dict[str, Any]]:
    cursor = ""
    while cursor is not None:
        page = remote.call("GET", path_of(_LETTERS), source=source, cursor=cursor)
        yield from page["dead_letters"]
        cursor = page["cursor"]

"""`streamdb connector`."""

import os
import sys
import time
from typing import Annotated, Any

import typer

from streamdb.cli.consumers import START_HELP, FilterOption, LocalOnlyOption
from streamdb.cli.remote import EndpointOption, JsonOption, Remote, print_json, print_rows, printable
from streamdb.model.errors import Fault
from streamdb_consumers.client.api import path_of

app = typer.Typer(
    no_args_is_help=True, help="Send a table's changes to Kafka, a webhook or files, or read a topic."
)

_CONNECTORS = "connectors"
_POLL_SECONDS = 0.1

Name = Annotated[str, typer.Argument(metavar="NAME")]
Given = Annotated[
    list[str] | None,
    typer.Option("--option", "-o", metavar="NAME=VALUE", help="Of the far end, such as compression=zstd."),
]
FromEnvironment = Annotated[
    list[str] | None,
    typer.Option("--secret", metavar="NAME=VARIABLE", help="An option whose value is in the environment."),
]


@app.command()
def create(
    name: Name,
    table: Annotated[str, typer.Option(metavar="NAME")],
    to: Annotated[
        str | None, typer.Option(metavar="URL", help="kafka://HOST:PORT/TOPIC, https://, file:// or s3://.")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="URL", help="Instead, apply a Kafka topic to the table.")
    ] = None,
    snapshot: Annotated[bool, typer.Option("--snapshot", help="Send the existing items first.")] = False,
    start: Annotated[str | None, typer.Option(metavar="WHEN", help=START_HELP)] = None,
    format: Annotated[str, typer.Option(metavar="NAME", help="debezium, dynamodb or flat.")] = "debezium",
    filter: FilterOption = None,
    local_only: LocalOnlyOption = False,
    option: Given = None,
    secret: FromEnvironment = None,
    wait: Annotated[bool, typer.Option(help="Until a snapshot is complete. It goes on either way.")] = True,
    endpoint: EndpointOption = None,
) -> None:
    """Check the far end, and start a connector."""
    if (to is None) == (source is None):
        raise Fault("Give either --to URL or --from URL.")
    if snapshot and start not in (None, "snapshot"):
        raise Fault("Give either --snapshot or --start.")
    remote, path = Remote.find(endpoint), path_of(_CONNECTORS, name)
    request = {"table": table, "to": to, "from": source, "start": "snapshot" if snapshot else start}
    request_rest = {"format": format, "filters": filter or [], "local_only": local_only}
    status = remote.call("PUT", path, request | request_rest | {"options": _options(option, secret)})
    for generated, value in status["generated_options"].items():
        print(f"Its {generated}, which is shown only now: {value}", flush=True)
    shown = None
    while wait and status["percent_copied"] < 100 and status["state"] != "paused":
        if (progress := status["error"] or f"{status['percent_copied'] // 10 * 10}% copied") != shown:
            print(printable(shown := progress), file=sys.stderr)
        time.sleep(_POLL_SECONDS)
        status = remote.call("GET", path)
    _print(status)
    if status["state"] == "failed":
        raise typer.Exit(1)


@app.command()
def update(
    name: Name,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A new address.")] = None,
    option: Given = None,
    secret: FromEnvironment = None,
    unset: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Remove an option.")] = None,
    endpoint: EndpointOption = None,
) -> None:
    """Change a connector's address or options. It keeps its place."""
    options = {each.replace("-", "_"): None for each in unset or ()} | _options(option, secret)
    _print(Remote.find(endpoint).call("PATCH", path_of(_CONNECTORS, name), {"url": url, "options": options}))


def _options(given: list[str] | None, from_environment: list[str] | None) -> dict[str, str]:
    options = _pairs("--option", given)
    for name, variable in _pairs("--secret", from_environment).items():
        if variable not in os.environ:  # It may be the secret itself, so it is not quoted.
            raise Fault(
                f"--secret {name}= must be followed by the name of an environment variable that is set."
            )
        options[name] = os.environ[variable]
    return options


def _pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    if not all("=" in text for text in texts or ()):
        raise Fault(f"{flag} takes a name, then =, then its value.")
    return {name.replace("-", "_"): value for name, _, value in (text.partition("=") for text in texts or ())}


@app.command("list")
def list_connectors(
    table: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
) -> None:
    """List connectors, with their state and lag."""
    reply = Remote.find(endpoint).call("GET", path_of(_CONNECTORS), table=table)
    if json:
        print_json(reply)
    else:
        _print(*reply["connectors"])


@app.command()
def status(name: Name, json: JsonOption = False, endpoint: EndpointOption = None) -> None:
    """Show all about one connector, but its secrets."""
    reply = Remote.find(endpoint).call("GET", path_of(_CONNECTORS, name))
    if json:
        print_json(reply)
        return
    options, filters = reply.pop("options"), reply.pop("filters")
    rows = [(member.replace("_", " "), value) for member, value in reply.items() if value is not None]
    rows += [("filter", each) for each in filters] + [("option", f"{k}={v}") for k, v in options.items()]
    print_rows(rows)


@app.command()
def pause(name: Name, endpoint: EndpointOption = None) -> None:
    """Stop a connector. The log is held for it."""
    _print(Remote.find(endpoint).call("POST", path_of(_CONNECTORS, name, "pause")))


@app.command()
def resume(name: Name, endpoint: EndpointOption = None) -> None:
    """Let a connector go on from where it was."""
    _print(Remote.find(endpoint).call("POST", path_of(_CONNECTORS, name, "resume")))


@app.command()
def delete(name: Name, endpoint: EndpointOption = None) -> None:
    """Delete a connector. What it has delivered stays."""
    Remote.find(endpoint).call("DELETE", path_of(_CONNECTORS, name))
    print(f"Deleted {name}.")


def _print(*connectors: dict[str, Any]) -> None:
    rows = [
        (
            each["name"],
            each["table"],
            f"{each['direction']} {each['url']}",
            each["state"] + (f" {each['percent_copied']}%" if each["state"] == "snapshot" else ""),
            f"{each['lag_records']:,}",
            f"{each['lag_seconds']:.1f}",
            f"{each['dead_letters']:,}",
            each["error"] or "",
        )
        for each in connectors
    ]
    print_rows([("CONNECTOR", "TABLE", "URL", "STATE", "LAG", "SECONDS", "DEAD LETTERS", "ERROR"), *rows])

"""The `streamdb` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from streamdb.cli import (
    connectors,
    consumers,
    dead_letters,
    dev,
    environment,
    regions,
    replicas,
    server,
    sql,
    tables,
    tail,
    triggers,
)
from streamdb.model.errors import Fault, Refusal
from streamdb_consumers import StreamdbError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(server.serve)
app.command()(dev.dev)
app.command()(environment.env)
app.command()(sql.sql)
app.command()(tail.tail)
app.command()(consumers.wait)
app.command()(server.repair)
app.add_typer(tables.app, name="table")
app.add_typer(consumers.app, name="consumer")
app.add_typer(triggers.app, name="trigger")
app.add_typer(connectors.app, name="connector")
app.add_typer(dead_letters.app, name="dead-letters")
app.add_typer(regions.app, name="region")
app.add_typer(replicas.app, name="replica")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"streamdb {version('streamdb')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A self-hosted, DynamoDB-compatible database built around its change log."""


def main() -> None:
    try:
        app(prog_name="streamdb")
    except (Fault, Refusal, StreamdbError, OSError, UnicodeError) as error:
        sys.exit(f"streamdb: {error}")

"""`streamdb table`."""

from typing import Annotated, Any

import typer

from streamdb.cli.remote import EndpointOption, JsonOption, Remote, TableArgument, print_json, print_rows
from streamdb_consumers.client.api import table_path

app = typer.Typer(no_args_is_help=True, help="List, create, describe, split and delete tables.")

_KEY_TYPES = {"s": "string", "n": "number", "b": "binary"}


@app.command("list")
def list_tables(endpoint: EndpointOption = None) -> None:
    """Print the tables' names."""
    remote, cursor = Remote.find(endpoint), None
    while True:
        page = remote.call("GET", "/v1/tables", cursor=cursor)
        for name in page["tables"]:
            print(name)
        if (cursor := page["cursor"]) is None:
            return


@app.command()
def create(
    table: TableArgument,
    key: Annotated[
        str, typer.Option(metavar="NAME[:TYPE]", help="The partition key: string, number or binary.")
    ] = "id",
    sort_key: Annotated[str | None, typer.Option(metavar="NAME[:TYPE]")] = None,
    stream: Annotated[str, typer.Option(metavar="VIEW_TYPE|off")] = "NEW_AND_OLD_IMAGES",
    endpoint: EndpointOption = None,
) -> None:
    """Create a table."""
    definition = {
        "name": table,
        "partition_key": _key(key),
        "sort_key": sort_key and _key(sort_key),
        "stream": None if stream.lower() == "off" else stream.upper(),
    }
    _print_table(Remote.find(endpoint).call("POST", "/v1/tables", definition))


@app.command()
def describe(table: TableArgument, json: JsonOption = False, endpoint: EndpointOption = None) -> None:
    """Show a table's keys, size, partitions and stream."""
    (print_json if json else _print_table)(Remote.find(endpoint).call("GET", table_path(table)))


@app.command()
def split(table: TableArgument, endpoint: EndpointOption = None) -> None:
    """Split each of a table's partitions in two."""
    description = Remote.find(endpoint).call("POST", table_path(table, "split"))
    print(f"{table} has {description['partitions']} partitions.")


@app.command()
def delete(table: TableArgument, endpoint: EndpointOption = None) -> None:
    """Delete a table, with its items and consumers."""
    Remote.find(endpoint).call("DELETE", table_path(table))
    print(f"Deleted {table}.")


def _key(text: str) -> dict[str, str]:
    name, _, kind = text.rpartition(":") if ":" in text else (text, "", "string")
    return {"name": name, "type": _KEY_TYPES.get(kind.lower(), kind.lower())}


def _print_table(description: dict[str, Any]) -> None:
    print_rows(
        (name.replace("_", " "), _text(value))
        for name, value in description.items()
        if value not in (None, [])
    )


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return f"{value['name']} ({value['type']})"
    return ", ".join(value) if isinstance(value, list) else str(value)

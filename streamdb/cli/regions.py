"""`streamdb region`."""

from typing import Annotated, Any

import typer

from streamdb.cli.remote import EndpointOption, JsonOption, Remote, print_json, print_rows
from streamdb_consumers.client.api import path_of

app = typer.Typer(no_args_is_help=True, help="Tell this server about the other regions.")

RegionArgument = Annotated[str, typer.Argument(metavar="REGION")]


@app.command()
def add(
    region: RegionArgument,
    url: Annotated[str, typer.Argument(metavar="URL")],
    key: Annotated[
        str | None,
        typer.Option(
            metavar="ID:SECRET", envvar="STREAMDB_PEER_KEY", help="From `streamdb region key` there."
        ),
    ] = None,
    endpoint: EndpointOption = None,
) -> None:
    """Add a region, or change its address or key. It must be running."""
    _print(Remote.find(endpoint).call("PUT", path_of("regions", region), {"url": url, "key": key}))


@app.command("list")
def list_regions(json: JsonOption = False, endpoint: EndpointOption = None) -> None:
    """Show the other regions, and whether each answers."""
    reply = Remote.find(endpoint).call("GET", path_of("regions"))
    if json:
        print_json(reply)
    else:
        _print(*reply["peers"])


@app.command()
def remove(region: RegionArgument, endpoint: EndpointOption = None) -> None:
    """Forget a region that has no replicas."""
    Remote.find(endpoint).call("DELETE", path_of("regions", region))
    print(f"Removed {region}.")


@app.command()
def key(
    renew: Annotated[bool, typer.Option("--renew", help="Replace it. The old one stops working.")] = False,
    endpoint: EndpointOption = None,
) -> None:
    """Print the key that other regions can call this one with. It is good for replication alone."""
    print(Remote.find(endpoint).call("POST", path_of("regions", "key"), renew=renew)["key"])


def _print(*regions: dict[str, Any]) -> None:
    rows = [(each["name"], each["url"], len(each["tables"]), each["error"] or "ready") for each in regions]
    print_rows([("REGION", "URL", "TABLES", "STATE"), *rows])

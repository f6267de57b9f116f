"""`streamdb env`."""

import shlex
from typing import Annotated

import typer

from streamdb.cli.options import settings_from, supplied_key
from streamdb.cli.remote import EndpointOption
from streamdb.cli.server import Data
from streamdb.gateway.credentials import read_admin_key
from streamdb.gateway.endpoint import Endpoint
from streamdb.model.errors import Fault


def env(
    data: Data = None,
    endpoint: EndpointOption = None,
    region: Annotated[
        str | None, typer.Option(envvar="STREAMDB_REGION", metavar="NAME", help="By default, the server's.")
    ] = None,
) -> None:
    """Print the exports that point AWS tools at the server: eval "$(streamdb env)"."""
    settings = settings_from(data=data, region=region)
    try:
        key = supplied_key("ADMIN") or read_admin_key(settings.data)
    except FileNotFoundError:
        raise Fault(
            f"{settings.data} has no admin key. Start `streamdb serve` first, name its folder with --data, "
            "or set STREAMDB_ADMIN_KEY."
        ) from None
    served = Endpoint.saved_in(settings.data) or Endpoint.of(settings.host, settings.port, settings.region)
    for name, value in Endpoint(endpoint or served.url, region or served.region).aws_variables(key).items():
        print(f"export {name}={shlex.quote(value)}")

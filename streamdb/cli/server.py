"""`streamdb serve` and `streamdb repair`."""

import logging
import shlex
import shutil
import sys
from functools import partial
from typing import Annotated

import uvloop

from streamdb.cli.options import setting, settings_from, supplied_key
from streamdb.gateway.endpoint import Endpoint
from streamdb.model.errors import Fault
from streamdb.settings import Settings

Data = Annotated[str | None, setting("data", "DIR", "The data folder.")]


def serve(
    data: Data = None,
    host: Annotated[str | None, setting("host", "ADDRESS", "Beyond loopback, requests need a key.")] = None,
    port: Annotated[str | None, setting("port", "PORT", "0 takes any free port.")] = None,
    region: Annotated[str | None, setting("region", "NAME", "The region in ARNs and stream records.")] = None,
    auth: Annotated[str | None, setting("auth", "auto|required", "Require a key on loopback too.")] = None,
    stream_retention: Annotated[
        str | None, setting("stream_retention", "TIME", "How long stream records are kept.")
    ] = None,
    cache_size: Annotated[
        str | None, setting("cache_size", "SIZE", "Memory for cached data and write buffers.")
    ] = None,
    min_free_disk: Annotated[
        str | None, setting("min_free_disk", "SIZE", "With less free space than this, writes are refused.")
    ] = None,
    stall_timeout: Annotated[
        str | None, setting("stall_timeout", "TIME", "How long a client may make no progress.")
    ] = None,
    shard_lifetime: Annotated[
        str | None, setting("shard_lifetime", "TIME", "The age at which a stream's shard rolls over.")
    ] = None,
    consumer_log_budget: Annotated[
        str | None, setting("consumer_log_budget", "SIZE", "Log that is held for one slow consumer.")
    ] = None,
    index_delay: Annotated[
        str | None, setting("index_delay", "TIME", "Make indexes lag, to test an application against it.")
    ] = None,
    index_max_lag: Annotated[
        str | None,
        setting("index_max_lag", "CHANGES", "With an index this far behind, writes are throttled."),
    ] = None,
    split_size: Annotated[str | None, setting("split_size", "SIZE", "A larger partition splits.")] = None,
    split_heat: Annotated[
        str | None,
        setting("split_heat", "WRITES", "So does one with more writes a second. Three reads are one."),
    ] = None,
    split_heat_period: Annotated[
        str | None, setting("split_heat_period", "TIME", "How long that heat must last.")
    ] = None,
    max_handlers: Annotated[
        str | None, setting("max_handlers", "PROCESSES", "For all functions. One may have half of them.")
    ] = None,
    peer: Annotated[
        list[str] | None, setting("peer", "REGION=URL", "Another region. Repeat it for more.")
    ] = None,
    max_clock_skew: Annotated[
        str | None, setting("max_clock_skew", "TIME", "A peer's writes from further ahead are held back.")
    ] = None,
) -> None:
    """Run the server."""
    settings = settings_from(**locals())
    from streamdb import app  # FastAPI takes longer to load than any other command takes to run.

    keys = app.SuppliedKeys(supplied_key("ADMIN"), supplied_key("PEER"))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(app.serve(settings, keys, partial(_welcome, settings)))


def _welcome(settings: Settings, endpoint: Endpoint, authentication_required: bool) -> None:
    program = (
        "streamdb"
        if shutil.which("streamdb") == sys.argv[0]
        else shlex.join([sys.executable, "-m", "streamdb"])
    )
    key = ' -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"' if authentication_required else ""
    exports = f'  eval "$({program} env --data {shlex.quote(str(settings.data.absolute()))})"'
    try_curl = f"  curl{key} {endpoint.url}/v1/tables"
    print(
        f"streamdb is serving {endpoint.url} (region {endpoint.region}, data in {settings.data})",
        "Every request needs the admin key. Try:" if authentication_required else "Try:",
        *((exports, try_curl) if authentication_required else (try_curl, exports)),
        f"  aws dynamodb list-tables --endpoint-url {endpoint.url}",
        f"The REST API is described at {endpoint.url}/docs",
        sep="\n",
        flush=True,
    )


def repair(data: Data = None) -> None:
    """Open a folder with a damaged write-ahead log, giving up the writes from the damage on."""
    settings = settings_from(data=data)
    from streamdb import app

    if not (settings.data / "FORMAT").exists():
        raise Fault(f"{settings.data} is not a streamdb data folder.")
    replaced = uvloop.run(app.repair(settings))
    print(f"Repaired {settings.data}. The damaged store is kept there, in a folder named before-repair-*.")
    if replaced:
        print("Readers may have seen changes that are now lost, so these tables have new streams:", *replaced)

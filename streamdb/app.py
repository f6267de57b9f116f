"""The one place where the server's parts are wired together, started and stopped."""

import asyncio
import gc
import ipaddress
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any, cast

import uvicorn

from streamdb.api import Service
from streamdb.engine.catalog import Catalog
from streamdb.engine.clock import Clock
from streamdb.engine.group import Group
from streamdb.engine.journal import Journal, LocalJournal
from streamdb.engine.trimming import Trimmer
from streamdb.gateway.access import Access
from streamdb.gateway.connection import Connection, Gateway
from streamdb.gateway.credentials import AccessKey, ensure_admin_key
from streamdb.gateway.endpoint import Endpoint
from streamdb.gateway.rest import create_app
from streamdb.model.errors import Fault
from streamdb.settings import Settings
from streamdb.storage.folder import open_folder
from streamdb.storage.store import Store

_DRAIN_SECONDS = 10


async def serve(
    settings: Settings, admin_key: AccessKey | None, on_ready: Callable[[Endpoint, bool], None]
) -> None:
    """Serve until a signal or a fault. `on_ready` also learns whether requests need credentials."""
    with (
        _listen(settings.host, settings.port) as listener,
        open_folder(settings.data, settings.cache_size) as folder,
    ):
        address, port = listener.getsockname()[:2]
        authentication_required = settings.auth == "required" or not ipaddress.ip_address(address).is_loopback
        access = Access(admin_key or ensure_admin_key(folder.path), authentication_required)
        endpoint = Endpoint.of(address, port, settings.region)
        endpoint.save(folder.path)

        with closing(LocalJournal(folder, settings.min_free_disk)) as journal:
            async with run_engine(folder.store, journal, Clock(), settings) as (service, failed):
                server = _http_server(Gateway(service, access, settings.stall_timeout))
                failed.add_done_callback(lambda _: setattr(server, "should_exit", True))
                # After draining, uvicorn raises the signal again for the handler that it replaced.
                for stop_signal in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(stop_signal, server.handle_exit)
                _tune_interpreter()
                on_ready(endpoint, authentication_required)
                await server.serve([listener])


@asynccontextmanager
async def run_engine(
    store: Store, journal: Journal, clock: Clock, settings: Settings
) -> AsyncIterator[tuple[Service, asyncio.Future[Any]]]:
    """Gives the service, and a future that is done once a fault has stopped it. Leaving raises that fault."""
    group = Group(store, journal)
    catalog = Catalog(group, clock)
    trimmer = Trimmer(catalog, settings.stream_retention)
    trimming = asyncio.create_task(trimmer.run())
    failed = asyncio.create_task(asyncio.wait((group.failed, trimming), return_when=asyncio.FIRST_COMPLETED))
    try:
        yield Service(catalog, settings.region), failed
    finally:
        trimming.cancel()
        await asyncio.wait((trimming, failed))
        await group.drain()
        with closing(trimmer):
            if group.failed.done():
                raise group.failed.result()
            if not trimming.cancelled():
                trimming.result()
            store.flush()  # So that the next start has no log to replay.


async def repair(settings: Settings) -> list[str]:
    """Open a damaged folder at its last good write. Returns the tables whose streams were replaced."""
    with (
        open_folder(settings.data, settings.cache_size, repair=True) as folder,
        closing(LocalJournal(folder, min_free_bytes=0)) as journal,
    ):
        replaced = await Catalog(Group(folder.store, journal), Clock()).replace_streams()
        folder.note_synced()
        return replaced


def _listen(host: str, port: int) -> socket.socket:
    try:
        # IPv4 first: `localhost` also resolves to ::1, which fewer clients try.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda a: a[0])
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Fault(f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port.") from None


def _http_server(gateway: Gateway) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(gateway.service),
        http=cast(Any, partial(Connection, gateway)),
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        callback_notify=gateway.refresh_date,
        timeout_notify=0,
    )
    return uvicorn.Server(config)


def _tune_interpreter() -> None:
    # The sync thread needs the GIL for a moment, and a whole commit waits while it does.
    sys.setswitchinterval(0.00005)
    # A request makes many short-lived dicts and no cycles, and what exists by now is there to stay.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)

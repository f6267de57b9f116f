"""The one place where the server's parts are wired together, started and stopped."""

import asyncio
import gc
import ipaddress
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import uvicorn
from fastapi import APIRouter

from streamdb.api import Service
from streamdb.engine.catalog import Catalog
from streamdb.engine.clock import Clock
from streamdb.engine.group import Group
from streamdb.engine.journal import Journal, LocalJournal
from streamdb.engine.reclaiming import Reclaimer
from streamdb.engine.splits import SplitPolicy, Splitter
from streamdb.engine.table import IndexPolicy
from streamdb.engine.trimming import LogPolicy, Trimmer
from streamdb.gateway.access import Access
from streamdb.gateway.connection import Connection, Gateway
from streamdb.gateway.credentials import AccessKey, HandlerKeys, ensure_admin_key
from streamdb.gateway.endpoint import Endpoint
from streamdb.gateway.rest import create_app
from streamdb.model.connectors import CONNECTOR_PREFIX
from streamdb.model.errors import Fault
from streamdb.settings import Settings
from streamdb.storage.folder import DataFolder, open_folder
from streamdb_connectors.registry import Connectors
from streamdb_connectors.routes import connector_routes
from streamdb_consumers.control import control_routes
from streamdb_consumers.dead_letters import DeadLetters, Letter
from streamdb_consumers.expiry import Expiry
from streamdb_consumers.functions.pools import Host
from streamdb_consumers.functions.processes import Surroundings
from streamdb_consumers.functions.queue import EventQueue
from streamdb_consumers.functions.registry import Functions
from streamdb_consumers.indexes import IndexWriter
from streamdb_consumers.lambda_api import lambda_routes
from streamdb_consumers.letter_routes import dead_letter_routes
from streamdb_consumers.replication.inbox import Inbox
from streamdb_consumers.replication.links import Link
from streamdb_consumers.replication.network import Network
from streamdb_consumers.replication.peers import Peers
from streamdb_consumers.replication.replicas import Replicas
from streamdb_consumers.replication.routes import replication_routes
from streamdb_consumers.runtime import Runtime
from streamdb_consumers.subscriptions import subscription_routes
from streamdb_consumers.triggers import letters
from streamdb_consumers.triggers.registry import Triggers
from streamdb_consumers.triggers.routes import trigger_routes

_DRAIN_SECONDS = 10


class SuppliedKeys(NamedTuple):
    admin: AccessKey | None = None
    peer: AccessKey | None = None


async def serve(
    settings: Settings,
    keys: SuppliedKeys,
    on_ready: Callable[[Endpoint, bool], None],
    clock: Clock | None = None,
    more_routes: Callable[["Node"], list[APIRouter]] = lambda _: [],
) -> None:
    """Serve until a signal or a fault. `on_ready` also learns whether requests need credentials."""
    with (
        _listen(settings.host, settings.port) as listener,
        open_folder(settings.data, settings.cache_size) as folder,
    ):
        address, port = listener.getsockname()[:2]
        authentication_required = settings.auth == "required" or not ipaddress.ip_address(address).is_loopback
        admin_key, handler_keys = keys.admin or ensure_admin_key(folder.path), HandlerKeys()
        if keys.peer is not None and keys.peer.id == admin_key.id:
            raise Fault("STREAMDB_PEER_KEY must not be the admin key, or have its ID.")
        access = Access(admin_key, handler_keys, authentication_required)
        endpoint = Endpoint.of(address, port, settings.region)
        endpoint.save(folder.path)

        with closing(LocalJournal(folder, settings.min_free_disk)) as journal:
            outside = Outside(Surroundings(endpoint, handler_keys), Network(keys.peer, access.admit_peers))
            async with run_engine(folder, journal, clock or Clock(), settings, outside) as node:
                server = _http_server(
                    node, Gateway(node.service, access, settings.stall_timeout), more_routes(node)
                )
                node.failed.add_done_callback(lambda _: setattr(server, "should_exit", True))
                # After draining, uvicorn raises the signal again for the handler that it replaced.
                for stop_signal in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(stop_signal, server.handle_exit)
                _tune_interpreter()
                on_ready(endpoint, access.authentication_required)
                await server.serve([listener])


class Outside(NamedTuple):
    """How the engine's workers reach what is beyond it."""

    surroundings: Surroundings
    network: Network


@dataclass(frozen=True)
class Node:
    service: Service
    runtime: Runtime
    trimmer: Trimmer
    triggers: Triggers
    queue: EventQueue
    replicas: Replicas
    inbox: Inbox
    connectors: Connectors
    failed: asyncio.Future[Any]
    """Done once a fault has stopped the node."""

    async def redrive(self, letter: Letter) -> str | None:
        if letter.summary.source.startswith(CONNECTOR_PREFIX):
            return await self.connectors.redrive(letter)
        return await letters.redrive(self.triggers.functions, self.triggers.dead_letters, letter)


@asynccontextmanager
async def run_engine(
    folder: DataFolder, journal: Journal, clock: Clock, settings: Settings, outside: Outside
) -> AsyncIterator[Node]:
    """Leaving raises the fault that stopped the node, if one did."""
    group = Group(folder.store, journal)
    catalog = _catalog(group, clock, settings)
    reclaimer = Reclaimer(group)
    log_policy = LogPolicy(settings.stream_retention, settings.shard_lifetime, settings.consumer_log_budget)
    trimmer = Trimmer(catalog, reclaimer, log_policy)
    splitter = Splitter(
        catalog, SplitPolicy(settings.split_size, settings.split_heat, settings.split_heat_period)
    )
    replicas = Replicas(catalog, Peers(group, settings.region, settings.peer, outside.network))
    inbox = Inbox(replicas, settings.max_clock_skew)
    service = Service(catalog, settings.region, outside.surroundings.endpoint.address, replicas)
    host, dead_letters = Host(outside.surroundings, settings.max_handlers), DeadLetters(group)
    functions = Functions(service, host, folder.path.absolute() / "functions")
    triggers, queue = Triggers(service, functions, dead_letters), EventQueue(catalog, functions, dead_letters)
    connectors = Connectors(service, dead_letters)
    runtime = Runtime(
        catalog,
        {
            "index": IndexWriter,
            "ttl": Expiry,
            "trigger": triggers.new_worker,
            "replica": partial(Link, replicas),
            "sink": connectors.new_worker,
            "source": connectors.new_worker,
        },
    )
    parts = (trimmer, splitter, runtime, queue)
    tasks = [asyncio.create_task(part.run(), name=type(part).__name__) for part in parts]
    never_ending: list[asyncio.Future[Any]] = [group.failed, *tasks]
    failed = asyncio.create_task(asyncio.wait(never_ending, return_when=asyncio.FIRST_COMPLETED))
    try:
        yield Node(service, runtime, trimmer, triggers, queue, replicas, inbox, connectors, failed)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, failed, return_exceptions=True)
        functions.close()
        await outside.network.close()
        await group.drain()
        with closing(reclaimer):
            if group.failed.done():
                raise group.failed.result()
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
            folder.store.flush()  # So that the next start has no log to replay.


def _catalog(group: Group, clock: Clock, settings: Settings) -> Catalog:
    return Catalog(group, clock, IndexPolicy(settings.index_max_lag, settings.index_delay))


async def repair(settings: Settings) -> list[str]:
    """Open a damaged folder at its last good write. Returns the tables whose streams were replaced."""
    with (
        open_folder(settings.data, settings.cache_size, repair=True) as folder,
        closing(LocalJournal(folder, min_free_bytes=0)) as journal,
    ):
        replaced = await _catalog(Group(folder.store, journal), Clock(), settings).replace_streams()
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


def _http_server(node: Node, gateway: Gateway, more_routes: list[APIRouter]) -> uvicorn.Server:
    routers = (
        control_routes(node.runtime),
        subscription_routes(node.service),
        trigger_routes(node.triggers),
        dead_letter_routes(node.triggers.dead_letters, node.redrive),
        connector_routes(node.service, node.connectors),
        *lambda_routes(node.triggers, node.queue),
        *replication_routes(node.replicas, node.inbox),
        *more_routes,
    )
    config = uvicorn.Config(
        create_app(node.service, gateway.access, routers),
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
    return _Server(config, node.triggers)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, triggers: Triggers) -> None:
        super().__init__(config)
        self._triggers = triggers

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Handlers that are at work still need the gateway."""
        await self._triggers.stop(_DRAIN_SECONDS)
        await super().shutdown(sockets)


def _tune_interpreter() -> None:
    # The sync thread needs the GIL for a moment, and a whole commit waits while it does.
    sys.setswitchinterval(0.00005)
    # A request makes many short-lived dicts and no cycles, and what exists by now is there to stay.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)

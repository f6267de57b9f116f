"""Looking at consumers and steering them, over HTTP."""

from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Query, Request, Response

from streamdb.engine.catalog import Catalog
from streamdb.engine.consumers import Consumer
from streamdb.engine.table import Table
from streamdb.gateway.rest.routing import Model, check_admin, new_router
from streamdb.model import limits
from streamdb.model.connectors import CONNECTOR_PREFIX
from streamdb.model.errors import Invalid, NotFound, Trimmed, WaitTimeout
from streamdb.model.replication import LINK_PREFIX
from streamdb.model.tables import ConsumerKind
from streamdb.model.triggers import TRIGGER_PREFIX
from streamdb_consumers.runtime import Runtime
from streamdb_consumers.starts import cursors_for, oldest_in

State = Literal["running", "snapshot", "paused", "retrying", "failed", "ended"]


class Status(Model):
    table: str
    name: str
    kind: ConsumerKind
    state: State
    lag_records: int
    lag_seconds: float
    """The age of the oldest change that it has not handled."""
    error: str | None


class Statuses(Model):
    consumers: list[Status]
    clock_pause_seconds: float
    """After a jump of the clock, for how much longer expiry and trimming are paused."""


class Rewind(Model):
    to: str
    """`oldest`, `latest`, `snapshot`, an ISO 8601 time, or one such as `10m ago`."""


def status_of(table: Table, consumer: Consumer) -> Status:
    checkpoint = consumer.checkpoint.durable
    lag_records, lag_seconds = table.lag(checkpoint.cursors)
    states: tuple[tuple[State, object], ...] = (
        ("failed", checkpoint.failure),
        ("ended", consumer.has_ended),
        ("paused", checkpoint.paused),
        ("retrying", consumer.error),
        ("snapshot", consumer.in_snapshot),
    )
    return Status(
        table=table.spec.name,
        name=consumer.spec.name,
        kind=consumer.spec.kind,
        state=next((state for state, applies in states if applies), "running"),
        lag_records=lag_records + consumer.outside_lag,
        lag_seconds=round(lag_seconds, 3),
        error=checkpoint.failure or consumer.error,
    )


async def find_consumer(catalog: Catalog, table_name: str, name: str) -> tuple[Table, Consumer]:
    table, name = await catalog.any_table(table_name), unquote(name)
    if name not in table.consumers:
        raise NotFound(f"The table {table_name} has no consumer {name}")
    return table, table.consumers[name]


async def set_paused(catalog: Catalog, table_name: str, name: str, paused: bool) -> Status:
    table, consumer = await find_consumer(catalog, table_name, name)
    await consumer.set_paused(paused)
    return status_of(table, consumer)


async def rewind(catalog: Catalog, table_name: str, name: str, to: str) -> Status:
    table, consumer = await find_consumer(catalog, table_name, name)
    if consumer.spec.is_derived:
        # Replaying the log over newer entries would show old items again. Its outcome is that of a rebuild.
        if to == "latest":
            raise Invalid(f"{consumer.spec.name} cannot skip changes")
        with suppress(Trimmed):
            cursors_for(table, to)  # A rebuild needs no log, but a typing error should not start one.
        await catalog.rebuild(table, consumer)
        return status_of(*await find_consumer(catalog, table_name, name))
    if consumer.spec.kind == "source" and to != "oldest":
        raise Invalid(f"{consumer.spec.name} reads a topic, and can be rewound only to `oldest`")
    cursors = {} if consumer.spec.kind == "source" else cursors_for(table, to)
    if consumer.spec.kind == "trigger" and to == "oldest":
        label = table.spec.trigger(consumer.spec.id).stream_label
        cursors = next((oldest_in(table, each) for each in table.spec.streams if each.label == label), {})
    checkpoint = consumer.edit()
    checkpoint.cursors, checkpoint.offsets, checkpoint.failure = cursors, {}, None
    checkpoint.rewinds += 1
    await consumer.group.gathering().durable()
    return status_of(table, consumer)


async def delete(catalog: Catalog, table_name: str, name: str) -> None:
    table, consumer = await find_consumer(catalog, table_name, name)
    if consumer.spec.is_derived:
        how = "UpdateTimeToLive" if consumer.spec.kind == "ttl" else "UpdateTable"
        raise Invalid(f"{consumer.spec.name} belongs to the table's definition. Remove it with {how}.")
    await catalog.remove_consumer(table, consumer.spec.id)


async def wait(runtime: Runtime, table_name: str | None, timeout_seconds: float) -> None:
    if laggard := await runtime.wait(await _tables(runtime.catalog, table_name), timeout_seconds):
        status = status_of(*laggard)
        state = f"{status.state}: {status.error}" if status.error else status.state
        raise WaitTimeout(
            f"After {timeout_seconds:g} s, the consumer {status.name} of table {status.table} is still "
            f"{status.lag_records} changes behind ({state})"
        )


async def _tables(catalog: Catalog, name: str | None) -> list[Table]:
    return catalog.live_tables() if name is None else [await catalog.any_table(name)]


def _check_access(request: Request, name: str) -> None:
    """Steering a trigger runs code, and steering a link or a connector makes the server call out."""
    if unquote(name).startswith((TRIGGER_PREFIX, LINK_PREFIX, CONNECTOR_PREFIX)):
        check_admin(request)


def control_routes(runtime: Runtime) -> APIRouter:
    router, catalog = new_router("consumers"), runtime.catalog
    one = "/tables/{table}/consumers/{name}"

    @router.get("/consumers")
    async def list_consumers(table: str | None = None) -> Statuses:
        tables = await _tables(catalog, table)
        consumers = [status_of(each, consumer) for each in tables for consumer in each.consumers.values()]
        return Statuses(consumers=consumers, clock_pause_seconds=catalog.clock.distrusted_seconds())

    @router.post(f"{one}/pause")
    async def pause_consumer(request: Request, table: str, name: str) -> Status:
        _check_access(request, name)
        return await set_paused(catalog, table, name, True)

    @router.post(f"{one}/resume")
    async def resume_consumer(request: Request, table: str, name: str) -> Status:
        _check_access(request, name)
        return await set_paused(catalog, table, name, False)

    @router.post(f"{one}/rewind")
    async def rewind_consumer(request: Request, table: str, name: str, body: Rewind) -> Status:
        """Move the checkpoint of a group, a trigger or a connector, or rebuild an index."""
        _check_access(request, name)
        return await rewind(catalog, table, name, body.to)

    @router.delete(one, status_code=204)
    async def delete_consumer(request: Request, table: str, name: str) -> Response:
        _check_access(request, name)
        await delete(catalog, table, name)
        return Response(status_code=204)

    @router.post("/wait", status_code=204)
    async def wait_for_consumers(
        table: str | None = None, timeout_seconds: Annotated[float, Query(gt=0, le=limits.WAIT_SECONDS)] = 30
    ) -> Response:
        """Return once each consumer in the server, unless paused, has handled all earlier writes."""
        await wait(runtime, table, timeout_seconds)
        return Response(status_code=204)

    return router

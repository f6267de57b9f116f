"""The server's side of subscriptions: server-sent events, alone or as a member of a group."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from streamdb.api import Service
from streamdb.engine.table import Table
from streamdb.gateway.failures import answer_for
from streamdb.gateway.rest.routing import Model, new_router
from streamdb.model.errors import Invalid, NotFound
from streamdb_consumers.control import find_consumer
from streamdb_consumers.subscriptions.events import EventWriter, control_event
from streamdb_consumers.subscriptions.groups import Groups, Member
from streamdb_consumers.subscriptions.lone import LoneSubscriber

HEARTBEAT_SECONDS = 1
_DEFAULT_PREFETCH = 1000
_DEFAULT_LEASE_SECONDS = 10


class Acknowledgement(Model):
    member: str
    id: int = Field(ge=0)
    """The last event that has been handled, with all before it. 0 only renews the lease."""
    leave: bool = False


def subscription_routes(service: Service) -> APIRouter:
    catalog = service.catalog
    router, groups = new_router("subscriptions"), Groups(catalog)

    @router.get("/tables/{table}/changes", response_class=StreamingResponse)
    async def changes(
        table: str,
        start: str = "latest",
        filter: Annotated[list[str], Query()] = [],  # noqa: B006
        format: Literal["plain", "dynamodb"] = "plain",
        images: bool = True,
        local_only: Annotated[bool, Query(description="Skip writes from other regions.")] = False,
        group: Annotated[str | None, Query(pattern=r"^[A-Za-z0-9_.-]{1,255}$")] = None,
        prefetch: Annotated[int | None, Query(ge=1, le=100_000)] = None,
        lease_seconds: Annotated[float | None, Query(ge=0.1, le=3600)] = None,
        table_id: Annotated[str | None, Query(description="Refuse any other table of this name.")] = None,
        last_event_id: Annotated[str | None, Header()] = None,
    ) -> StreamingResponse:
        """A table's changes as server-sent events, in order for each partition key."""
        writer = EventWriter(
            service, filter, typed=format == "dynamodb", images=images, local_only=local_only
        )
        found = await catalog.table(table)
        if table_id not in (None, found.spec.id.hex()):
            raise NotFound(f"The table {table} was deleted, and another has its name")
        subscriber: LoneSubscriber | Member
        if group is not None:
            prefetch, lease_seconds = prefetch or _DEFAULT_PREFETCH, lease_seconds or _DEFAULT_LEASE_SECONDS
            subscriber = (await groups.find(found, group, start)).join(writer, prefetch, lease_seconds)
        elif prefetch or lease_seconds:
            raise Invalid("prefetch and lease_seconds are for members of a group")
        else:
            subscriber = LoneSubscriber(found, writer, start, last_event_id)
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(_events(found, subscriber), media_type="text/event-stream", headers=headers)

    @router.post("/tables/{table}/consumers/{name}/ack", status_code=204)
    async def acknowledge(table: str, name: str, body: Acknowledgement) -> Response:
        """Checkpoint what a member of a group has handled, and renew its lease."""
        _, consumer = await find_consumer(catalog, table, name)
        groups.member(consumer, body.member).acknowledge(body.id, body.leave)
        if (commit := consumer.checkpoint.pending) is not None:
            await commit.durable()
        return Response(status_code=204)

    return router


async def _events(table: Table, subscriber: LoneSubscriber | Member) -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    with table.watched() as changed, closing(subscriber):
        try:
            yield subscriber.control_event("ready")
            heartbeat_at = loop.time() + HEARTBEAT_SECONDS
            while True:
                changed.clear()
                events = subscriber.next_events()
                if events:
                    yield events
                if loop.time() >= heartbeat_at:
                    yield subscriber.control_event("heartbeat")
                    heartbeat_at = loop.time() + HEARTBEAT_SECONDS
                if events is not None:
                    await asyncio.sleep(0)
                    continue
                timer = loop.call_at(heartbeat_at + 0.001, changed.set)
                await changed.wait()
                timer.cancel()
        except Exception as error:
            refusal = answer_for(error)
            yield control_event(
                "error", {"error": refusal.code, "message": refusal.message, "status": refusal.rest_status}
            )

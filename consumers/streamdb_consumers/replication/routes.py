"""Regions and replicas over REST, and the one route that peers call."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from streamdb.api.replicas import seeded_percent
from streamdb.engine.table import Table
from streamdb.gateway.access import REPLICATION_PATH
from streamdb.gateway.credentials import parse_key
from streamdb.gateway.rest.routing import Model, json_response, new_router
from streamdb.model import plain
from streamdb.model.errors import Fault, InUse, Invalid, Refusal
from streamdb.model.replication import LINK_PREFIX
from streamdb.model.values import decode_item
from streamdb_consumers.control import State, status_of
from streamdb_consumers.functions.failures import iso_time
from streamdb_consumers.replication import conflicts
from streamdb_consumers.replication.inbox import Inbox
from streamdb_consumers.replication.messages import Row
from streamdb_consumers.replication.replicas import Replicas
from streamdb_consumers.replication.verifying import Verification

_REPLICAS = "/tables/{table}/replicas"


class NewRegion(Model):
    url: str
    key: str | None = None
    """`ID:SECRET`, from `streamdb region key` there."""


class Region(Model):
    name: str
    url: str
    tables: list[str]
    error: str | None
    """Why it cannot be used just now."""


class RegionList(Model):
    region: str
    peers: list[Region]


class LinkChange(Model):
    paused: bool | None = None
    delay_seconds: float | None = Field(None, ge=0, le=86_400)


class ReplicaStatus(Model):
    region: str
    status: Literal["CREATING", "ACTIVE"]
    link: State
    """Of the link from here to there."""
    percent_copied: int
    lag_records: int
    lag_seconds: float
    delay_seconds: float
    error: str | None


class ReplicaList(Model):
    region: str
    status: Literal["CREATING", "ACTIVE"]
    replicas: list[ReplicaStatus]


def replication_routes(replicas: Replicas, inbox: Inbox) -> list[APIRouter]:
    for_peers = new_router(None, prefix="")

    @for_peers.post(REPLICATION_PATH)
    async def hear_from_a_peer(request: Request) -> Response:
        request.app.state.access.check_peer(signed := request.state.signed)
        return Response(await inbox.answer(signed.body), media_type="application/msgpack")

    return [for_peers, _region_routes(replicas), _replica_routes(replicas)]


def _region_routes(replicas: Replicas) -> APIRouter:
    router, peers = new_router("regions", needs_admin=True), replicas.peers

    def tables_in(region: str) -> list[str]:
        return [
            each.spec.name
            for each in replicas.catalog.live_tables()
            if LINK_PREFIX + region in each.consumers
        ]

    async def describe(region: str) -> Region:
        url, error = peers.find(region).url, None
        try:
            if peers.home not in (await peers.greet(region)).peers:
                error = (
                    f"It does not know {peers.home} yet. There, run `streamdb region add {peers.home} URL`."
                )
        except Refusal as refusal:
            error = refusal.message
        return Region(name=region, url=url, tables=tables_in(region), error=error)

    @router.get("/regions")
    async def list_regions() -> RegionList:
        return RegionList(region=peers.home, peers=await asyncio.gather(*map(describe, sorted(peers.known))))

    @router.post("/regions/key")
    async def make_peer_key(renew: bool = False) -> dict[str, str]:
        """The key that other regions can call this one with. It is good for replication alone."""
        return {"key": (await peers.own_key(renew)).text}

    @router.put("/regions/{name}")
    async def add_region(name: str, body: NewRegion) -> Region:
        try:
            key = None if body.key is None else parse_key(body.key, "A peer key")
        except Fault as problem:
            raise Invalid(str(problem)) from None
        await peers.add(name, body.url, key)
        return await describe(name)

    @router.delete("/regions/{name}", status_code=204)
    async def remove_region(name: str) -> Response:
        if tables := tables_in(name):
            raise InUse(
                f"{name} has replicas of {', '.join(tables)}. First run `streamdb replica remove` for each."
            )
        await peers.remove(name)
        return Response(status_code=204)

    return router


def _replica_routes(replicas: Replicas) -> APIRouter:
    router, find = new_router("replicas", needs_admin=True), replicas.catalog.any_table

    @router.get(_REPLICAS)
    async def list_replicas(table: str) -> ReplicaList:
        return _statuses(replicas, await find(table))

    @router.put(_REPLICAS + "/{region}")
    async def add_replica(table: str, region: str) -> ReplicaList:
        await replicas.add_replica(found := await find(table), region, {})
        return _statuses(replicas, found)

    @router.delete(_REPLICAS + "/{region}")
    async def remove_replica(table: str, region: str) -> ReplicaList:
        """It deletes the table in that region."""
        await replicas.remove_replica(found := await find(table), region)
        return _statuses(replicas, found)

    @router.patch(_REPLICAS + "/{region}")
    async def change_link(table: str, region: str, body: LinkChange) -> ReplicaList:
        """Pause or delay what this region sends there."""
        replicas.with_peer(found := await find(table), region)
        checkpoint = found.consumers[LINK_PREFIX + region].edit()
        for name, value in body.model_dump(exclude_none=True).items():
            setattr(checkpoint, name, value)
        await found.group.gathering().durable()
        return _statuses(replicas, found)

    @router.get("/tables/{table}/conflicts")
    async def list_conflicts(table: str, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Response:
        """The latest writes that lost to a concurrent one, in any region."""
        found, problems = await conflicts.latest(replicas.peers, await find(table), limit)
        shown = [
            {
                "key": _plain(each.key_json),
                "lost": _write(each.loser, each.lost_micros, each.lost_json),
                "won": _write(each.winner, each.won_micros, each.won_json),
            }
            for each in found
        ]
        return json_response({"conflicts": shown, "unreachable": problems})

    @router.post("/tables/{table}/verify")
    async def verify_replicas(table: str, repair: bool = False) -> Response:
        """Compare the regions. A repair gives each the newest version of every item that differs."""
        report = await Verification(replicas, await replicas.catalog.table(table)).run(repair)
        counts = {
            "items": report.item_counts,
            "differing": report.differing_count,
            "repaired": report.repaired_count,
        }
        return json_response(counts | {"examples": list(map(_difference, report.examples))})

    return router


def _statuses(replicas: Replicas, table: Table) -> ReplicaList:
    replication, statuses = table.spec.replication, []
    for peer in replication.peers if replication else ():
        link = table.consumers[LINK_PREFIX + peer]
        status = status_of(table, link)
        statuses.append(
            ReplicaStatus(
                **status.model_dump(include={"lag_records", "lag_seconds", "error"}),
                region=peer,
                status="ACTIVE" if replication and replication.is_seeded(peer) else "CREATING",
                link=status.state,
                percent_copied=seeded_percent(table, peer),
                delay_seconds=link.checkpoint.durable.delay_seconds,
            )
        )
    is_seeding = replication is not None and replication.is_seeding
    return ReplicaList(
        region=replicas.peers.home, status="CREATING" if is_seeding else "ACTIVE", replicas=statuses
    )


def _plain(json: bytes) -> dict[str, Any] | None:
    return plain.to_plain(decode_item(json)) if json else None


def _write(region: str, time_micros: int, json: bytes) -> dict[str, Any]:
    return {"region": region, "time": iso_time(time_micros, "microseconds"), "item": _plain(json)}


def _difference(rows: dict[str, Row | None]) -> dict[str, Any]:
    key_json = next(row.key_json for row in rows.values() if row)
    writes = {region: row and _write(row.origin, row.time_micros, row.json) for region, row in rows.items()}
    return {"key": _plain(key_json), "regions": writes}

"""Connectors over REST."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Response
from msgspec.structs import replace
from pydantic import Field

from streamdb.api import Service
from streamdb.engine.ids import new_id
from streamdb.gateway.rest.routing import Model, new_router
from streamdb.model.connectors import ConnectorSpec, Format
from streamdb.model.errors import Invalid
from streamdb_connectors.ends import FarEnd
from streamdb_connectors.registry import Connector, Connectors
from streamdb_connectors.sinks import End
from streamdb_consumers import control

_ONE = "/connectors/{name}"
_Url = Annotated[str, Field(min_length=1, max_length=4096)]
_Value = Annotated[str, Field(max_length=16_384)]


class NewConnector(Model):
    table: str
    to: _Url | None = None
    source: _Url | None = Field(None, alias="from")
    start: str | None = None
    """`latest`, `oldest`, `snapshot` or a time. By default `latest`, and from Kafka `oldest`."""
    format: Format = "debezium"
    filters: list[str] = Field(default_factory=list)
    local_only: bool = False
    options: dict[str, _Value] = Field(default_factory=dict, max_length=100)


class ConnectorChange(Model):
    url: _Url | None = None
    options: dict[str, _Value | None] = Field(default_factory=dict, max_length=100)
    """Null removes one."""


class ConnectorStatus(Model):
    name: str
    table: str
    direction: Literal["to", "from"]
    url: str
    format: Format
    filters: list[str]
    local_only: bool
    options: dict[str, str]
    state: control.State
    percent_copied: int
    """Of its snapshot."""
    lag_records: int
    lag_seconds: float
    dead_letters: int
    error: str | None


class CreatedConnector(ConnectorStatus):
    generated_options: dict[str, str]
    """Such as a webhook's secret. They are never shown again."""


class ConnectorStatuses(Model):
    connectors: list[ConnectorStatus]


def connector_routes(service: Service, connectors: Connectors) -> APIRouter:
    router = new_router("connectors", needs_admin=True)

    def status_of(connector: Connector) -> ConnectorStatus:
        (table, spec), consumer, far_end = connector, connector.consumer, FarEnd[End](connector.spec)
        status = control.status_of(table, consumer)
        return ConnectorStatus(
            **status.model_dump(include={"table", "state", "lag_records", "lag_seconds", "error"}),
            name=spec.name,
            direction="from" if spec.is_source else "to",
            url=far_end.shown_url,
            format=spec.format,
            filters=list(spec.filters),
            local_only=spec.local_only,
            options=far_end.shown_options,
            percent_copied=int(100 * table.share_scanned(consumer.checkpoint.durable.cursors)),
            dead_letters=connectors.dead_letters.count(spec.consumer_name),
        )

    @router.get("/connectors")
    async def list_connectors(table: str | None = None) -> ConnectorStatuses:
        found = (status_of(each) for each in connectors if table in (None, each.table.spec.name))
        return ConnectorStatuses(connectors=sorted(found, key=lambda status: status.name))

    @router.put(_ONE, status_code=201)
    async def create_connector(
        name: Annotated[str, Path(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")], body: NewConnector
    ) -> CreatedConnector:
        """The far end is checked first."""
        if not (url := body.to or body.source) or (body.to and body.source):
            raise Invalid("A connector has either `to` or `from`")
        is_source, filters = body.to is None, tuple(body.filters)
        spec = ConnectorSpec(
            new_id(), name, url, is_source, body.format, body.options, filters, body.local_only
        )
        made = FarEnd(spec).kind.generated_options()
        generated = {option: value for option, value in made.items() if option not in body.options}
        created = await connectors.create(
            await service.catalog.table(body.table),
            replace(spec, options=spec.options | generated),
            body.start or ("oldest" if is_source else "latest"),
        )
        return CreatedConnector(**status_of(created).model_dump(), generated_options=generated)

    @router.get(_ONE)
    async def describe_connector(name: str) -> ConnectorStatus:
        return status_of(connectors.named(name))

    @router.patch(_ONE)
    async def update_connector(name: str, body: ConnectorChange) -> ConnectorStatus:
        """Change its address or its options. It keeps its place."""
        return status_of(await connectors.update(name, body.url, body.options))

    @router.post(_ONE + "/pause")
    async def pause_connector(name: str) -> ConnectorStatus:
        await (await connectors.settled(name)).consumer.set_paused(True)
        return status_of(connectors.named(name))

    @router.post(_ONE + "/resume")
    async def resume_connector(name: str) -> ConnectorStatus:
        await (await connectors.settled(name)).consumer.set_paused(False)
        return status_of(connectors.named(name))

    @router.delete(_ONE, status_code=204)
    async def delete_connector(name: str) -> Response:
        """What it has delivered stays, and so do its dead letters."""
        await connectors.delete(name)
        return Response(status_code=204)

    return router

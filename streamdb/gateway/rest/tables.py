"""`/v1/tables`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from pydantic import Field

from streamdb.api import Service, tables
from streamdb.api.requests import convert, decode_json
from streamdb.engine import splits
from streamdb.gateway.rest.routing import Model, new_router, service_of
from streamdb.model import limits
from streamdb.model.changes import ViewType
from streamdb.model.schema import KeyType
from streamdb.model.tables import MICROS_PER_SECOND

router = new_router("tables", "/v1/tables")

_TypeName = Literal["string", "number", "binary"]
_KEY_TYPES: dict[_TypeName, KeyType] = {"string": "S", "number": "N", "binary": "B"}
_TYPE_NAMES = {key_type: name for name, key_type in _KEY_TYPES.items()}


class Key(Model):
    name: str
    type: _TypeName = "string"


class NewTable(Model):
    name: str = Field(examples=["orders"])
    partition_key: Key
    sort_key: Key | None = None
    stream: ViewType | None = "NEW_AND_OLD_IMAGES"
    """What the table's stream shows, or null for no stream."""


class TableDescription(NewTable):
    stream_arn: str | None
    item_count: int
    size_bytes: int
    partitions: int
    indexes: list[str]
    ttl_attribute: str | None
    created: datetime


class TableNames(Model):
    tables: list[str]
    cursor: str | None
    """Pass it back for the next page. Null on the last."""


@router.get("")
async def list_tables(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=limits.LISTING_ENTRIES)] = limits.LISTING_ENTRIES,
    cursor: str | None = None,
) -> TableNames:
    listing = convert({"Limit": limit, "ExclusiveStartTableName": cursor}, tables.ListTables)
    page = decode_json(await tables.list_tables(service_of(request), listing))
    return TableNames(tables=page["TableNames"], cursor=page.get("LastEvaluatedTableName"))


@router.post("", status_code=201)
async def create_table(request: Request, table: NewTable) -> TableDescription:
    keys = [(key, role) for key, role in ((table.partition_key, "HASH"), (table.sort_key, "RANGE")) if key]
    members = {
        "TableName": table.name,
        "KeySchema": [{"AttributeName": key.name, "KeyType": role} for key, role in keys],
        "AttributeDefinitions": [
            {"AttributeName": key.name, "AttributeType": _KEY_TYPES[key.type]} for key, _ in keys
        ],
        "BillingMode": "PAY_PER_REQUEST",
        "StreamSpecification": {"StreamEnabled": table.stream is not None, "StreamViewType": table.stream},
    }
    await tables.create_table(service_of(request), convert(members, tables.CreateTable))
    return await _describe(service_of(request), table.name)


@router.get("/{table}")
async def describe_table(request: Request, table: str) -> TableDescription:
    return await _describe(service_of(request), table)


@router.delete("/{table}", status_code=204)
async def delete_table(request: Request, table: str) -> Response:
    await tables.delete_table(service_of(request), convert({"TableName": table}, tables.NamedTable))
    return Response(status_code=204)


@router.post("/{table}/split")
async def split_table(request: Request, table: str) -> TableDescription:
    """Split each of a table's partitions in two."""
    catalog = service_of(request).catalog
    await splits.split_all(catalog, await catalog.table(table))
    return await _describe(service_of(request), table)


async def _describe(service: Service, name: str) -> TableDescription:
    table = await service.catalog.any_table(name)
    described, stream = tables.describe(service, table), table.spec.enabled_stream
    partition_key, *sort_key = (
        Key(name=attribute.name, type=_TYPE_NAMES[attribute.type])
        for attribute in table.spec.schema.attributes
    )
    return TableDescription(
        name=name,
        partition_key=partition_key,
        sort_key=sort_key[0] if sort_key else None,
        stream=stream.view_type if stream else None,
        stream_arn=described.get("LatestStreamArn"),
        item_count=described["ItemCount"],
        size_bytes=described["TableSizeBytes"],
        partitions=len(table.open_partitions),
        indexes=list(table.all_indexes),
        ttl_attribute=table.spec.time_to_live.attribute if table.spec.time_to_live else None,
        created=datetime.fromtimestamp(table.spec.created_micros / MICROS_PER_SECOND, UTC),
    )

"""CreateTable, DescribeTable, UpdateTable, DeleteTable and ListTables. Each takes effect at once."""

import uuid
from bisect import bisect_right
from typing import Annotated, Any, Literal

from msgspec import Meta, json
from msgspec.structs import replace

from streamdb.api import indexes, key_schemas, replicas, replies
from streamdb.api.key_schemas import AttributeDefinition, KeySchemaElement
from streamdb.api.requests import ListingLimit, Shape, TableName, TableReference
from streamdb.api.service import ACCOUNT_ID, Service
from streamdb.api.table_settings import SettingsChange, describe_settings
from streamdb.api.tags import Tag, with_added
from streamdb.engine.ids import new_id
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.changes import ViewType
from streamdb.model.errors import InUse, Invalid, TableNotFound, invalid_parameter
from streamdb.model.tables import MICROS_PER_SECOND, PartitionSpec, TableSettings, TableSpec


class StreamSpecification(Shape):
    stream_enabled: bool
    stream_view_type: ViewType | None = None

    def view_type(self) -> ViewType | None:
        """None if the stream is to be off."""
        if self.stream_enabled != (self.stream_view_type is not None):
            raise invalid_parameter(
                "StreamViewType is required when StreamEnabled is true"
                if self.stream_enabled
                else "StreamViewType cannot be specified when StreamEnabled is false"
            )
        return self.stream_view_type


class CreateTable(SettingsChange, kw_only=True):
    table_name: TableReference | None = None
    attribute_definitions: list[AttributeDefinition]
    key_schema: Annotated[list[KeySchemaElement], Meta(min_length=1, max_length=2)]
    global_secondary_indexes: list[indexes.GlobalSecondaryIndex] | None = None
    local_secondary_indexes: list[indexes.LocalSecondaryIndex] | None = None
    tags: list[Tag] | None = None
    stream_specification: StreamSpecification | None = None


class UpdateTable(SettingsChange, kw_only=True):
    table_name: TableReference
    attribute_definitions: list[AttributeDefinition] | None = None
    global_secondary_index_updates: list[indexes.GlobalSecondaryIndexUpdate] | None = None
    replica_updates: Annotated[list[replicas.ReplicationGroupUpdate], Meta(min_length=1)] | None = None
    multi_region_consistency: Literal["EVENTUAL", "STRONG"] | None = None
    stream_specification: StreamSpecification | None = None

    def provisioned_subject(self) -> str | None:
        """The first thing that it gives a provisioned throughput."""
        if self.provisioned_throughput:
            return "table"
        changes = (each.update for each in self.global_secondary_index_updates or ())
        return next(
            (f"index {each.index_name}" for each in changes if each and each.provisioned_throughput), None
        )


class NamedTable(Shape):
    table_name: TableReference


class ListTables(Shape):
    exclusive_start_table_name: TableName | None = None
    limit: ListingLimit | None = None


async def create_table(service: Service, request: CreateTable) -> bytes:
    if request.table_name is None:
        raise Invalid("The parameter 'TableName' is required but was not present in the request")
    name = service.name_of(request.table_name)
    definitions, now_micros = request.attribute_definitions, service.clock.now_micros()
    schema = key_schemas.schema_from(request.key_schema, definitions)
    settings = request.applied_to(TableSettings(), now_micros)
    if request.on_demand_throughput is not None:
        request.on_demand_throughput.check(may_remove=False)
    view_type = request.stream_specification.view_type() if request.stream_specification else None
    for kind, given in (
        ("Local", request.local_secondary_indexes),
        ("Global", request.global_secondary_indexes),
    ):
        if given == []:
            raise invalid_parameter(f"List of {kind}SecondaryIndexes is empty")
    spec = TableSpec(
        *(new_id(), name, schema, now_micros, settings, (PartitionSpec(0),)),
        local_indexes=tuple(
            each.to_spec(definitions, schema) for each in request.local_secondary_indexes or ()
        ),
        indexes=tuple(each.to_spec(definitions, settings) for each in request.global_secondary_indexes or ()),
        tags=with_added({}, request.tags or []),
    )
    indexes.check_together(spec.indexes, spec.local_indexes)
    key_schemas.check_all_used(spec, definitions)
    table = await service.catalog.create(spec, view_type)
    return json.encode({"TableDescription": describe(service, table)})


async def describe_table(service: Service, request: NamedTable) -> bytes:
    return json.encode({"Table": describe(service, await named_table(service, request.table_name))})


async def update_table(service: Service, request: UpdateTable) -> bytes:
    index_actions = indexes.one_action_each(request.global_secondary_index_updates or [])
    changes_table = request.stream_specification or index_actions or request.changes_settings()
    if request.multi_region_consistency == "STRONG":
        raise Invalid(
            "streamdb's global tables are eventually consistent: MultiRegionConsistency cannot be STRONG"
        )
    if request.replica_updates is not None:
        if changes_table:
            raise invalid_parameter("Replica modification must be the only operation in the request")
        table = await named_table(service, request.table_name)
        await replicas.update(service, table, request.replica_updates)
        return json.encode({"TableDescription": describe(service, table)})
    if request.multi_region_consistency is not None:
        raise invalid_parameter("MultiRegionConsistency can only be specified with ReplicaUpdates")
    if not changes_table:
        raise Invalid(
            "At least one of ProvisionedThroughput, BillingMode, UpdateStreamEnabled, "
            "GlobalSecondaryIndexUpdates or SSESpecification or ReplicaUpdates is required"
        )
    if request.billing_mode == "PROVISIONED" and request.provisioned_throughput is None:
        raise invalid_parameter("ProvisionedThroughput must be specified when BillingMode is PROVISIONED")
    table = await _table_at_rest(service, request.table_name)
    replicas.check_none_is_seeding(table)
    spec, definitions = table.spec, request.attribute_definitions or []
    known = {each.attribute_name: each for each in key_schemas.definitions_of(spec)}
    for definition in definitions:
        if known.get(definition.attribute_name, definition) != definition:
            raise invalid_parameter(
                f"Cannot change the type of the key attribute {definition.attribute_name}"
            )
    now_micros = service.clock.now_micros()
    settings = request.applied_to(spec.settings, now_micros)
    spec = replace(
        spec,
        settings=settings,
        indexes=indexes.updated(table, index_actions, definitions, settings, now_micros),
    )
    if request.stream_specification is not None:
        spec = _with_stream_switched(service, table, spec, request.stream_specification.view_type())
    if spec == table.spec and (subject := request.provisioned_subject()):
        raise Invalid(
            f"The provisioned throughput for the {subject} will not change. "
            "The requested value equals the current value."
        )
    before = describe(service, table)
    await service.catalog.change(table, spec)
    after = _in_transition(before, describe(service, table))
    if (maximum := request.on_demand_throughput) and maximum.given():  # With a -1 that removed one.
        after["OnDemandThroughput"] = after.get("OnDemandThroughput", {}) | maximum.given()
    return json.encode({"TableDescription": after})


def _in_transition(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """AWS's first state for an added or removed index. It is over by the time that anyone can ask again."""
    old, new = (
        {i["IndexName"]: i for i in each.get("GlobalSecondaryIndexes", ())} for each in (before, after)
    )
    for name in new.keys() - old.keys():
        new[name] |= {"IndexStatus": "CREATING", "Backfilling": False}
    removed = [old[name] | {"IndexStatus": "DELETING"} for name in old.keys() - new.keys()]
    if old.keys() == new.keys():
        return after
    return after | {"TableStatus": "UPDATING", "GlobalSecondaryIndexes": [*new.values(), *removed]}


async def _table_at_rest(service: Service, name: str) -> Table:
    """A short backfill should not make the next call of a user's test fail."""
    table = await named_table(service, name)
    for index in table.indexes.values():
        if index.consumer.in_snapshot:
            await indexes.give_a_moment(table, index)
            return await named_table(service, name)
    return table


def _with_stream_switched(
    service: Service, table: Table, spec: TableSpec, view_type: ViewType | None
) -> TableSpec:
    if view_type is None:
        if spec.enabled_stream is None:
            raise Invalid(f"Table already has no stream: TableName: {spec.name}")
        if table.is_global:
            raise Invalid("Disabling the stream of a table that has replicas is not allowed")
        return service.catalog.without_stream(table, spec)
    if spec.enabled_stream is not None:
        raise Invalid(f"Table already has an enabled stream: TableName: {spec.name}")
    return service.catalog.with_stream(table, spec, view_type)


async def delete_table(service: Service, request: NamedTable) -> bytes:
    table = await _table_at_rest(service, request.table_name)
    if any(index.consumer.in_snapshot for index in table.indexes.values()):
        raise InUse(
            "Attempt to change a resource which is still in use: "
            "Cannot delete table while indexes are being created, updated, or deleted."
        )
    if table.spec.settings.deletion_protection:
        raise Invalid(
            "Resource cannot be deleted as it is currently protected against deletion. "
            "Disable deletion protection first."
        )
    description = describe(service, table) | {"TableStatus": "DELETING"}
    await (service.regions.leave(table) if table.is_global else service.catalog.delete(table))
    return json.encode({"TableDescription": description})


async def list_tables(service: Service, request: ListTables) -> bytes:
    names = service.catalog.table_names()
    start = bisect_right(names, request.exclusive_start_table_name or "")
    end = start + (request.limit or limits.LISTING_ENTRIES)
    last = names[end - 1] if end < len(names) else None
    return replies.encode_present({"TableNames": names[start:end], "LastEvaluatedTableName": last})


async def named_table(service: Service, name: str) -> Table:
    try:
        return await service.catalog.any_table(service.name_of(name))
    except TableNotFound as missing:
        raise missing.named() from None


def describe(service: Service, table: Table) -> dict[str, Any]:
    spec = table.spec
    heads = [partition.head.durable for partition in table.open_partitions]
    description: dict[str, Any] = {
        "TableName": spec.name,
        "TableId": str(uuid.UUID(bytes=spec.id)),
        "TableArn": service.table_arn(spec.name),
        "TableStatus": "ACTIVE",
        "CreationDateTime": spec.created_micros / MICROS_PER_SECOND,
        "KeySchema": key_schemas.elements_of(spec.schema),
        "AttributeDefinitions": key_schemas.definitions_of(spec),
        "ItemCount": sum(head.item_count for head in heads),
        "TableSizeBytes": sum(head.items_bytes for head in heads),
        **describe_settings(
            spec.settings, service.clock.now_micros(), f"arn:aws:kms:{service.region}:{ACCOUNT_ID}"
        ),
        **replicas.describe(table),
    }
    for name, index in table.all_indexes.items():
        kind = "GlobalSecondaryIndexes" if name in table.indexes else "LocalSecondaryIndexes"
        description.setdefault(kind, []).append(indexes.describe(service, table, index))
    if spec.streams:
        description["LatestStreamLabel"] = spec.streams[-1].label
        description["LatestStreamArn"] = service.stream_arn(spec.name, spec.streams[-1].label)
    if (stream := spec.enabled_stream) is not None:
        description["StreamSpecification"] = StreamSpecification(True, stream.view_type)
    return description

"""Secondary indexes: defining, changing and describing them, and what may be read from one."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from streamdb.api import key_schemas
from streamdb.api.key_schemas import AttributeDefinition, KeyName, KeySchemaElement
from streamdb.api.requests import Shape, TableName
from streamdb.api.service import Service
from streamdb.api.table_settings import ThroughputChange, describe_throughput, with_history
from streamdb.engine.ids import new_id
from streamdb.engine.indexes import GlobalIndex, Index
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Invalid, LimitExceeded, NotFound, TableNotFound, invalid_parameter
from streamdb.model.schema import IndexSchema, KeySchema
from streamdb.model.tables import IndexSpec, ProjectionType, TableSettings

_IncludedNames = Annotated[
    list[KeyName], Meta(min_length=1, max_length=limits.PROJECTED_ATTRIBUTES_PER_INDEX)
]


class Projection(Shape, omit_defaults=True):
    projection_type: ProjectionType | None = None
    non_key_attributes: _IncludedNames | None = None

    def index_spec(self, name: str, schema: IndexSchema, settings: TableSettings) -> IndexSpec:
        kind, included = self.projection_type, self.non_key_attributes or []
        if kind is None:
            raise invalid_parameter("Unknown ProjectionType: null")
        if (kind == "INCLUDE") != bool(included):
            raise invalid_parameter(
                f"ProjectionType is {kind}, but NonKeyAttributes is {'' if included else 'not '}specified"
            )
        if len(set(included)) != len(included):
            raise invalid_parameter(f"Duplicate element in NonKeyAttributes of index: {name}")
        return IndexSpec(new_id(), name, schema, kind, tuple(included), settings)


class LocalSecondaryIndex(Shape):
    index_name: TableName
    key_schema: Annotated[list[KeySchemaElement], Meta(min_length=1, max_length=2)]
    projection: Projection

    def to_spec(self, definitions: list[AttributeDefinition], table_schema: KeySchema) -> IndexSpec:
        if table_schema.sort is None:
            raise invalid_parameter(
                "Table KeySchema does not have a range key, which is required when specifying a "
                "LocalSecondaryIndex"
            )
        schema = key_schemas.index_schema_from(self.key_schema, definitions)
        if not schema.sort_attributes:
            raise invalid_parameter(f"Index KeySchema does not have a range key for index: {self.index_name}")
        if schema.partition_attributes != table_schema.partition_attributes:
            raise invalid_parameter(
                "Index KeySchema does not have the same leading hash key as table KeySchema for index: "
                f"{self.index_name}. index hash key: {schema.attributes[0].name}, "
                f"table hash key: {table_schema.partition.name}"
            )
        return self.projection.index_spec(self.index_name, schema, TableSettings())


class IndexThroughput(ThroughputChange, kw_only=True):
    index_name: TableName

    def settings_for(self, settings: TableSettings, table_settings: TableSettings) -> TableSettings:
        """An index is billed as its table is."""
        if table_settings.billing_mode == "PAY_PER_REQUEST":
            if self.provisioned_throughput is not None:
                raise invalid_parameter(
                    f"ProvisionedThroughput should not be specified for index: {self.index_name} "
                    "when BillingMode is PAY_PER_REQUEST"
                )
        elif (self.provisioned_throughput or settings.provisioned) is None:
            raise invalid_parameter(f"ProvisionedThroughput must be specified for index: {self.index_name}")
        return self.with_throughput(settings, table_settings.billing_mode)


class GlobalSecondaryIndex(IndexThroughput, kw_only=True):
    key_schema: Annotated[list[KeySchemaElement], Meta(min_length=1)]
    projection: Projection

    def to_spec(self, definitions: list[AttributeDefinition], table_settings: TableSettings) -> IndexSpec:
        schema = key_schemas.index_schema_from(self.key_schema, definitions)
        spec = self.projection.index_spec(self.index_name, schema, TableSettings())
        return replace(spec, settings=self.settings_for(spec.settings, table_settings))


class NamedIndex(Shape):
    index_name: TableName


class GlobalSecondaryIndexUpdate(Shape):
    create: GlobalSecondaryIndex | None = None
    update: IndexThroughput | None = None
    delete: NamedIndex | None = None


Actions = dict[str, IndexThroughput | NamedIndex]
"""What an UpdateTable does to each index that it names."""


def check_together(indexes: tuple[IndexSpec, ...], local_indexes: tuple[IndexSpec, ...]) -> None:
    if len(local_indexes) > limits.LOCAL_INDEXES:
        raise invalid_parameter(
            f"Number of LocalSecondaryIndexes exceeds per-table limit of {limits.LOCAL_INDEXES}"
        )
    if len(indexes) > limits.GLOBAL_INDEXES:
        raise invalid_parameter(
            f"GlobalSecondaryIndex count exceeds the per-table limit of {limits.GLOBAL_INDEXES}"
        )
    indexes += local_indexes
    names = [index.name for index in indexes]
    for name in names:
        if names.count(name) > 1:
            raise invalid_parameter(f"Duplicate index name: {name}")
    if sum(len(index.included) for index in indexes) > limits.PROJECTED_ATTRIBUTES:
        raise invalid_parameter(
            f"Number of projected attributes in all indexes exceeds limit of {limits.PROJECTED_ATTRIBUTES}"
        )


def updated(
    table: Table,
    actions: Actions,
    definitions: list[AttributeDefinition],
    table_settings: TableSettings,
    now_micros: int,
) -> tuple[IndexSpec, ...]:
    structural = {name for name, action in actions.items() if type(action) is not IndexThroughput}
    backfilling = {name for name, index in table.indexes.items() if index.consumer.in_snapshot}
    if len(structural) > 1 or (structural and backfilling and not structural <= backfilling):
        raise LimitExceeded(
            "Subscriber limit exceeded: Only 1 online index can be created or deleted "
            "simultaneously per table"
        )
    indexes = []
    for index in table.spec.indexes:
        action = actions.pop(index.name, None) or IndexThroughput(index_name=index.name)
        if isinstance(action, GlobalSecondaryIndex):
            raise Invalid(f"Attempting to create an index which already exists: {index.name}")
        if isinstance(action, IndexThroughput):
            settings = action.settings_for(index.settings, table_settings)
            indexes.append(replace(index, settings=with_history(index.settings, settings, now_micros)))
    for name, added in actions.items():
        if not isinstance(added, GlobalSecondaryIndex):
            raise NotFound(f"Requested resource not found: Index: {name} not found")
        indexes.append(added.to_spec(definitions, table_settings))
    check_together(tuple(indexes), table.spec.local_indexes)
    return tuple(indexes)


def one_action_each(updates: list[GlobalSecondaryIndexUpdate]) -> Actions:
    actions: Actions = {}
    for update in updates:
        given = [action for action in (update.create, update.update, update.delete) if action is not None]
        if not given:
            raise invalid_parameter(
                "One of GlobalSecondaryIndexUpdate.Update, GlobalSecondaryIndexUpdate.Create, "
                "GlobalSecondaryIndexUpdate.Delete must not be null"
            )
        if update.update and update.update == IndexThroughput(index_name=update.update.index_name):
            raise invalid_parameter(
                "One of ProvisionedThroughput, OnDemandThroughput and WarmThroughput must be specified "
                f"to update index: {update.update.index_name}"
            )
        for action in given:
            if action.index_name in actions:
                raise invalid_parameter(
                    "Only one global secondary index update per index is allowed simultaneously. "
                    f"Index: {action.index_name}"
                )
            actions[action.index_name] = action
    return actions


async def give_a_moment(table: Table, index: GlobalIndex) -> None:
    """Let an index catch up with the acknowledged writes, so that a user's test needs no sleep."""
    if not table.index_policy.delay_seconds and not table.has_handled(index.consumer, table.positions()):
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.INDEX_CATCH_UP_SECONDS):
                await table.caught_up(index.consumer)


async def readable(service: Service, table: Table, name: str) -> Index:
    index = table.index(name)
    if isinstance(index, GlobalIndex):
        await give_a_moment(table, index)
        if not await service.catalog.still(table):
            raise TableNotFound(table.spec.name)
        index = table.index(name)
        if isinstance(index, GlobalIndex) and index.consumer.in_snapshot:
            raise Invalid(f"Cannot read from backfilling global secondary index: {name}")
    return index


def check_projected(index: GlobalIndex, attributes: Iterable[str]) -> None:
    if missing := _unprojected(index, attributes):
        raise invalid_parameter(f"Global secondary index {index.spec.name} does not project [{missing}]")


def check_filterable(index: Index, attributes: Iterable[str]) -> None:
    if missing := _unprojected(index, sorted(attributes)):
        raise invalid_parameter(
            f"Secondary index {index.spec.name} does not project one or more filter attributes: [{missing}]"
        )


def _unprojected(index: Index, attributes: Iterable[str]) -> str:
    return (
        ""
        if index.projected is None
        else ", ".join(name for name in attributes if name not in index.projected)
    )


def describe(service: Service, table: Table, index: Index) -> dict[str, Any]:
    spec, totals = index.spec, index.totals.durable
    description = {
        "IndexName": spec.name,
        "IndexArn": f"{service.table_arn(table.spec.name)}/index/{spec.name}",
        "KeySchema": key_schemas.elements_of(spec.schema),
        "Projection": Projection(spec.projection_type, list(spec.included) or None),
        "ItemCount": totals.entry_count,
        "IndexSizeBytes": totals.entries_bytes,
    }
    if not isinstance(index, GlobalIndex):
        return description
    status = (
        {"IndexStatus": "CREATING", "Backfilling": True}
        if index.consumer.in_snapshot
        else {"IndexStatus": "ACTIVE"}
    )
    return description | status | describe_throughput(spec.settings, service.clock.now_micros())

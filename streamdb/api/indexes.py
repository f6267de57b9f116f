"""Global secondary indexes in the table calls: defining, changing and describing them."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from streamdb.api import key_schemas, replies
from streamdb.api.key_schemas import AttributeDefinition, KeyName, KeySchemaElement
from streamdb.api.requests import Shape, TableName
from streamdb.api.service import Service
from streamdb.api.table_settings import ThroughputChange, describe_throughput
from streamdb.engine.catalog import new_id
from streamdb.engine.indexes import Index
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Invalid, LimitExceeded, NotFound, invalid_parameter
from streamdb.model.tables import IndexSpec, ProjectionType, TableSettings

_IncludedNames = Annotated[
    list[KeyName], Meta(min_length=1, max_length=limits.PROJECTED_ATTRIBUTES_PER_INDEX)
]


class Projection(Shape, omit_defaults=True):
    projection_type: ProjectionType | None = None
    non_key_attributes: _IncludedNames | None = None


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
        kind, included = self.projection.projection_type, self.projection.non_key_attributes or []
        if kind is None:
            raise invalid_parameter("Unknown ProjectionType: null")
        if (kind == "INCLUDE") != bool(included):
            raise invalid_parameter(
                f"ProjectionType is {kind}, but NonKeyAttributes is {'' if included else 'not '}specified"
            )
        if len(set(included)) != len(included):
            raise invalid_parameter(f"Duplicate element in NonKeyAttributes of index: {self.index_name}")
        settings = self.settings_for(TableSettings(), table_settings)
        return IndexSpec(new_id(), self.index_name, schema, kind, tuple(included), settings)


class NamedIndex(Shape):
    index_name: TableName


class GlobalSecondaryIndexUpdate(Shape):
    create: GlobalSecondaryIndex | None = None
    update: IndexThroughput | None = None
    delete: NamedIndex | None = None


def check_together(indexes: tuple[IndexSpec, ...]) -> None:
    names = [index.name for index in indexes]
    if len(names) > limits.GLOBAL_INDEXES:
        raise invalid_parameter(
            f"GlobalSecondaryIndex count exceeds the per-table limit of {limits.GLOBAL_INDEXES}"
        )
    for name in names:
        if names.count(name) > 1:
            raise invalid_parameter(f"Duplicate index name: {name}")
    if sum(len(index.included) for index in indexes) > limits.PROJECTED_ATTRIBUTES:
        raise invalid_parameter(
            f"Number of projected attributes in all indexes exceeds limit of {limits.PROJECTED_ATTRIBUTES}"
        )


def updated(
    table: Table,
    updates: list[GlobalSecondaryIndexUpdate],
    definitions: list[AttributeDefinition],
    table_settings: TableSettings,
) -> tuple[IndexSpec, ...]:
    actions = _one_action_each(updates)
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
            indexes.append(replace(index, settings=action.settings_for(index.settings, table_settings)))
    for name, added in actions.items():
        if not isinstance(added, GlobalSecondaryIndex):
            raise NotFound(f"Requested resource not found: Index: {name} not found")
        indexes.append(added.to_spec(definitions, table_settings))
    check_together(tuple(indexes))
    return tuple(indexes)


def _one_action_each(updates: list[GlobalSecondaryIndexUpdate]) -> dict[str, IndexThroughput | NamedIndex]:
    actions: dict[str, IndexThroughput | NamedIndex] = {}
    for update in updates:
        given = [action for action in (update.create, update.update, update.delete) if action is not None]
        if not given:
            raise invalid_parameter(
                "One of GlobalSecondaryIndexUpdate.Update, GlobalSecondaryIndexUpdate.Create, "
                "GlobalSecondaryIndexUpdate.Delete must not be null"
            )
        for action in given:
            if action.index_name in actions:
                raise invalid_parameter(
                    "Only one global secondary index update per index is allowed simultaneously. "
                    f"Index: {action.index_name}"
                )
            actions[action.index_name] = action
    return actions


async def give_a_moment(table: Table, index: Index) -> None:
    """Let an index catch up with the acknowledged writes, so that a user's test needs no sleep."""
    if not table.index_policy.delay_seconds and not table.has_handled(index.consumer, table.positions()):
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.INDEX_CATCH_UP_SECONDS):
                await table.caught_up(index.consumer)


def describe(service: Service, table: Table, index: Index) -> dict[str, Any]:
    spec, checkpoint, backfilling = index.spec, index.consumer.checkpoint.durable, index.consumer.in_snapshot
    return replies.present(
        {
            "IndexName": spec.name,
            "IndexArn": f"{service.table_arn(table.spec.name)}/index/{spec.name}",
            "IndexStatus": "CREATING" if backfilling else "ACTIVE",
            "Backfilling": backfilling or None,
            "KeySchema": key_schemas.elements_of(spec.schema),
            "Projection": Projection(spec.projection_type, list(spec.included) or None),
            "ItemCount": checkpoint.entry_count,
            "IndexSizeBytes": checkpoint.entries_bytes,
            **describe_throughput(spec.settings),
        }
    )

"""GetItem, PutItem, UpdateItem and DeleteItem."""

from typing import Literal

from streamdb.api import legacy, replies
from streamdb.api.consumption import REPORTED, Consumption, collection_metrics, with_member
from streamdb.api.requests import (
    Attributes,
    CapacityReport,
    CollectionReport,
    Shape,
    TableReference,
)
from streamdb.api.service import Service
from streamdb.api.writing import NO_TERMS, Terms
from streamdb.engine.decisions import Outcome
from streamdb.engine.table import Table
from streamdb.engine.writes import image_of
from streamdb.expressions import Projection, prepare
from streamdb.expressions.prepare import Texts
from streamdb.model.errors import Invalid
from streamdb.model.values import Item, normalise_item
from streamdb.storage.records import item_size


class Projecting(Shape, kw_only=True):
    """The members that every read has."""

    consistent_read: bool | None = None
    """Every read is consistent. This only decides the capacity that is reported."""
    projection_expression: str | None = None
    expression_attribute_names: dict[str, str] | None = None
    attributes_to_get: legacy.AttributesToGet | None = None

    @property
    def projects(self) -> bool:
        return self.projection_expression is not None or self.attributes_to_get is not None

    def projection(self) -> Projection | None:
        text, names = self.projection_expression, self.expression_attribute_names
        if text is None and names is None and self.attributes_to_get is None:
            return None
        texts = (("ProjectionExpression", text),)
        if self.attributes_to_get is None:
            return prepare(texts, names).projection
        return legacy.lower(texts, names, attributes_to_get=self.attributes_to_get)[0].projection


class GetItem(Projecting, kw_only=True):
    table_name: TableReference
    key: Attributes
    return_consumed_capacity: CapacityReport | None = None


class _Writing(Shape, kw_only=True):
    table_name: TableReference
    return_values: Literal["ALL_NEW", "UPDATED_OLD", "ALL_OLD", "NONE", "UPDATED_NEW"] | None = None
    return_consumed_capacity: CapacityReport | None = None
    return_item_collection_metrics: CollectionReport | None = None
    return_values_on_condition_check_failure: Literal["ALL_OLD", "NONE"] | None = None
    condition_expression: str | None = None
    expression_attribute_names: dict[str, str] | None = None
    expression_attribute_values: Attributes | None = None
    expected: legacy.Expected | None = None
    conditional_operator: legacy.ConditionalOperator | None = None


class PutItem(_Writing, kw_only=True):
    item: Attributes


class DeleteItem(_Writing, kw_only=True):
    key: Attributes


class UpdateItem(_Writing, kw_only=True):
    key: Attributes
    update_expression: str | None = None
    attribute_updates: legacy.AttributeUpdates | None = None


async def get_item(service: Service, request: GetItem) -> bytes:
    normalise_item(request.key)
    projection = request.projection()
    table = await service.table(request.table_name)
    record = await table.get(table.keys.encode(request.key))
    reply = b"{}" if record is None else b'{"Item":%b}' % replies.projected_json(record, projection)
    if request.return_consumed_capacity in REPORTED:
        consumption = Consumption(request.table_name, request.return_consumed_capacity)
        return consumption.read(item_size(record), request.consistent_read).added_to(reply)
    return reply


async def put_item(service: Service, request: PutItem) -> bytes:
    image = image_of(request.item)
    terms = _replacement_terms(request)
    table = await service.table(request.table_name)
    put = table.put_of(request.item, image, terms.guard())
    request.item.clear()  # As in a batch: free it while its memory is in the CPU's cache.
    return _reply(request, terms, table, put.key, await table.write(put))


async def delete_item(service: Service, request: DeleteItem) -> bytes:
    normalise_item(request.key)
    terms = _replacement_terms(request)
    table = await service.table(request.table_name)
    return _reply(
        request, terms, table, request.key, await table.write(table.delete_of(request.key, terms.guard()))
    )


async def update_item(service: Service, request: UpdateItem) -> bytes:
    normalise_item(request.key)
    texts = (
        ("UpdateExpression", request.update_expression),
        ("ConditionExpression", request.condition_expression),
    )
    terms = _terms(request, texts, request.attribute_updates)
    table = await service.table(request.table_name)
    return _reply(request, terms, table, request.key, await table.write(terms.edit(table, request.key)))


def _terms(request: _Writing, texts: Texts, updates: legacy.AttributeUpdates | None = None) -> Terms:
    names, values = request.expression_attribute_names, request.expression_attribute_values
    expected, operator = request.expected, request.conditional_operator
    if updates is None and expected is None and operator is None:
        expressions = prepare(texts, names, values)
    else:
        expressions, values = legacy.lower(
            texts, names, values, updates=updates, test=("Expected", expected), operator=operator
        )
    return Terms(expressions, values or {}, request.return_values_on_condition_check_failure == "ALL_OLD")


def _replacement_terms(request: _Writing) -> Terms:
    """Check what PutItem and DeleteItem share."""
    if request.return_values not in (None, "NONE", "ALL_OLD"):
        raise Invalid("ReturnValues can only be ALL_OLD or NONE")
    text, names = request.condition_expression, request.expression_attribute_names
    values, operator = request.expression_attribute_values, request.conditional_operator
    if text is None and names is None and values is None and request.expected is None and operator is None:
        return NO_TERMS
    return _terms(request, (("ConditionExpression", text),))


def _reply(request: _Writing, terms: Terms, table: Table, key: Item, outcome: Outcome) -> bytes:
    attributes = request.return_values and terms.returned(request.return_values, key, *outcome)
    reply = b'{"Attributes":%b}' % attributes if attributes else b"{}"
    if request.return_consumed_capacity in REPORTED:
        consumption = Consumption(request.table_name, request.return_consumed_capacity)
        reply = consumption.write(table, outcome).added_to(reply)
    if request.return_item_collection_metrics == "SIZE":
        reply = with_member(reply, "ItemCollectionMetrics", collection_metrics(table, key))
    return reply

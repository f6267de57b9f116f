"""GetItem, PutItem, UpdateItem and DeleteItem."""

from typing import Literal

from streamdb.api import legacy, replies
from streamdb.api.consumption import REPORTED, Consumption
from streamdb.api.requests import Attributes, CapacityReport, CollectionReport, Shape, TableName
from streamdb.api.service import Service
from streamdb.engine.table import Outcome, Table
from streamdb.engine.writes import Edit, Guard, image_of
from streamdb.expressions import Expressions, Projection, Update, prepare
from streamdb.expressions.prepare import Texts
from streamdb.model.errors import ConditionFailed, Invalid, invalid_parameter
from streamdb.model.values import Item, encode_item, normalise_item, open_item, pick_attributes
from streamdb.storage.records import item_json, item_size


class Projecting(Shape, kw_only=True):
    """The members that every read has."""

    consistent_read: bool | None = None
    """Every read is consistent. This only decides the capacity that is reported."""
    projection_expression: str | None = None
    expression_attribute_names: dict[str, str] | None = None
    attributes_to_get: legacy.AttributesToGet | None = None

    def projection(self) -> Projection | None:
        text, names = self.projection_expression, self.expression_attribute_names
        if text is None and names is None and self.attributes_to_get is None:
            return None
        texts = (("ProjectionExpression", text),)
        if self.attributes_to_get is None:
            return prepare(texts, names).projection
        return legacy.lower(texts, names, attributes_to_get=self.attributes_to_get)[0].projection


class GetItem(Projecting, kw_only=True):
    table_name: TableName
    key: Attributes
    return_consumed_capacity: CapacityReport | None = None


class _Writing(Shape, kw_only=True):
    table_name: TableName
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
    table = await service.catalog.table(request.table_name)
    record = await table.get(table.keys.encode(request.key))
    reply = b"{}" if record is None else b'{"Item":%b}' % replies.projected_json(record, projection)
    if request.return_consumed_capacity in REPORTED:
        consumption = Consumption(table, request.return_consumed_capacity)
        return consumption.read(item_size(record), request.consistent_read).added_to(reply)
    return reply


async def put_item(service: Service, request: PutItem) -> bytes:
    image = image_of(request.item)
    guard = _replacement_guard(request)
    table = await service.catalog.table(request.table_name)
    put = table.put_of(request.item, image, guard)
    request.item.clear()  # As in a batch: free it while its memory is in the CPU's cache.
    return _reply(request, table, await table.write(put))


async def delete_item(service: Service, request: DeleteItem) -> bytes:
    normalise_item(request.key)
    guard = _replacement_guard(request)
    table = await service.catalog.table(request.table_name)
    return _reply(request, table, await table.write(table.delete_of(request.key, guard)))


async def update_item(service: Service, request: UpdateItem) -> bytes:
    key = request.key
    normalise_item(key)
    texts = (
        ("UpdateExpression", request.update_expression),
        ("ConditionExpression", request.condition_expression),
    )
    expressions = _prepare(request, texts, request.attribute_updates)
    values = request.expression_attribute_values
    update = expressions.update or _NO_UPDATE
    table = await service.catalog.table(request.table_name)
    stored_key = table.keys.encode(key)
    for name in key:
        if name in update.attributes:
            raise invalid_parameter(f"Cannot update attribute {name}. This attribute is part of the key")

    def apply(old: Item | None) -> Item | None:
        _check_condition(request, expressions, old)
        new = update(old or key, values or {})
        return new if old or update.creates else None

    edit = Edit(
        key, stored_key, None, apply, expressions.attributes, update.attributes, table.check_index_keys
    )
    old, _ = outcome = await table.write(edit)
    parts: Item = {}
    if request.return_values == "UPDATED_NEW":
        before = key if old is None else pick_attributes(item_json(old), expressions.attributes)
        parts = update.written_parts(before, values or {})
    elif request.return_values == "UPDATED_OLD" and old is not None:
        parts = update.replaced_parts(pick_attributes(item_json(old), update.attributes))
    return _reply(request, table, outcome, parts)


_NO_UPDATE = Update([])


def _prepare(request: _Writing, texts: Texts, updates: legacy.AttributeUpdates | None = None) -> Expressions:
    """Leaves in the request the values that the expressions need."""
    names, values = request.expression_attribute_names, request.expression_attribute_values
    expected, operator = request.expected, request.conditional_operator
    if updates is None and expected is None and operator is None:
        return prepare(texts, names, values)
    expressions, request.expression_attribute_values = legacy.lower(
        texts, names, values, updates=updates, test=("Expected", expected), operator=operator
    )
    return expressions


def _replacement_guard(request: _Writing) -> Guard | None:
    """Check what PutItem and DeleteItem share."""
    if request.return_values not in (None, "NONE", "ALL_OLD"):
        raise Invalid("ReturnValues can only be ALL_OLD or NONE")
    text, names = request.condition_expression, request.expression_attribute_names
    values = request.expression_attribute_values
    if text is None and names is None and values is None and request.expected is None:
        return None
    expressions = _prepare(request, (("ConditionExpression", text),))
    return lambda old: _check_condition(
        request, expressions, None if old is None else open_item(item_json(old), expressions.attributes)
    )


def _check_condition(request: _Writing, expressions: Expressions, old: Item | None) -> None:
    test = expressions.test
    if test is not None and not test(old or {}, request.expression_attribute_values or {}):
        wanted = request.return_values_on_condition_check_failure == "ALL_OLD"
        raise ConditionFailed(encode_item(old) if old and wanted else None)


def _reply(request: _Writing, table: Table, outcome: Outcome, updated_parts: Item | None = None) -> bytes:
    old, new = outcome
    reply, wanted = b"{}", request.return_values
    if updated_parts:
        reply = b'{"Attributes":%b}' % encode_item(updated_parts)
    elif record := old if wanted == "ALL_OLD" else new if wanted == "ALL_NEW" else None:
        reply = b'{"Attributes":%b}' % item_json(record)
    if request.return_consumed_capacity in REPORTED:
        return Consumption(table, request.return_consumed_capacity).write(outcome).added_to(reply)
    return reply

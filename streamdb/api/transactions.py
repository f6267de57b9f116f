"""TransactWriteItems and TransactGetItems."""

from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, json

from streamdb.api import replies, transacting
from streamdb.api.consumption import Consumptions, with_all_collection_metrics
from streamdb.api.requests import Attributes, CapacityReport, CollectionReport, Shape, TableReference
from streamdb.api.service import Service
from streamdb.api.transacting import ClientToken, Reasons, Token
from streamdb.api.writing import NO_TERMS, Terms
from streamdb.engine.table import Table
from streamdb.engine.writes import Check, Write, image_of
from streamdb.expressions import prepare
from streamdb.expressions.prepare import Texts
from streamdb.model import limits
from streamdb.model.errors import Invalid
from streamdb.model.values import normalise_item
from streamdb.storage.records import ItemRecord, item_json

_Plan = tuple[int, Callable[[Table], Write]]
"""The size of what an action carries, and how it becomes a write once its table is known."""


class _Action(Shape, kw_only=True):
    table_name: TableReference
    condition_expression: str | None = None
    expression_attribute_names: dict[str, str] | None = None
    expression_attribute_values: Attributes | None = None
    return_values_on_condition_check_failure: Literal["ALL_OLD", "NONE"] | None = None

    def terms(self, *other_texts: tuple[str, str]) -> Terms:
        text, names, values = (
            self.condition_expression,
            self.expression_attribute_names,
            self.expression_attribute_values,
        )
        if text is None and names is None and values is None and not other_texts:
            return NO_TERMS
        texts: Texts = (*other_texts, ("ConditionExpression", text))
        shows_item = self.return_values_on_condition_check_failure == "ALL_OLD"
        return Terms(prepare(texts, names, values), values or {}, shows_item)

    def plan(self) -> _Plan:
        raise NotImplementedError


class Put(_Action, kw_only=True):
    item: Attributes

    def plan(self) -> _Plan:
        image, guard = image_of(self.item), self.terms().guard()
        return image[1], lambda table: table.put_of(self.item, image, guard)


class Delete(_Action, kw_only=True):
    key: Attributes

    def plan(self) -> _Plan:
        size_bytes, guard = normalise_item(self.key), self.terms().guard()
        return size_bytes, lambda table: table.delete_of(self.key, guard)


class ConditionCheck(_Action, kw_only=True):
    key: Attributes
    condition_expression: str

    def plan(self) -> _Plan:
        size_bytes, guard = normalise_item(self.key), self.terms().guard()
        return size_bytes, lambda table: Check(self.key, table.keys.encode(self.key), guard)


class Update(_Action, kw_only=True):
    key: Attributes
    update_expression: str

    def plan(self) -> _Plan:
        size_bytes, terms = normalise_item(self.key), self.terms(("UpdateExpression", self.update_expression))
        return size_bytes + normalise_item(terms.values), lambda table: terms.edit(table, self.key)


class TransactWriteItem(Shape):
    condition_check: ConditionCheck | None = None
    put: Put | None = None
    delete: Delete | None = None
    update: Update | None = None

    def action(self) -> _Action:
        given = [
            each for each in (self.condition_check, self.put, self.delete, self.update) if each is not None
        ]
        if len(given) != 1:
            raise Invalid(
                "TransactItems can only contain one of Check, Put, Update or Delete"
                if given
                else "Invalid Request: TransactWriteRequest should contain Delete or Put or Update request"
            )
        return given[0]


class TransactWriteItems(Shape, kw_only=True):
    transact_items: Annotated[
        list[TransactWriteItem], Meta(min_length=1, max_length=limits.TRANSACTION_ITEMS)
    ]
    client_request_token: ClientToken | None = None
    return_consumed_capacity: CapacityReport | None = None
    return_item_collection_metrics: CollectionReport | None = None


class Get(Shape, kw_only=True):
    table_name: TableReference
    key: Attributes
    projection_expression: str | None = None
    expression_attribute_names: dict[str, str] | None = None

    def shown(self) -> Callable[[ItemRecord], bytes | None]:
        normalise_item(self.key)
        text, names = self.projection_expression, self.expression_attribute_names
        if text is None and names is None:
            return item_json
        projection = prepare((("ProjectionExpression", text),), names).projection
        return lambda record: None if (json := replies.projected_json(record, projection)) == b"{}" else json


class TransactGetItem(Shape):
    get: Get


class TransactGetItems(Shape, kw_only=True):
    transact_items: Annotated[list[TransactGetItem], Meta(min_length=1, max_length=limits.TRANSACTION_ITEMS)]
    return_consumed_capacity: CapacityReport | None = None


async def transact_write_items(service: Service, request: TransactWriteItems) -> bytes:
    actions = [item.action() for item in request.transact_items]
    plans = [action.plan() for action in actions]
    transacting.check_size(sum([size_bytes for size_bytes, _ in plans]))
    text = request.client_request_token
    token = None if text is None else Token(b"w", text, request.transact_items)

    names = [action.table_name for action in actions]
    tables, members, reasons = await service.tables(names), [], Reasons()
    for place, (name, table, (_, write_to)) in enumerate(zip(names, tables, plans, strict=True)):
        try:
            members.append((name, table, write_to(table)))
        except Invalid as refusal:
            reasons.note(place, refusal)
    reasons.cancel_if_any(len(actions))

    consumed = Consumptions(request.return_consumed_capacity, is_transaction=True)
    await transacting.write(service, members, token, consumed)
    reply = consumed.added_to(b"{}")
    if request.return_item_collection_metrics == "SIZE":
        written = [(name, table, each.key) for name, table, each in members if not isinstance(each, Check)]
        return with_all_collection_metrics(reply, written)
    return reply


async def transact_get_items(service: Service, request: TransactGetItems) -> bytes:
    gets = [item.get for item in request.transact_items]
    showings = [get.shown() for get in gets]
    tables, members, reasons = await service.tables([get.table_name for get in gets]), [], Reasons()
    for place, (get, table, shown) in enumerate(zip(gets, tables, showings, strict=True)):
        try:
            members.append((get.table_name, table, table.keys.encode(get.key), shown))
        except Invalid as refusal:
            reasons.note(place, refusal)
    reasons.cancel_if_any(len(gets))
    consumed = Consumptions(request.return_consumed_capacity, is_transaction=True)
    responses = await transacting.read(members, consumed)
    return consumed.added_to(json.encode({"Responses": responses}))

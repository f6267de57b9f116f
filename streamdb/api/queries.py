"""Query and Scan."""

import sys
from typing import Annotated, Literal

from msgspec import Meta

from streamdb import capacity
from streamdb.api import replies
from streamdb.api.items import Projecting
from streamdb.api.requests import Attributes, CapacityReport, TableName, violated, violation
from streamdb.api.service import Service
from streamdb.engine.pages import read_page
from streamdb.engine.table import Table
from streamdb.expressions import Expressions, prepare
from streamdb.model import limits
from streamdb.model.errors import Invalid
from streamdb.model.tables import HASH_SPACE
from streamdb.model.values import decode_item, encode_item, normalise_item, open_item
from streamdb.storage import keys
from streamdb.storage.records import ITEM_JSON_START, ItemRecord, item_json, item_size


class _Paging(Projecting, kw_only=True):
    table_name: TableName
    index_name: TableName | None = None
    select: Literal["SPECIFIC_ATTRIBUTES", "COUNT", "ALL_ATTRIBUTES", "ALL_PROJECTED_ATTRIBUTES"] | None = (
        None
    )
    exclusive_start_key: Attributes | None = None
    filter_expression: str | None = None
    expression_attribute_values: Attributes | None = None
    return_consumed_capacity: CapacityReport | None = None


class Query(_Paging, kw_only=True):
    limit: int | None = None
    key_condition_expression: str | None = None
    scan_index_forward: bool | None = None


class Scan(_Paging, kw_only=True):
    limit: Annotated[int, Meta(ge=1)] | None = None
    segment: Annotated[int, Meta(ge=0, le=limits.SCAN_SEGMENTS - 1)] | None = None
    total_segments: Annotated[int, Meta(ge=1, le=limits.SCAN_SEGMENTS)] | None = None


async def query(service: Service, request: Query) -> bytes:
    if request.limit is not None and request.limit < 1:
        raise violated(violation(None, "Limit", "Member must have value greater than or equal to 1"))
    expressions = _prepare(request, ("KeyConditionExpression", request.key_condition_expression))
    if expressions.key_condition is None:
        raise Invalid(
            "Either the KeyConditions or KeyConditionExpression parameter must be specified in the request."
        )
    table = await _table(service, request)
    schema = table.spec.schema
    partition_value, operator, operands = expressions.key_condition.bind(
        schema, request.expression_attribute_values or {}
    )
    if expressions.test is not None:
        for attribute in schema.attributes:
            if attribute.name in expressions.tested_attributes:
                raise Invalid(
                    "Filter Expression can only contain non-primary key attributes: "
                    f"Primary key attribute: {attribute.name}"
                )
    start, end = table.item_keys.query_range(partition_value, operator, operands)
    reverse = request.scan_index_forward is False
    if request.exclusive_start_key is not None:
        start_key = _start_key(table, request.exclusive_start_key)
        if not start <= start_key < end:
            same_partition = request.exclusive_start_key[schema.partition.name][schema.partition.type]
            raise Invalid(
                "The provided starting key does not match the range key predicate"
                if same_partition == partition_value
                else "The provided starting key is outside query boundaries based on provided conditions"
            )
        start, end = (start, start_key) if reverse else (keys.just_after(start_key), end)
    return await _Page(request, expressions).read(table, (start, end), reverse)


async def scan(service: Service, request: Scan) -> bytes:
    segment, total = _segment(request)
    expressions = _prepare(request)
    table = await _table(service, request)
    start, end = table.item_keys.hash_range(
        HASH_SPACE * segment // total, HASH_SPACE * (segment + 1) // total
    )
    if request.exclusive_start_key is not None:
        start_key = _start_key(table, request.exclusive_start_key)
        if not start <= start_key < end:
            raise Invalid(
                "The provided starting key is invalid: Invalid ExclusiveStartKey. Please use "
                f"ExclusiveStartKey with correct Segment. TotalSegments: {total} Segment: {segment}"
            )
        start = keys.just_after(start_key)
    return await _Page(request, expressions).read(table, (start, end), reverse=False)


def _segment(request: Scan) -> tuple[int, int]:
    segment, total = request.segment, request.total_segments
    if segment is None and total is None:
        return 0, 1
    if total is None:
        raise Invalid(
            "The TotalSegments parameter is required but was not present in the request "
            "when Segment parameter is present"
        )
    if segment is None:
        raise Invalid(
            "The Segment parameter is required but was not present in the request "
            "when parameter TotalSegments is present"
        )
    if segment >= total:
        raise Invalid(
            "The Segment parameter is zero-based and must be less than parameter TotalSegments: "
            f"Segment: {segment} is not less than TotalSegments: {total}"
        )
    return segment, total


def _prepare(request: _Paging, *other_texts: tuple[str, str | None]) -> Expressions:
    if request.select is not None:
        _check_select(request)
    texts = (
        ("FilterExpression", request.filter_expression),
        *other_texts,
        ("ProjectionExpression", request.projection_expression),
    )
    return prepare(texts, request.expression_attribute_names, request.expression_attribute_values)


def _check_select(request: _Paging) -> None:
    if request.select == "SPECIFIC_ATTRIBUTES":
        if request.projection_expression is None:
            raise Invalid(
                "Must specify the AttributesToGet or ProjectionExpression "
                "when choosing to get SPECIFIC_ATTRIBUTES"
            )
    elif request.projection_expression is not None:
        choice = "only the Count" if request.select == "COUNT" else request.select
        raise Invalid(f"Cannot specify the ProjectionExpression when choosing to get {choice}")
    elif request.select == "ALL_PROJECTED_ATTRIBUTES" and request.index_name is None:
        raise Invalid("ALL_PROJECTED_ATTRIBUTES can be used only when Querying using an IndexName")


async def _table(service: Service, request: _Paging) -> Table:
    table = await service.catalog.table(request.table_name)
    if request.index_name is not None:
        raise Invalid(f"The table does not have the specified index: {request.index_name}")
    return table


def _start_key(table: Table, key: Attributes) -> bytes:
    try:
        normalise_item(key)
        return table.item_keys.encode(key)
    except Invalid as error:
        raise Invalid(f"The provided starting key is invalid: {error}") from None


class _Page:
    """Gathers the items that pass the filter, and writes the reply."""

    __slots__ = ("_expressions", "_items", "_request", "_scanned_bytes", "_scanned_count")

    def __init__(self, request: Query | Scan, expressions: Expressions) -> None:
        self._request = request
        self._expressions = expressions
        self._items: list[bytes] = []
        self._scanned_count = 0
        self._scanned_bytes = 0

    async def read(self, table: Table, key_range: keys.Range, reverse: bool) -> bytes:
        request = self._request
        last = await read_page(table, key_range, request.limit or sys.maxsize, reverse, self._take)
        counts = b'"Count":%d,"ScannedCount":%d' % (len(self._items), self._scanned_count)
        if last is not None:
            last_key = table.spec.schema.key_of(decode_item(item_json(last)))
            counts += b',"LastEvaluatedKey":' + encode_item(last_key)
        if request.select == "COUNT":
            reply = b"{%b}" % counts
        else:
            reply = b"".join((b'{"Items":[', b",".join(self._items), b"],", counts, b"}"))
        if request.return_consumed_capacity in replies.REPORTED:
            units = capacity.read_units(self._scanned_bytes, request.consistent_read)
            return replies.with_capacity(reply, request.return_consumed_capacity, request.table_name, units)
        return reply

    def _take(self, rows: list[ItemRecord]) -> None:
        self._scanned_count += len(rows)
        if self._request.return_consumed_capacity in replies.REPORTED:
            self._scanned_bytes += sum(map(item_size, rows))
        stored = [row[ITEM_JSON_START:] for row in rows]
        test, projection = self._expressions.test, self._expressions.projection
        if test is None and projection is None:
            self._items += stored
            return
        values = self._request.expression_attribute_values or {}
        for json in stored:
            item = open_item(json, self._expressions.attributes)
            if test is None or test(item, values):
                self._items.append(json if projection is None else encode_item(projection(item)))

"""Query and Scan."""

from typing import Annotated, Literal

from msgspec import Meta

from streamdb.api import indexes, legacy
from streamdb.api.consumption import REPORTED, Consumption
from streamdb.api.items import Projecting
from streamdb.api.requests import Attributes, CapacityReport, TableName, TableReference, violated, violation
from streamdb.api.service import Service
from streamdb.engine.indexes import GlobalIndex, Index
from streamdb.engine.pages import Page, Selection
from streamdb.engine.table import Table
from streamdb.expressions import Expressions, Projection, prepare
from streamdb.model import limits
from streamdb.model.errors import Invalid, invalid_parameter
from streamdb.model.tables import HASH_SPACE
from streamdb.model.values import encode_item, normalise_item
from streamdb.storage import keys


class _Paging(Projecting, kw_only=True):
    table_name: TableReference
    index_name: TableName | None = None
    select: Literal["SPECIFIC_ATTRIBUTES", "COUNT", "ALL_ATTRIBUTES", "ALL_PROJECTED_ATTRIBUTES"] | None = (
        None
    )
    exclusive_start_key: Attributes | None = None
    filter_expression: str | None = None
    expression_attribute_values: Attributes | None = None
    return_consumed_capacity: CapacityReport | None = None
    conditional_operator: legacy.ConditionalOperator | None = None


class Query(_Paging, kw_only=True):
    limit: int | None = None
    key_condition_expression: str | None = None
    scan_index_forward: bool | None = None
    key_conditions: legacy.Conditions | None = None
    query_filter: legacy.Conditions | None = None


class Scan(_Paging, kw_only=True):
    limit: Annotated[int, Meta(ge=1)] | None = None
    segment: Annotated[int, Meta(ge=0, le=limits.SCAN_SEGMENTS - 1)] | None = None
    total_segments: Annotated[int, Meta(ge=1, le=limits.SCAN_SEGMENTS)] | None = None
    scan_filter: legacy.Conditions | None = None


async def query(service: Service, request: Query) -> bytes:
    if request.limit is not None and request.limit < 1:
        raise violated(violation(None, "Limit", "Member must have value greater than or equal to 1"))
    expressions = _prepare(
        request,
        ("QueryFilter", request.query_filter),
        request.key_conditions,
        ("KeyConditionExpression", request.key_condition_expression),
    )
    if expressions.key_condition is None:
        raise Invalid(
            "Either the KeyConditions or KeyConditionExpression parameter must be specified in the request."
        )
    page = await _new_page(service, request, expressions)
    schema = page.source.spec.schema
    equal, operator, operands = expressions.key_condition.bind(
        schema, request.expression_attribute_values or {}
    )
    if expressions.test is not None:
        for attribute in schema.attributes:
            if attribute.name in expressions.tested_attributes:
                parameter = "QueryFilter" if request.query_filter else "Filter Expression"
                raise Invalid(
                    f"{parameter} can only contain non-primary key attributes: "
                    f"Primary key attribute: {attribute.name}"
                )
    start, end = page.source.keys.query_range(equal, operator, operands)
    reverse = request.scan_index_forward is False
    if request.exclusive_start_key is not None:
        start_key = _start_key(page.source, request.exclusive_start_key)
        if not start <= start_key < end:
            raise Invalid(
                "The provided starting key does not match the range key predicate"
                if keys.in_one_collection(start, start_key)
                else "The provided starting key is outside query boundaries based on provided conditions"
            )
        start, end = (start, start_key) if reverse else (keys.just_after(start_key), end)
    await page.read((start, end), reverse)
    return _reply(request, page)


async def scan(service: Service, request: Scan) -> bytes:
    segment, total = _segment(request)
    expressions = _prepare(request, ("ScanFilter", request.scan_filter), None)
    page = await _new_page(service, request, expressions)
    start, end = page.source.keys.hash_range(
        HASH_SPACE * segment // total, HASH_SPACE * (segment + 1) // total
    )
    if request.exclusive_start_key is not None:
        start_key = _start_key(page.source, request.exclusive_start_key)
        if not start <= start_key < end:
            raise Invalid(
                "The provided starting key is invalid: Invalid ExclusiveStartKey. Please use "
                f"ExclusiveStartKey with correct Segment. TotalSegments: {total} Segment: {segment}"
            )
        start = keys.just_after(start_key)
    await page.read((start, end), reverse=False)
    return _reply(request, page)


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


def _prepare(
    request: _Paging,
    legacy_filter: tuple[str, legacy.Conditions | None],
    key_conditions: legacy.Conditions | None,
    *other_texts: tuple[str, str | None],
) -> Expressions:
    """Leaves in the request the values that the expressions need."""
    if request.select is not None:
        _check_select(request)
    texts = (
        ("FilterExpression", request.filter_expression),
        *other_texts,
        ("ProjectionExpression", request.projection_expression),
    )
    names, values = request.expression_attribute_names, request.expression_attribute_values
    wanted, operator = request.attributes_to_get, request.conditional_operator
    if legacy_filter[1] is None and key_conditions is None and wanted is None and operator is None:
        return prepare(texts, names, values)
    expressions, request.expression_attribute_values = legacy.lower(
        texts,
        names,
        values,
        attributes_to_get=wanted,
        test=legacy_filter,
        operator=operator,
        key_conditions=key_conditions,
    )
    return expressions


def _check_select(request: _Paging) -> None:
    if request.select == "SPECIFIC_ATTRIBUTES":
        if not request.projects:
            raise Invalid(
                "Must specify the AttributesToGet or ProjectionExpression "
                "when choosing to get SPECIFIC_ATTRIBUTES"
            )
    elif request.projects:
        parameter = "AttributesToGet" if request.attributes_to_get else "ProjectionExpression"
        choice = "only the Count" if request.select == "COUNT" else request.select
        raise Invalid(f"Cannot specify the {parameter} when choosing to get {choice}")
    elif request.select == "ALL_PROJECTED_ATTRIBUTES" and request.index_name is None:
        raise Invalid("ALL_PROJECTED_ATTRIBUTES can be used only when Querying using an IndexName")


async def _new_page(service: Service, request: Query | Scan, expressions: Expressions) -> Page:
    table, values = await service.table(request.table_name), request.expression_attribute_values or {}
    index, projection, attributes, fetches = None, expressions.projection, expressions.attributes, False
    if request.index_name is not None:
        _check_global_index(table.index(request.index_name), request, expressions)
        index = await indexes.readable(service, table, request.index_name)
        if index.projected is not None and not isinstance(index, GlobalIndex):
            wants_all = request.select == "ALL_ATTRIBUTES"
            fetches = wants_all or not attributes <= index.projected
            if fetches and projection is None and not wants_all:  # Only the filter needs the items.
                projection, attributes = (
                    Projection.of_attributes(index.projected),
                    attributes | index.projected,
                )
    return Page(
        table, index, Selection(expressions.test, values, projection, attributes, fetches), request.limit
    )


def _check_global_index(index: Index, request: _Paging, expressions: Expressions) -> None:
    if not isinstance(index, GlobalIndex):
        return
    if request.consistent_read:
        raise Invalid("Consistent reads are not supported on global secondary indexes")
    if index.projected is not None and request.select == "ALL_ATTRIBUTES":
        raise invalid_parameter(
            f"Select type ALL_ATTRIBUTES is not supported for global secondary index {index.spec.name} "
            "because its projection type is not ALL"
        )
    indexes.check_projected(index, expressions.projection.attributes if expressions.projection else ())
    if isinstance(request, Query):
        indexes.check_filterable(index, expressions.tested_attributes)


def _start_key(source: Table | Index, key: Attributes) -> bytes:
    try:
        normalise_item(key)
        return source.keys.encode(key)
    except Invalid as error:
        raise Invalid(f"The provided starting key is invalid: {error}") from None


def _reply(request: _Paging, page: Page) -> bytes:
    counts = b'"Count":%d,"ScannedCount":%d' % (len(page.items), len(page.rows))
    if page.is_full:
        counts += b',"LastEvaluatedKey":' + encode_item(page.last_key)
    if request.select == "COUNT":
        reply = b"{%b}" % counts
    else:
        reply = b"".join((b'{"Items":[', b",".join(page.items), b"],", counts, b"}"))
    if request.return_consumed_capacity in REPORTED:
        consumption = Consumption(request.table_name, request.return_consumed_capacity)
        return consumption.read_page(page, request.consistent_read).added_to(reply)
    return reply

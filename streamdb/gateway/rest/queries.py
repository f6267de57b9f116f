"""Query and scan, in pages with a cursor."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field

from streamdb.api import queries
from streamdb.api.requests import convert, decode_json
from streamdb.gateway.rest.routing import Model, json_response, new_router, service_of
from streamdb.model import plain
from streamdb.model.errors import Invalid, Refusal
from streamdb.model.schema import IndexSchema, KeySchema
from streamdb.model.values import encode_item

router = new_router("queries", "/v1/tables")


class _Paging(Model):
    index: str | None = None
    """An index to read instead of the table."""
    filter: str | None = Field(None, examples=["#total > :least"])
    """A DynamoDB filter expression."""
    projection: str | None = None
    """A DynamoDB projection expression."""
    names: dict[str, str] | None = Field(None, examples=[{"#total": "total"}])
    values: dict[str, Any] | None = Field(None, examples=[{":least": 10}])
    limit: int | None = Field(None, ge=1)
    """The most items to read, before filtering. A page also ends at 1 MB."""
    cursor: str | None = None

    def members(self, table: str) -> dict[str, Any]:
        return {
            "TableName": table,
            "IndexName": self.index,
            "FilterExpression": self.filter,
            "ProjectionExpression": self.projection,
            "ExpressionAttributeNames": self.names or None,
            "ExpressionAttributeValues": plain.from_plain(self.values) if self.values else None,
            "Limit": self.limit,
            "ExclusiveStartKey": None if self.cursor is None else _key_in(self.cursor),
        }


class ScanRequest(_Paging):
    segment: int | None = None
    total_segments: int | None = None


class SortKeyCondition(Model):
    """Exactly one of these."""

    eq: Any = None
    lt: Any = None
    le: Any = None
    gt: Any = None
    ge: Any = None
    begins_with: Any = None
    between: list[Any] | None = Field(None, min_length=2, max_length=2)


_SORT_KEY_EXPRESSIONS = {
    "eq": "#_sort = :_0",
    "lt": "#_sort < :_0",
    "le": "#_sort <= :_0",
    "gt": "#_sort > :_0",
    "ge": "#_sort >= :_0",
    "begins_with": "begins_with(#_sort, :_0)",
    "between": "#_sort BETWEEN :_0 AND :_1",
}


class QueryRequest(_Paging):
    partition_key: Any = Field(examples=["alice"])
    sort_key: SortKeyCondition | None = Field(None, examples=[{"begins_with": "2025-"}])
    descending: bool = False

    def key_condition(self, schema: KeySchema | IndexSchema) -> tuple[str, dict[str, str], dict[str, Any]]:
        """As an expression, with its names and values."""
        several = len(schema.partition_attributes) > 1
        equal = self.partition_key if several else [self.partition_key]
        if not isinstance(equal, list) or len(equal) != len(schema.partition_attributes):
            raise Invalid(f"partition_key: give a list of {len(schema.partition_attributes)} values")
        names = {f"#_key{at}": attribute.name for at, attribute in enumerate(schema.partition_attributes)}
        values = {f":_key{at}": value for at, value in enumerate(equal)}
        text = " AND ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True))
        if self.sort_key is None:
            return text, names, values
        given = [(operator, operand) for operator, operand in self.sort_key if operand is not None]
        if not schema.sort_attributes:
            raise Invalid("sort_key: there is no sort key")
        if len(given) != 1:
            raise Invalid(f"sort_key: give exactly one of {', '.join(_SORT_KEY_EXPRESSIONS)}")
        ((operator, operand),) = given
        names["#_sort"] = schema.sort_attributes[0].name
        values |= {f":_{at}": each for at, each in enumerate(operand if operator == "between" else [operand])}
        return f"{text} AND {_SORT_KEY_EXPRESSIONS[operator]}", names, values


class Page(Model):
    items: list[dict[str, Any]]
    cursor: str | None
    """Pass it back for the next page. Null on the last."""


@router.get("/{table}/items", response_model=Page)
async def list_items(
    request: Request, table: str, limit: Annotated[int | None, Query(ge=1)] = None, cursor: str | None = None
) -> Response:
    """Read a whole table, a page at a time."""
    return await scan(request, table, ScanRequest(limit=limit, cursor=cursor))


@router.post("/{table}/scan", response_model=Page)
async def scan(request: Request, table: str, body: ScanRequest | None = None) -> Response:
    """Read a table or one segment of it, with a filter and a projection."""
    body = body or ScanRequest()
    members = body.members(table) | {"Segment": body.segment, "TotalSegments": body.total_segments}
    return _page(await queries.scan(service_of(request), convert(members, queries.Scan)))


@router.post("/{table}/query", response_model=Page)
async def query(request: Request, table: str, body: QueryRequest) -> Response:
    """Read the items with one partition key, in the order of their sort keys."""
    service = service_of(request)
    found = await service.catalog.table(table)
    text, names, values = body.key_condition(
        (found if body.index is None else found.index(body.index)).spec.schema
    )
    if any(placeholder[1:2] == "_" for placeholder in (*(body.names or ()), *(body.values or ()))):
        raise Invalid("Placeholders that begin with #_ or :_ are reserved")
    body.names, body.values = names | (body.names or {}), values | (body.values or {})
    members = body.members(table) | {"KeyConditionExpression": text, "ScanIndexForward": not body.descending}
    return _page(await queries.query(service, convert(members, queries.Query)))


def _page(reply: bytes) -> Response:
    page = decode_json(reply)
    last_key = page.get("LastEvaluatedKey")
    cursor = last_key and urlsafe_b64encode(encode_item(last_key)).decode().rstrip("=")
    return json_response({"items": list(map(plain.to_plain, page["Items"])), "cursor": cursor})


def _key_in(cursor: str) -> Any:
    try:
        key = decode_json(urlsafe_b64decode(cursor + "=="))
    except (ValueError, Refusal):
        key = None
    if not isinstance(key, dict):
        raise Invalid("cursor: this is not a cursor that an earlier page gave")
    return key

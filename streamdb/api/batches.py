"""BatchGetItem and BatchWriteItem."""

from collections.abc import Sized
from typing import Annotated, Any

from msgspec import Meta, Raw, json, to_builtins

from streamdb.api import replies
from streamdb.api.consumption import REPORTED, Consumption, all_added_to
from streamdb.api.items import Projecting
from streamdb.api.requests import (
    Attributes,
    CapacityReport,
    CollectionReport,
    Shape,
    TableName,
    violated,
    violation,
)
from streamdb.api.service import Service
from streamdb.engine.table import Table, stage_all
from streamdb.engine.writes import Write, image_of
from streamdb.model import limits
from streamdb.model.errors import Invalid, TableNotFound
from streamdb.model.values import normalise_item
from streamdb.storage.records import item_size


class KeysAndAttributes(Projecting, kw_only=True):
    keys: Annotated[list[Attributes], Meta(min_length=1)]


class BatchGetItem(Shape, kw_only=True):
    request_items: dict[TableName, KeysAndAttributes]
    return_consumed_capacity: CapacityReport | None = None


class PutRequest(Shape):
    item: Attributes


class DeleteRequest(Shape):
    key: Attributes


class WriteRequest(Shape):
    put_request: PutRequest | None = None
    delete_request: DeleteRequest | None = None


class BatchWriteItem(Shape, kw_only=True):
    request_items: dict[TableName, list[WriteRequest]]
    return_consumed_capacity: CapacityReport | None = None
    return_item_collection_metrics: CollectionReport | None = None


async def batch_get_item(service: Service, request: BatchGetItem) -> bytes:
    wanted = request.request_items
    for name, part in wanted.items():
        if len(part.keys) > limits.BATCH_GET_KEYS:
            constraint = f"Member must have length less than or equal to {limits.BATCH_GET_KEYS}"
            raise violated(violation(None, f"RequestItems.{name}.member.Keys", constraint))
    _check_count("BatchGetItem", [part.keys for part in wanted.values()], limits.BATCH_GET_KEYS)
    projections = [part.projection() for part in wanted.values()]
    tables = await service.catalog.tables(wanted)
    stored_keys = [_stored_keys(table, wanted[table.spec.name].keys) for table in tables]

    responses: dict[str, list[Raw]] = {}
    unprocessed: dict[str, Any] = {}
    consumed = {table: Consumption(table, request.return_consumed_capacity) for table in tables}
    bytes_left, json_bytes_left = limits.BATCH_GET_BYTES, limits.BATCH_GET_JSON_BYTES
    for (name, part), table, projection, keys in zip(
        wanted.items(), tables, projections, stored_keys, strict=True
    ):
        found = responses[name] = []
        for index, stored_key in enumerate(keys):
            record = await table.get(stored_key)
            if table.spec.deleted:
                raise TableNotFound(name)
            size_bytes = item_size(record)
            bytes_left, json_bytes_left = bytes_left - size_bytes, json_bytes_left - len(record or b"")
            if bytes_left < 0 or json_bytes_left < 0:
                unprocessed[name] = replies.present(to_builtins(part)) | {"Keys": part.keys[index:]}
                break
            consumed[table].read(size_bytes, part.consistent_read)
            if record is not None:
                found.append(Raw(replies.projected_json(record, projection)))

    reply = json.encode({"Responses": responses, "UnprocessedKeys": unprocessed})
    return all_added_to(reply, consumed.values()) if request.return_consumed_capacity in REPORTED else reply


def _stored_keys(table: Table, keys: list[Attributes]) -> list[bytes]:
    for key in keys:
        normalise_item(key)
    stored_keys = list(map(table.keys.encode, keys))
    _check_distinct(stored_keys)
    return stored_keys


async def batch_write_item(service: Service, request: BatchWriteItem) -> bytes:
    wanted = request.request_items
    for name, requests in wanted.items():
        if not 1 <= len(requests) <= limits.BATCH_WRITE_REQUESTS:
            constraint = (
                "Map value must satisfy constraint: [Member must have length less than or equal to "
                f"{limits.BATCH_WRITE_REQUESTS}, Member must have length greater than or equal to 1]"
            )
            raise violated(violation(f"'{{{name}=[{len(requests)} requests]}}'", "requestItems", constraint))
    _check_count("BatchWriteItem", list(wanted.values()), limits.BATCH_WRITE_REQUESTS)
    tables = await service.catalog.tables(wanted)
    writes = [(table, _write_of(table, each)) for table in tables for each in wanted[table.spec.name]]
    _check_distinct([write.stored_key for _, write in writes])

    # Freed now, the decoded items' memory is still in the CPU's cache for the next request.
    for requests in wanted.values():
        requests.clear()
    outcomes, durable = stage_all(writes, service.clock.now_micros())
    await durable
    reply = b'{"UnprocessedItems":{}}'
    if request.return_consumed_capacity not in REPORTED:
        return reply
    consumed = {table: Consumption(table, request.return_consumed_capacity) for table in tables}
    for (table, _), outcome in zip(writes, outcomes, strict=True):
        consumed[table].write(outcome)
    return all_added_to(reply, consumed.values())


def _write_of(table: Table, request: WriteRequest) -> Write:
    put, delete = request.put_request, request.delete_request
    if put is not None and delete is None:
        return table.put_of(put.item, image_of(put.item))
    if delete is not None and put is None:
        normalise_item(delete.key)
        return table.delete_of(delete.key)
    raise Invalid("A WriteRequest must have exactly one of PutRequest and DeleteRequest")


def _check_count(operation: str, parts: list[Sized], limit: int) -> None:
    if not parts:
        raise Invalid(f"The requestItems parameter is required for {operation}")
    if sum(map(len, parts)) > limit:
        raise Invalid(f"Too many items requested for the {operation} call")


def _check_distinct(stored_keys: list[bytes]) -> None:
    if len(set(stored_keys)) != len(stored_keys):
        raise Invalid("Provided list of item keys contains duplicates")

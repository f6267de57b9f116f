"""BatchGetItem and BatchWriteItem."""

from collections.abc import Sized
from itertools import chain, islice
from typing import Annotated, Any

from msgspec import Meta, Raw, json, to_builtins

from streamdb.api import replies
from streamdb.api.consumption import REPORTED, Consumptions, with_all_collection_metrics
from streamdb.api.items import Projecting
from streamdb.api.requests import (
    Attributes,
    CapacityReport,
    CollectionReport,
    Shape,
    TableReference,
    violated,
    violation,
)
from streamdb.api.service import Service
from streamdb.engine.decisions import Decisions
from streamdb.engine.table import Table, get_all
from streamdb.engine.writes import Write, image_of
from streamdb.model import limits
from streamdb.model.errors import Invalid, Refusal
from streamdb.model.schema import KEY_MISMATCH, KeyMismatch
from streamdb.model.values import encode_item, normalise_item
from streamdb.storage.records import item_size

_ONE_ACTION = "A WriteRequest must have exactly one of PutRequest and DeleteRequest"


class KeysAndAttributes(Projecting, kw_only=True):
    keys: Annotated[list[Attributes], Meta(min_length=1)]


class BatchGetItem(Shape, kw_only=True):
    request_items: dict[TableReference, KeysAndAttributes]
    return_consumed_capacity: CapacityReport | None = None


class PutRequest(Shape):
    item: Attributes


class DeleteRequest(Shape):
    key: Attributes


class WriteRequest(Shape):
    put_request: PutRequest | None = None
    delete_request: DeleteRequest | None = None

    def check(self) -> None:
        if (self.put_request is None) == (self.delete_request is None):
            raise Invalid(_ONE_ACTION)
        if self.put_request is not None:
            image_of(self.put_request.item)
        if self.delete_request is not None:
            normalise_item(self.delete_request.key)


class BatchWriteItem(Shape, kw_only=True):
    request_items: dict[TableReference, list[WriteRequest]]
    return_consumed_capacity: CapacityReport | None = None
    return_item_collection_metrics: CollectionReport | None = None


async def batch_get_item(service: Service, request: BatchGetItem) -> bytes:
    wanted = request.request_items
    for name, part in wanted.items():
        if len(part.keys) > limits.BATCH_GET_KEYS:
            constraint = f"Member must have length less than or equal to {limits.BATCH_GET_KEYS}"
            raise violated(violation(None, f"RequestItems.{name}.member.Keys", constraint))
    _check_count("BatchGetItem", [part.keys for part in wanted.values()], limits.BATCH_GET_KEYS)
    if len({part.attributes_to_get is None for part in wanted.values() if part.projects}) > 1:
        raise Invalid(
            "Can not use both expression and non-expression parameters in the same request: "
            "Non-expression parameters: {AttributesToGet} Expression parameters: {ProjectionExpression}"
        )
    projections = [part.projection() for part in wanted.values()]
    for part in wanted.values():
        for key in part.keys:
            normalise_item(key)
    try:
        located = [
            (table, table.keys.encode(key))
            for table, part in zip(await service.tables(wanted), wanted.values(), strict=True)
            for key in part.keys
        ]
    except Refusal:
        for part in wanted.values():  # What is wrong whatever the table is reported first.
            check_distinct(list(map(encode_item, part.keys)))
        raise
    check_distinct([stored_key for _, stored_key in located])
    records = iter(await get_all(located))

    responses: dict[str, list[Raw]] = {}
    unprocessed: dict[str, Any] = {}
    consumed, is_metered = (
        Consumptions(request.return_consumed_capacity),
        request.return_consumed_capacity in REPORTED,
    )
    bytes_left, json_bytes_left = limits.BATCH_GET_BYTES, limits.BATCH_GET_JSON_BYTES
    for (name, part), projection in zip(wanted.items(), projections, strict=True):
        found = responses[name] = []
        for index, record in enumerate(list(islice(records, len(part.keys)))):
            size_bytes = item_size(record)
            bytes_left, json_bytes_left = bytes_left - size_bytes, json_bytes_left - len(record or b"")
            if bytes_left < 0 or json_bytes_left < 0:
                unprocessed[name] = replies.present(to_builtins(part)) | {"Keys": part.keys[index:]}
                break
            if is_metered:
                consumed[name].read(size_bytes, part.consistent_read)
            if record is not None:
                found.append(Raw(replies.projected_json(record, projection)))
    return consumed.added_to(json.encode({"Responses": responses, "UnprocessedKeys": unprocessed}))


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
    try:
        writes = [
            (table, _write_of(table, each))
            for table, requests in zip(await service.tables(wanted), wanted.values(), strict=True)
            for each in requests
        ]
    except Refusal:
        for each in chain(*wanted.values()):  # What is wrong whatever the table is reported first.
            each.check()
        raise
    check_distinct([write.stored_key for _, write in writes])
    names = [name for name, requests in wanted.items() for _ in requests]

    # Freed now, the decoded items' memory is still in the CPU's cache for the next request.
    for requests in wanted.values():
        requests.clear()
    outcomes = await Decisions(writes).all_or_nothing(service.clock.now_micros())
    consumed = Consumptions(request.return_consumed_capacity)
    consumed.write_all(names, (table for table, _ in writes), outcomes)
    reply = consumed.added_to(b'{"UnprocessedItems":{}}')
    if request.return_item_collection_metrics == "SIZE":
        written = [(name, table, write.key) for name, (table, write) in zip(names, writes, strict=True)]
        return with_all_collection_metrics(reply, written)
    return reply


def _write_of(table: Table, request: WriteRequest) -> Write:
    put, delete = request.put_request, request.delete_request
    if put is not None and delete is None:
        image = image_of(put.item)
        try:
            return table.put_of(put.item, image)
        except KeyMismatch:
            raise Invalid(KEY_MISMATCH) from None
    if delete is not None and put is None:
        normalise_item(delete.key)
        return table.delete_of(delete.key)
    raise Invalid(_ONE_ACTION)


def _check_count(operation: str, parts: list[Sized], limit: int) -> None:
    if not parts:
        raise Invalid(f"The requestItems parameter is required for {operation}")
    if sum(map(len, parts)) > limit:
        raise Invalid(f"Too many items requested for the {operation} call")


def check_distinct(
    stored_keys: list[bytes], message: str = "Provided list of item keys contains duplicates"
) -> None:
    if len(set(stored_keys)) != len(stored_keys):
        raise Invalid(message)

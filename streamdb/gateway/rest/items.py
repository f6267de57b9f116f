"""`/v1/tables/{table}/items/{pk}[/{sk}]`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Body, Request, Response

from streamdb.engine.table import Table
from streamdb.engine.writes import Edit, image_of
from streamdb.gateway.rest.preconditions import PARAMETERS, Preconditions, etag
from streamdb.gateway.rest.routing import json_response, new_router, service_of
from streamdb.model import plain
from streamdb.model.errors import Invalid, NotFound
from streamdb.model.values import Item, decode_item, normalise_item
from streamdb.storage.records import ItemRecord, item_json

router = new_router("items", "/v1/tables")

_PlainItem = Annotated[dict[str, Any], Body(examples=[{"total": 12.5, "tags": {"$ss": ["gift"]}}])]
_Handler = Callable[..., Awaitable[Response]]
_URL_SAFE_BASE64 = str.maketrans("-_", "+/")


def _item_route(method: str, status_code: int = 200) -> Callable[[_Handler], _Handler]:
    """Serve a handler for tables with a sort key and for those without."""

    def register(handler: _Handler) -> _Handler:
        for key_names in (["pk"], ["pk", "sk"]):
            in_path = [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in ("table", *key_names)
            ]
            router.add_api_route(
                "/{table}/items/" + "/".join(f"{{{name}}}" for name in key_names),
                handler,
                methods=[method],
                status_code=status_code,
                openapi_extra={"parameters": in_path + PARAMETERS},
            )
        return handler

    return register


@_item_route("GET")
async def get_item(request: Request) -> Response:
    """Read an item. Percent-encode its keys; a binary key is Base64."""
    table, key = await _locate(request)
    record = _existing(await table.get(table.keys.encode(key)))
    preconditions = Preconditions(request.headers)
    if preconditions.is_cached(record):
        return Response(status_code=304, headers={"ETag": etag(record)})
    preconditions.check(record)
    return _item_response(record)


@_item_route("PUT")
async def put_item(request: Request, attributes: _PlainItem) -> Response:
    """Create (201) or replace (200) an item. The body may leave the keys out."""
    table, key = await _locate(request)
    item = key | plain.from_plain(attributes)
    image = image_of(item)
    _check_same_key(item, key)
    old, new = await table.write(table.put_of(item, image, Preconditions(request.headers).check))
    return _item_response(_existing(new), 201 if old is None else 200)


@_item_route("PATCH")
async def patch_item(request: Request, patch: _PlainItem) -> Response:
    """Apply a JSON merge patch to an item: null removes an attribute, and an object merges into a map."""
    table, key = await _locate(request)

    def apply(item: Item | None) -> Item | None:
        if item is None:
            return None
        patched = plain.merge_patch(item, patch)
        normalise_item({name: patched[name] for name in key if name in patched})
        _check_same_key(patched, key)
        return patched

    guard = Preconditions(request.headers).check
    _, new = await table.write(
        Edit(key, table.keys.encode(key), guard, apply, {*key, *patch}, patch, table.check_updated_keys)
    )
    return _item_response(_existing(new))


@_item_route("DELETE", status_code=204)
async def delete_item(request: Request) -> Response:
    """Delete an item, if it exists."""
    table, key = await _locate(request)
    await table.write(table.delete_of(key, Preconditions(request.headers).check))
    return Response(status_code=204)


async def _locate(request: Request) -> tuple[Table, Item]:
    name, *segments = request.path_params.values()
    table = await service_of(request).catalog.table(name)
    attributes = table.spec.schema.attributes
    if len(segments) != len(attributes):
        path = "/".join(f"{{{attribute.name}}}" for attribute in attributes)
        raise Invalid(
            f"An item of this table is at /v1/tables/{name}/items/{path}. In a key, write / as %2F."
        )
    key: Item = {}
    for attribute, segment in zip(attributes, segments, strict=True):
        try:
            text = unquote(segment, errors="strict")
        except UnicodeError:
            raise Invalid(f"The key {attribute.name} in the path is not valid UTF-8") from None
        if attribute.type == "B":
            text = text.translate(_URL_SAFE_BASE64) + "=" * (-len(text) % 4)
        key[attribute.name] = {attribute.type: text}
    normalise_item(key)
    return table, key


def _check_same_key(item: Item, key: Item) -> None:
    for name, value in key.items():
        if item.get(name) != value:
            raise Invalid(f"The key {name} in the body differs, in value or type, from the one in the path")


def _existing(record: ItemRecord | None) -> ItemRecord:
    if record is None:
        raise NotFound("No item has this key")
    return record


def _item_response(record: ItemRecord, status: int = 200) -> Response:
    return json_response(plain.to_plain(decode_item(item_json(record))), status, {"ETag": etag(record)})

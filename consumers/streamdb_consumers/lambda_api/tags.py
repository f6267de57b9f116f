"""Tags on functions and event source mappings."""

from collections.abc import Callable
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Query, Request, Response
from msgspec.structs import replace

from streamdb.api.requests import RequestDecoder, Shape
from streamdb.gateway.rest.routing import json_response
from streamdb.model import limits
from streamdb.model.errors import InvalidParameter
from streamdb_consumers.lambda_api.common import Tags, function_name, lambda_router
from streamdb_consumers.lambda_api.mappings import mapping_arn
from streamdb_consumers.triggers.registry import Triggers

_PATH = "/2017-03-31/tags/{arn}"


class TagResource(Shape):
    tags: Tags


_decode = RequestDecoder(TagResource).decode


def tag_routes(triggers: Triggers) -> APIRouter:
    router, functions = lambda_router(), triggers.functions

    def mapping_uuid(arn: str) -> str | None:
        before, _, uuid = unquote(arn).partition(mapping_arn(triggers, ""))
        return uuid if uuid and not before else None

    async def change(arn: str, edit: Callable[[dict[str, str]], dict[str, str]]) -> Response:
        if uuid := mapping_uuid(arn):
            trigger = await triggers.find(uuid)
            await triggers.update(trigger, replace(trigger.spec, tags=edit(trigger.spec.tags)))
        else:
            async with functions.changing:
                spec = functions.find(function_name(functions, arn)).spec
                await functions.save(replace(spec, tags=edit(spec.tags)))
        return Response(status_code=204)

    @router.get(_PATH)
    async def list_tags(arn: str) -> Response:
        uuid = mapping_uuid(arn)
        owner = await triggers.find(uuid) if uuid else functions.find(function_name(functions, arn))
        return json_response({"Tags": owner.spec.tags})

    @router.post(_PATH)
    async def tag_resource(http: Request, arn: str) -> Response:
        added = _decode(await http.body()).tags

        def add(tags: dict[str, str]) -> dict[str, str]:
            if len(tags | added) > limits.TAGS:
                raise InvalidParameter(f"A resource can have at most {limits.TAGS} tags")
            return tags | added

        return await change(arn, add)

    @router.delete(_PATH)
    async def untag_resource(arn: str, names: Annotated[list[str], Query(alias="tagKeys")]) -> Response:
        return await change(arn, lambda tags: {name: tags[name] for name in tags if name not in names})

    return router

"""Creating, reading, changing and deleting functions, with the side calls that Terraform makes."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from msgspec.structs import replace

from streamdb.api.replies import present
from streamdb.api.requests import RequestDecoder
from streamdb.gateway.rest.routing import json_response
from streamdb.model.errors import Conflict, InvalidParameter, NotFound, PreconditionFailed
from streamdb_consumers.functions.registry import Functions, package_for
from streamdb_consumers.functions.specs import FunctionSpec, Launch
from streamdb_consumers.lambda_api import function_shapes as shapes
from streamdb_consumers.lambda_api.common import (
    Marker,
    MaxItems,
    Qualifier,
    function_name,
    lambda_router,
    page_of,
)

_ALL = "/2015-03-31/functions"
_ONE = _ALL + "/{name}"
_PAGE_FUNCTIONS = 50

_decode_create = RequestDecoder(shapes.CreateFunction).decode
_decode_code = RequestDecoder(shapes.UpdateFunctionCode).decode
_decode_configuration = RequestDecoder(shapes.UpdateFunctionConfiguration).decode
_decode_concurrency = RequestDecoder(shapes.Concurrency).decode


def function_routes(functions: Functions) -> APIRouter:
    router = lambda_router()

    def find(name: str, qualifier: str | None = None, revision: str | None = None) -> FunctionSpec:
        spec = functions.find(function_name(functions, name, qualifier)).spec
        if revision not in (None, spec.revision):
            raise PreconditionFailed("The Revision Id provided does not match the latest Revision Id")
        return spec

    def describe(spec: FunctionSpec, suffix: str = "") -> dict[str, Any]:
        return shapes.describe(spec, functions.arn(spec.name) + suffix)

    @router.post(_ALL)
    async def create_function(http: Request) -> Response:
        request = _decode_create(await http.body())
        name, code = function_name(functions, request.function_name), request.code.zip_file
        if request.role is None or request.runtime is None:
            raise InvalidParameter("Role and Runtime are required")
        launch = Launch(package_for(code), request.runtime, handler="")
        spec = request.applied_to(FunctionSpec(name, launch, request.role, tags=request.tags or {}))
        async with functions.changing:
            if name in functions.by_name:
                raise Conflict(f"Function already exist: {name}")
            spec = await functions.save(shapes.with_code_members(spec, request), code)
        return json_response(describe(spec), 201)

    @router.get(_ALL)
    @router.get(_ALL + "/")
    async def list_functions(
        marker: Marker = "",
        max_items: MaxItems = None,
        version: Annotated[Literal["ALL"] | None, Query(alias="FunctionVersion")] = None,
    ) -> Response:
        page, next_marker = page_of(
            functions.by_name, marker, min(max_items or _PAGE_FUNCTIONS, _PAGE_FUNCTIONS)
        )
        described = [describe(each.spec, ":$LATEST" if version else "") for each in page]
        return json_response(present({"Functions": described, "NextMarker": next_marker}))

    @router.get(_ONE)
    async def get_function(http: Request, name: str, qualifier: Qualifier = None) -> Response:
        spec = find(name, qualifier)
        location = f"{str(http.base_url).rstrip('/')}{_ALL}/{spec.name}/code"
        members = {
            "Configuration": describe(spec),
            "Code": {"RepositoryType": "S3", "Location": location},
            "Tags": spec.tags or None,
            "Concurrency": _concurrency_of(spec) or None,
        }
        return json_response(present(members))

    @router.get(_ONE + "/code")
    async def download_code(name: str) -> Response:
        return Response(functions.package_of(find(name)), media_type="application/zip")

    @router.get(_ONE + "/configuration")
    async def get_function_configuration(name: str, qualifier: Qualifier = None) -> Response:
        return json_response(describe(find(name, qualifier)))

    @router.put(_ONE + "/code")
    async def update_function_code(http: Request, name: str) -> Response:
        request = _decode_code(await http.body())
        async with functions.changing:
            spec = shapes.with_code_members(find(name, revision=request.revision_id), request)
            spec = replace(spec, launch=replace(spec.launch, package=package_for(request.zip_file)))
            if request.dry_run:
                async with functions.prepared(spec, request.zip_file):
                    return json_response(describe(spec))
            return json_response(describe(await functions.save(spec, request.zip_file)))

    @router.put(_ONE + "/configuration")
    async def update_function_configuration(http: Request, name: str) -> Response:
        request = _decode_configuration(await http.body())
        async with functions.changing:
            spec = await functions.save(request.applied_to(find(name, revision=request.revision_id)))
        return json_response(describe(spec))

    @router.delete(_ONE)
    async def delete_function(name: str, qualifier: Qualifier = None) -> Response:
        async with functions.changing:
            spec = find(name, qualifier)
            if qualifier is not None:
                raise InvalidParameter("$LATEST version cannot be deleted without deleting the function.")
            await functions.delete(spec.name)
        return Response(status_code=204)

    @router.get("/2019-09-30/functions/{name}/concurrency")
    async def get_function_concurrency(name: str) -> Response:
        return json_response(_concurrency_of(find(name)))

    @router.put("/2017-10-31/functions/{name}/concurrency")
    async def put_function_concurrency(http: Request, name: str) -> Response:
        count = _decode_concurrency(await http.body()).reserved_concurrent_executions
        async with functions.changing:
            return json_response(
                _concurrency_of(await functions.save(replace(find(name), max_concurrency=count)))
            )

    @router.delete("/2017-10-31/functions/{name}/concurrency")
    async def delete_function_concurrency(name: str) -> Response:
        async with functions.changing:
            await functions.save(replace(find(name), max_concurrency=None))
        return Response(status_code=204)

    # Features that a function cannot have here answer as on AWS for one that does not use them.

    @router.get(_ONE + "/versions")
    async def list_versions_by_function(
        name: str, marker: Marker = "", max_items: MaxItems = None
    ) -> Response:
        page, _ = page_of({"$LATEST": describe(find(name), ":$LATEST")}, marker, max_items or 1)
        return json_response({"Versions": page})

    @router.get(_ONE + "/aliases")
    async def list_aliases(name: str, _marker: Marker = "", _max_items: MaxItems = None) -> Response:
        find(name)
        return json_response({"Aliases": []})

    @router.get("/2020-06-30/functions/{name}/code-signing-config")
    async def get_function_code_signing_config(name: str) -> Response:
        return json_response({"FunctionName": find(name).name})

    @router.get(_ONE + "/policy")
    async def get_policy(name: str, qualifier: Qualifier = None) -> Response:
        raise NotFound(f"The function {find(name, qualifier).name} has no policy")

    return router


def _concurrency_of(spec: FunctionSpec) -> dict[str, int]:
    return present({"ReservedConcurrentExecutions": spec.max_concurrency})

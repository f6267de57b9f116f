"""The REST API: plain JSON for people with only curl, on the same operations as the wire protocol."""

from collections.abc import Iterable
from importlib.metadata import version

from fastapi import APIRouter, FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from streamdb.api import Service
from streamdb.gateway.access import Access
from streamdb.gateway.rest import items, queries, tables
from streamdb.gateway.rest.routing import error_response

_DESCRIPTION = """
Tables and items as plain JSON. Numbers keep every digit. Sets and binary are written as
`{"$ss": ["a"]}`, `{"$ns": [1]}`, `{"$bs": ["AQ=="]}` and `{"$b": "AQ=="}`.
"""


def create_app(service: Service, access: Access, feature_routers: Iterable[APIRouter]) -> ASGIApp:
    app: FastAPI = FastAPIOffline(
        title="streamdb",
        version=version("streamdb"),
        description=_DESCRIPTION,
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={HTTPException: _no_such_route},
    )
    app.state.service, app.state.access = service, access

    @app.api_route("/health", methods=["GET", "HEAD"], include_in_schema=False)
    async def health() -> Response:
        return Response(b'{"status":"ok"}\n', media_type="application/json")

    for router in (tables.router, items.router, queries.router, *feature_routers):
        app.include_router(router)

    async def route_by_raw_path(scope: Scope, receive: Receive, send: Send) -> None:
        """In the decoded path, a key's `%2F` could not be told from a separator."""
        scope["path"] = scope["raw_path"].decode()
        await app(scope, receive, send)

    return route_by_raw_path


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}: {request.method} {request.scope['path']}. The API is described at /docs."
    response = error_response(error.status_code, "UnknownOperationException", message)
    response.headers.update(error.headers or {})
    return response

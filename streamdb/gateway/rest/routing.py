"""What all REST routes share: exact JSON in and out, and one shape of error."""

from collections.abc import Callable, Coroutine
from typing import Any, get_origin

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from msgspec import json
from pydantic import BaseModel, ConfigDict

from streamdb.api import Service
from streamdb.api.requests import decode_json
from streamdb.gateway.failures import answer_for
from streamdb.gateway.messages import ERROR_HEADER, rest_error_body
from streamdb.model import limits, plain
from streamdb.model.errors import Invalid, Refusal, TableNotFound

_JSON = "application/json"


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Error(Model):
    error: str
    """DynamoDB's name for the error."""
    message: str


class _ExactRequest(Request):
    document: Any = None

    async def json(self) -> Any:
        return self.document


class _Route(APIRoute):
    needs_admin = False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known_parameters = {parameter.alias for parameter in self.dependant.query_params}

        # Checking a value costs far more than parsing it, and only an item can need very many.
        takes_item = any(
            get_origin(each.field_info.annotation) is dict for each in self.dependant.body_params
        )
        max_values = limits.ITEM_BYTES if takes_item else limits.REST_BODY_VALUES

        async def handle_exactly(request: Request) -> Response:
            try:
                if self.needs_admin:
                    check_admin(request)
                if request.scope["query_string"] and (
                    unknown := request.query_params.keys() - known_parameters
                ):
                    raise Invalid(f"Unknown query parameter: {', '.join(sorted(unknown))}")
                return await handle(
                    await _with_json_body(request, max_values) if self.body_field else request
                )
            except Exception as error:
                refusal = _refusal_for(error)
                return error_response(refusal.rest_status, refusal.code, refusal.message)

        return handle_exactly


class _AdminRoute(_Route):
    needs_admin = True


async def _with_json_body(request: Request, max_values: int) -> Request:
    """A body is JSON whatever its Content-Type, because `curl -d` calls everything a form."""
    headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
    request.scope["headers"] = [*headers, (b"content-type", _JSON.encode())]
    exact = _ExactRequest(request.scope, request.receive)
    body = await exact.body()
    if body.count(b",") > max_values or body.count(b"[") + body.count(b"{") > limits.ITEM_BYTES:
        raise Invalid(f"The body is too large: it holds more than {max_values:,} values")
    exact.document = decode_json(body or b"null", plain.DECODER)
    return exact


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        return Invalid("; ".join(problems))
    return error.named() if isinstance(error, TableNotFound) else answer_for(error)


def new_router(tag: str | None, prefix: str = "/v1", needs_admin: bool = False) -> APIRouter:
    """Without a tag, its routes are left out of the API's description."""
    return APIRouter(
        prefix=prefix,
        route_class=_AdminRoute if needs_admin else _Route,
        tags=[tag] if tag else None,
        include_in_schema=tag is not None,
        responses={"4XX": {"model": Error}},
    )


def check_admin(request: Request) -> None:
    request.app.state.access.check_admin(request.state.signed)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def json_response(document: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.encode(document) + b"\n", status, headers, _JSON)


def error_response(status: int, code: str, message: str) -> Response:
    return Response(rest_error_body(code, message), status, {ERROR_HEADER: code}, _JSON)

"""Invoke."""

import base64
import json
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Header, Request, Response

from streamdb.model import limits
from streamdb.model.errors import InvalidContent, InvalidParameter, PayloadTooLarge
from streamdb_consumers.functions.queue import EventQueue
from streamdb_consumers.functions.registry import Functions
from streamdb_consumers.lambda_api.common import Qualifier, function_name, lambda_router

_MAX_CLIENT_CONTEXT_CHARACTERS = 3583
_InvocationType = Literal["RequestResponse", "Event", "DryRun"]


def invoke_routes(functions: Functions, queue: EventQueue) -> APIRouter:
    router = lambda_router()

    @router.post("/2015-03-31/functions/{name}/invocations")
    async def invoke(
        http: Request,
        name: str,
        qualifier: Qualifier = None,
        x_amz_invocation_type: Annotated[_InvocationType, Header()] = "RequestResponse",
        x_amz_log_type: Annotated[Literal["None", "Tail"], Header()] = "None",
        x_amz_client_context: Annotated[str | None, Header(max_length=_MAX_CLIENT_CONTEXT_CHARACTERS)] = None,
    ) -> Response:
        name = functions.find(function_name(functions, name, qualifier)).spec.name
        if "x-amz-tenant-id" in http.headers or "x-amz-durable-execution-name" in http.headers:
            raise InvalidParameter(
                "streamdb does not support the parameters TenantId and DurableExecutionName"
            )
        event = await http.body() or b"{}"
        check_event(
            event, limits.QUEUED_PAYLOAD_BYTES if x_amz_invocation_type == "Event" else limits.PAYLOAD_BYTES
        )
        client_context = None if x_amz_client_context is None else _client_context(x_amz_client_context)
        if x_amz_invocation_type == "DryRun":
            return Response(status_code=204)
        if x_amz_invocation_type == "Event":
            await queue.add(name, event)
            return Response(status_code=202)
        result = await functions.invoke(name, event, client_context)
        headers = {"x-amz-executed-version": "$LATEST", "x-amzn-requestid": result.request_id}
        if result.failed:
            headers["x-amz-function-error"] = "Unhandled"
        if x_amz_log_type == "Tail":
            headers["x-amz-log-result"] = base64.b64encode(result.log_tail).decode()
        return Response(result.payload, 200, headers, "application/json")

    return router


def check_event(event: bytes, max_bytes: int) -> None:
    if len(event) > max_bytes:
        raise PayloadTooLarge(
            f"Request must be smaller than {max_bytes} bytes for the InvokeFunction operation"
        )
    try:
        event.decode()
        msgspec.json.decode(event, type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidContent(f"Could not parse request body into json: {error}") from None


def _client_context(header: str) -> str:
    """Written again in ASCII and on one line, because it goes on in a header."""
    try:
        return json.dumps(msgspec.json.decode(base64.b64decode(header, validate=True), type=dict))
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise InvalidContent("Client context must be a valid Base64-encoded JSON object.") from None

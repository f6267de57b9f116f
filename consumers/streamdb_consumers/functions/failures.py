"""A failed invocation, in a line for an operator and as a dead letter."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from streamdb.model.tables import MICROS_PER_SECOND
from streamdb_consumers.dead_letters import Condition
from streamdb_consumers.functions.processes import Result

_MAX_ERROR_CHARACTERS = 1000


class _Error(msgspec.Struct, rename="camel"):
    error_message: str
    error_type: str = "Error"


def error_of(result: Result) -> str:
    try:
        error = msgspec.json.decode(result.payload, type=_Error)
        text = f"{error.error_type}: {error.error_message}"
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        text = result.payload[:_MAX_ERROR_CHARACTERS].decode(errors="replace") or "The function failed"
    return text[:_MAX_ERROR_CHARACTERS]


def iso_time(time_micros: int, timespec: str = "milliseconds") -> str:
    time = datetime.fromtimestamp(time_micros / MICROS_PER_SECOND, UTC)
    return time.isoformat(timespec=timespec).replace("+00:00", "Z")


def failure_document(
    function_arn: str, condition: Condition, attempts: int, last: Result | None, now_micros: int
) -> dict[str, Any]:
    """What Lambda sends to an on-failure destination, with the function's last answer added."""
    request = {
        "requestId": last and last.request_id,
        "functionArn": function_arn,
        "condition": condition,
        "approximateInvokeCount": attempts,
    }
    document: dict[str, Any] = {
        "version": "1.0",
        "timestamp": iso_time(now_micros),
        "requestContext": request,
    }
    if last is not None:
        error = "Unhandled" if last.failed else None
        document["responseContext"] = {
            "statusCode": 200,
            "executedVersion": "$LATEST",
            "functionError": error,
        }
        document["responsePayload"] = last.payload.decode(errors="replace")
    return document

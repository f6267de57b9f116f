"""The Python runtime. It imports only the standard library, so a handler may bring any package it likes."""

import gc
import importlib
import json
import logging
import os
import socket
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

Handler = Callable[[Any, "LambdaContext"], Any]

_GET_NEXT = b"GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\nhost: lambda\r\n\r\n"
_POST = b"POST /2018-06-01/runtime/%b HTTP/1.1\r\nhost: lambda\r\ncontent-length: %d\r\n\r\n%b"


class LambdaContext:
    function_name = os.environ.get("AWS_LAMBDA_FUNCTION_NAME")
    function_version = os.environ.get("AWS_LAMBDA_FUNCTION_VERSION")
    memory_limit_in_mb = os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
    log_group_name = os.environ.get("AWS_LAMBDA_LOG_GROUP_NAME")
    log_stream_name = os.environ.get("AWS_LAMBDA_LOG_STREAM_NAME")
    identity = SimpleNamespace(cognito_identity_id=None, cognito_identity_pool_id=None)
    client_context: SimpleNamespace | None = None
    tenant_id = None

    def __init__(self, headers: dict[str, str]) -> None:
        self.aws_request_id = headers["Lambda-Runtime-Aws-Request-Id"]
        self.invoked_function_arn = headers["Lambda-Runtime-Invoked-Function-Arn"]
        self._deadline_millis = int(headers["Lambda-Runtime-Deadline-Ms"])
        if text := headers.get("Lambda-Runtime-Client-Context"):
            given = json.loads(text)
            client = SimpleNamespace(**given["client"]) if isinstance(given.get("client"), dict) else None
            self.client_context = SimpleNamespace(
                client=client, custom=given.get("custom"), env=given.get("env")
            )

    def get_remaining_time_in_millis(self) -> int:
        return max(0, self._deadline_millis - int(time.time() * 1000))

    def log(self, message: object) -> None:
        sys.stdout.write(str(message))


class _RuntimeApi:
    def __init__(self) -> None:
        host, _, port = os.environ["AWS_LAMBDA_RUNTIME_API"].partition(":")
        self._socket = socket.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket.connect((host, int(port)))
        self._replies = self._socket.makefile("rb", 256 * 1024)

    def post(self, path: str, body: bytes, then: bytes = b"") -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self._socket.sendall(_POST % (path.encode(), len(body), body) + then)
        self.receive()

    def ask_for_event(self) -> None:
        self._socket.sendall(_GET_NEXT)

    def receive(self) -> tuple[dict[str, str], bytes]:
        if not self._replies.readline():
            os._exit(0)  # The server is gone.
        headers = {}
        while line := self._replies.readline().decode().rstrip():
            name, _, value = line.partition(": ")
            headers[name] = value
        return headers, self._replies.read(int(headers["content-length"]))


class _RequestIds(logging.Filter):
    current = ""

    def filter(self, record: logging.LogRecord) -> bool:
        record.aws_request_id = self.current
        return True


class _Failure(Exception):
    """One of the runtime's own, with Lambda's name for it."""


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    sys.path.insert(0, os.environ["LAMBDA_TASK_ROOT"])
    request_ids, api = _set_up_logging(), _RuntimeApi()
    try:
        handler = _load(os.environ["_HANDLER"])
    except Exception as error:
        return api.post("init/error", _report(error, ""))
    # An event is a great many containers and no cycle, and the modules are there to stay.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    api.ask_for_event()
    while True:
        headers, event = api.receive()
        context = LambdaContext(headers)
        request_id = request_ids.current = context.aws_request_id
        os.environ["_X_AMZN_TRACE_ID"] = headers["Lambda-Runtime-Trace-Id"]
        try:
            outcome, body = "response", _call(handler, event, context)
        except Exception as error:
            outcome, body = "error", _report(error, request_id)
        api.post(f"invocation/{request_id}/{outcome}", body, then=_GET_NEXT)


def _set_up_logging() -> _RequestIds:
    """As on Lambda, the root logger has a handler, so a handler's code need only set its level."""
    output, request_ids = logging.StreamHandler(sys.stdout), _RequestIds()
    layout = "[%(levelname)s]\t%(asctime)s.%(msecs)03dZ\t%(aws_request_id)s\t%(message)s"
    output.setFormatter(logging.Formatter(layout, "%Y-%m-%dT%H:%M:%S"))
    output.addFilter(request_ids)
    logging.getLogger().addHandler(output)
    return request_ids


def _load(name: str) -> Handler:
    module_name, _, function_name = name.replace("/", ".").rpartition(".")
    if not module_name:
        raise _Failure("Runtime.MalformedHandlerName", f"Bad handler '{name}': it must be module.function")
    sys.modules.pop(
        module_name.partition(".")[0], None
    )  # It may share its name with one that is loaded here.
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise _Failure(
            "Runtime.ImportModuleError", f"Unable to import module '{module_name}': {error}"
        ) from error
    except SyntaxError as error:
        raise _Failure(
            "Runtime.UserCodeSyntaxError", f"Syntax error in module '{module_name}': {error}"
        ) from error
    handler: Handler | None = getattr(module, function_name, None)
    if not callable(handler):
        raise _Failure(
            "Runtime.HandlerNotFound", f"Handler '{function_name}' missing on module '{module_name}'"
        )
    return handler


def _call(handler: Handler, event: bytes, context: LambdaContext) -> bytes:
    result = handler(json.loads(event), context)
    if isinstance(result, Awaitable):
        result = _event_loop().run_until_complete(result)
    try:
        return result if isinstance(result, bytes) else _encode(result).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise _Failure("Runtime.MarshalError", f"Unable to marshal response: {error}") from None


@cache
def _event_loop() -> Any:
    """One for all invocations, so that a handler can keep connections open."""
    import asyncio

    try:
        return asyncio.get_event_loop()  # The handler's module may have used it already.
    except RuntimeError:
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        return loop


def _encode(value: Any) -> str:
    try:
        return json.dumps(value)
    except TypeError:
        return _encode_with_decimals(value)


def _encode_with_decimals(value: Any) -> str:
    """boto3 gives numbers as Decimals. Lambda writes them with every digit, which `json` cannot."""
    from decimal import Decimal

    if isinstance(value, dict):
        names = (json.dumps({name: 0})[1:-2] for name in value)
        return "{" + ", ".join(map(str.__add__, names, map(_encode_with_decimals, value.values()))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_encode_with_decimals, value)) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


def _report(error: Exception, request_id: str) -> bytes:
    """Log an error with the handler's part of its traceback, and describe it as Lambda does."""
    name, message = error.args if isinstance(error, _Failure) else (type(error).__name__, str(error))
    cause = error.__cause__ if isinstance(error, _Failure) else error
    stack: list[str] = []
    if cause is not None:
        trace = traceback.TracebackException.from_exception(cause)
        trace.stack[:] = [f for f in trace.stack if f.filename != __file__ and "importlib" not in f.filename]
        stack = trace.stack.format()
        print("".join(trace.format()).replace(os.environ["LAMBDA_TASK_ROOT"] + "/", ""), end="")
    if isinstance(error, _Failure):
        print(f"{name}: {message}")
    described = {"errorMessage": message, "errorType": name, "requestId": request_id, "stackTrace": stack}
    return json.dumps(described).encode()


if __name__ == "__main__":
    try:
        main()
    except SystemExit as leaving:  # Python would wait for the handler's threads.
        if not isinstance(leaving.code, int | None):
            print(leaving.code)
        sys.stdout.flush()
        os._exit(leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None))

"""Calling a server's HTTP API."""

import http.client
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

_TIMEOUT_SECONDS = 10
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)


class StreamdbError(Exception):
    """The server refused a call, or could not be reached. `code` is the server's name for the error."""

    def __init__(self, code: str, message: str, status: int = 503) -> None:
        super().__init__(message)
        self.code = code
        self.status = status

    @property
    def is_temporary(self) -> bool:
        return self.status in _RETRYABLE_STATUSES or self.code == "LeaseLostException"


def path_of(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="", errors="surrogateescape") for segment in segments)


def table_path(table: str, *more: str) -> str:
    return path_of("tables", table, *more)


class Api:
    """One connection, for one thread at a time."""

    def __init__(
        self, endpoint: str, key: str | None = None, timeout_seconds: float = _TIMEOUT_SECONDS
    ) -> None:
        """`key` is `ID:SECRET`, by default from STREAMDB_ADMIN_KEY."""
        self._endpoint = endpoint
        try:
            url = urlsplit(endpoint)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[url.scheme]
            self.connection = kind(url.netloc, timeout=timeout_seconds)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise StreamdbError(
                "InvalidEndpoint", f"{endpoint!r} is not a URL such as http://127.0.0.1:8000", 400
            ) from None
        self._base_path = url.path.rstrip("/")
        key = key or os.environ.get("STREAMDB_ADMIN_KEY")
        self._headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}

    def call(self, method: str, path: str, body: Any = None, **more: Mapping[str, Any]) -> bytes:
        """Like `open`, and reads the whole reply."""
        response = self.open(method, path, body, **more)
        try:
            return response.read()
        except (OSError, http.client.HTTPException) as error:
            raise self.unreachable(error) from error

    def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> http.client.HTTPResponse:
        """Send a request, and return the response once it has begun well."""
        given = {name: value for name, value in (parameters or {}).items() if value is not None}
        query = urlencode(given, doseq=True, errors="surrogateescape")
        url = self._base_path + path + (query and "?" + query)
        content = body if isinstance(body, bytes | None) else msgspec.json.encode(body)
        was_open = self.connection.sock is not None
        try:
            self.connection.request(method, url, content, {**self._headers, **(headers or {})})
            response: http.client.HTTPResponse = self.connection.getresponse()
            if response.status < 400:
                return response
            raise _refusal(response.status, response.read())
        except (OSError, http.client.HTTPException) as error:
            failure = self.unreachable(error)
            if was_open and isinstance(error, ConnectionError):  # The server had closed an idle connection.
                return self.open(method, path, body, parameters, headers)
            raise failure from error

    def unreachable(self, error: Exception) -> StreamdbError:
        self.close()
        return StreamdbError("Unreachable", f"Cannot reach streamdb at {self._endpoint}: {error}")

    def close(self) -> None:
        self.connection.close()


def _refusal(status: int, body: bytes) -> StreamdbError:
    try:
        reply = msgspec.json.decode(body)
        return StreamdbError(
            reply.get("error") or reply["__type"].partition("#")[2],
            reply.get("message") or reply["Message"],
            status,
        )
    except (msgspec.DecodeError, AttributeError, KeyError):
        return StreamdbError("UnexpectedReply", f"The server answered {status}. Is it streamdb?", status)

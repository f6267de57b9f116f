"""Reaching another region: signed HTTP requests, on connections that are kept open."""

import io
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from streamdb.gateway import signatures
from streamdb.gateway.access import REPLICATION_PATH
from streamdb.gateway.credentials import AccessKey
from streamdb.gateway.messages import Request
from streamdb.model import limits
from streamdb.model.errors import InUse, Invalid, Refusal

if TYPE_CHECKING:
    import aiohttp

_CONNECT_SECONDS = 5


class Unreachable(Invalid):
    """Whether the request arrived is unknown."""


class Network:
    def __init__(
        self, shared_key: AccessKey | None, admit: Callable[[Iterable[AccessKey], bool], None]
    ) -> None:
        """`admit` is told which keys peers may call in with, and whether any peer is on another machine."""
        self.shared_key, self.admit = shared_key, admit
        self._session: aiohttp.ClientSession | None = None

    async def call(self, region: str, url: str, key: AccessKey, body: bytes, timeout_seconds: float) -> bytes:
        import aiohttp  # It is slow to load, and most servers have no peer.

        if self._session is None:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=limits.IDLE_CONNECTION_SECONDS / 2)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        request = Request(
            b"POST", REPLICATION_PATH.encode(), {b"host": urlsplit(url).netloc.encode()}, body, True
        )
        signatures.sign(request, key, time.time())
        try:
            async with self._session.post(
                url + REPLICATION_PATH,
                data=aiohttp.BytesIOPayload(io.BytesIO(body)) if len(body) > limits.MB else body,
                headers={name.decode(): value.decode() for name, value in request.headers.items()},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(timeout_seconds, sock_connect=_CONNECT_SECONDS),
            ) as response:
                reply = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            is_refused = isinstance(error.__cause__, ConnectionRefusedError)
            reason = "connection refused" if is_refused else str(error) or "no answer in time"
            raise Unreachable(
                f"Cannot reach {region} at {url} ({reason}). Start it, or correct its address with "
                "`streamdb region add`."
            ) from None
        if response.status != 200:
            raise _refusal(region, url, response.status, reply)
        return reply

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()


def key_advice(region: str, url: str) -> str:
    return (
        "Give both the same STREAMDB_PEER_KEY, or run `streamdb region key` there, and "
        f"`streamdb region add {region} {url} --key KEY` here."
    )


class _Error(msgspec.Struct):
    error: str
    message: str


def _refusal(region: str, url: str, status: int, reply: bytes) -> Refusal:
    try:
        error = msgspec.json.decode(reply, type=_Error)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return Unreachable(f"What answers for {region} at {url} is not streamdb: it gave status {status}")
    if status in (401, 403):
        return Invalid(f"{region} refused this region's peer key: {error.message} {key_advice(region, url)}")
    return (InUse if error.error == InUse.code else Invalid)(f"{region} answered: {error.message}")

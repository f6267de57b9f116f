"""`https://`: batches as signed POST requests, by the Standard Webhooks specification."""

import base64
import hashlib
import hmac
import re
import secrets
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Annotated
from urllib.parse import SplitResult

import aiohttp
from pydantic import Field, SecretStr, field_validator

from streamdb.model import limits
from streamdb.model.errors import Invalid
from streamdb.settings import Seconds
from streamdb_connectors.ends import HIDDEN
from streamdb_connectors.sinks import Message, Options, Sink, TryAgain, Unwanted
from streamdb_consumers.functions.failures import iso_time

_SECRET_PREFIX = "whsec_"


class WebhookOptions(Options):
    secret: SecretStr
    """While one replaces another, both, with a space between."""
    authorization: SecretStr | None = None
    batch_size: int = Field(100, ge=1, le=limits.SLICE_ROWS)
    retries: int = Field(Sink.retries, ge=0, le=1_000_000)
    timeout: Annotated[Seconds, Field(gt=0, le=900)] = 30

    @field_validator("secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr) -> SecretStr:
        with suppress(ValueError):
            if (keys := _keys_in(secret)) and all(24 <= len(key) <= 64 for key in keys):
                return secret
        raise ValueError(f"it must be {_SECRET_PREFIX} and 24 to 64 bytes in Base64")


def _keys_in(secret: SecretStr) -> list[bytes]:
    texts = secret.get_secret_value().split()
    return [base64.b64decode(text.removeprefix(_SECRET_PREFIX), validate=True) for text in texts]


class WebhookSink(Sink):
    options_type = WebhookOptions
    options: WebhookOptions

    @classmethod
    def shown_url(cls, url: SplitResult) -> str:
        """Many services put a token in the path."""
        has_more = url.path.strip("/") or url.query
        return super().shown_url(url._replace(path=f"/{HIDDEN}" if has_more else ""))

    @classmethod
    def generated_options(cls) -> dict[str, str]:
        return {"secret": _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()}

    async def open(self) -> None:
        options = self.options
        self.write_count, self.retries, self._keys = (
            options.batch_size,
            options.retries,
            _keys_in(options.secret),
        )
        headers = {"authorization": options.authorization.get_secret_value()} if options.authorization else {}
        self._session = aiohttp.ClientSession(
            headers=headers | {"user-agent": "streamdb"},
            timeout=aiohttp.ClientTimeout(options.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def check(self) -> None:
        """Any answer will do. The receiver may not have the secret yet."""
        await self._request("OPTIONS")

    async def write(self, messages: list[Message]) -> None:
        now_micros = time.time_ns() // 1000
        body = b'{"type":"streamdb.changes","timestamp":"%b","data":[%b]}' % (
            iso_time(now_micros).encode(),
            b",".join([each.value for each in messages]),
        )
        contents = b"".join([self.unique_name.encode(), *(each.id for each in messages)])
        message_id, seconds = f"msg_{hashlib.sha256(contents).hexdigest()[:32]}", str(now_micros // 1_000_000)
        signed = f"{message_id}.{seconds}.".encode() + body
        signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in self._keys)
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": seconds,
            "webhook-signature": " ".join(f"v1,{each}" for each in signatures),
        }
        response = await self._request("POST", body, headers)
        if response.status == 410:
            raise Unwanted("The webhook answered 410 Gone, so the connector has paused")
        if not 200 <= response.status < 300:
            note = ", and redirects are not followed" if 300 <= response.status < 400 else ""
            after_seconds = _seconds_in(response.headers.get("retry-after", ""))
            raise TryAgain(f"The webhook answered {response.status}{note}", after_seconds)

    async def _request(
        self, method: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        try:
            request = self._session.request(
                method, self.url.geturl(), data=body, headers=headers, allow_redirects=False
            )
            async with request as response:
                await response.content.read(limits.KB)  # A short answer then leaves the connection usable.
                return response
        except aiohttp.InvalidURL:
            raise Invalid("The webhook's URL is not valid") from None
        except TimeoutError:
            raise TryAgain(f"The webhook did not answer within {self.options.timeout:g} s") from None
        except aiohttp.ClientError as error:
            # The other errors quote the URL.
            reason = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise TryAgain(f"Cannot reach the webhook: {reason}") from None

    async def close(self) -> None:
        await self._session.close()


def _seconds_in(retry_after: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,12}", retry_after):
        return int(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None

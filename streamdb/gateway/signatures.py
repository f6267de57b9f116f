"""Making and verifying AWS Signature Version 4."""

import hmac
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote, unquote_to_bytes

from streamdb.gateway.credentials import AccessKey
from streamdb.gateway.messages import Request
from streamdb.model.errors import IncompleteSignature, InvalidSignature

SCHEME = b"AWS4-HMAC-SHA256"

_MAX_SKEW_SECONDS = 15 * 60
_parse_authorization = re.compile(
    rb"Credential=([^/]+)/(\d{8}/[\w-]{1,64}/[\w-]{1,64}/aws4_request), ?"
    rb"SignedHeaders=([^,]+), ?Signature=([0-9a-f]{64})"
).fullmatch
_is_timestamp = re.compile(rb"\d{8}T\d{6}Z").fullmatch


def verify(request: Request, parameters: bytes, secret_of: Callable[[bytes], bytes], now: float) -> bytes:
    """Returns the key's id. Any region and service will do.

    `parameters` is what follows the scheme in the Authorization header.
    """
    match = _parse_authorization(parameters)
    if match is None:
        raise IncompleteSignature("Authorization header requires Credential, SignedHeaders and Signature")
    key_id, scope, signed_headers, signature = match.groups()
    secret = secret_of(key_id)
    timestamp = request.headers.get(b"x-amz-date", b"")
    _check_time(timestamp, scope, now)
    names = signed_headers.split(b";")
    # With the target unsigned, an overheard GetItem could be sent again as a DeleteItem.
    for name in (b"host", b"x-amz-target"):
        if name in request.headers and name not in names:
            raise IncompleteSignature(f"'{name.decode()}' must be a 'SignedHeader' in the AWS Authorization.")
    if len(set(names)) != len(names):
        raise IncompleteSignature("SignedHeaders names a header twice")

    if not hmac.compare_digest(_signature(request, names, secret, scope), signature):
        raise InvalidSignature(
            "The request signature we calculated does not match the signature you provided. "
            "Check your AWS Secret Access Key and signing method."
        )
    return key_id


def sign(request: Request, key: AccessKey, now: float) -> None:
    """Add the headers. Those that it has are all signed."""
    timestamp = request.headers[b"x-amz-date"] = f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%SZ}".encode()
    names, scope = sorted(request.headers), timestamp[:8] + b"/any/streamdb/aws4_request"
    signature = _signature(request, names, key.secret.encode(), scope)
    parameters = key.id.encode(), scope, b";".join(names), signature
    request.headers[b"authorization"] = (
        SCHEME + b" Credential=%b/%b, SignedHeaders=%b, Signature=%b" % parameters
    )


def _signature(request: Request, names: list[bytes], secret: bytes, scope: bytes) -> bytes:
    digest = sha256(_canonical_request(request, names)).hexdigest().encode()
    text = b"\n".join((SCHEME, request.headers[b"x-amz-date"], scope, digest))
    return hmac.digest(_signing_key(secret, scope), text, "sha256").hex().encode()


def _check_time(timestamp: bytes, scope: bytes, now: float) -> None:
    try:
        if not _is_timestamp(timestamp):
            raise ValueError
        signed_at = datetime.fromisoformat(timestamp.decode()).timestamp()
    except ValueError:
        raise IncompleteSignature("The X-Amz-Date header must hold a time such as 20250101T120000Z") from None
    if timestamp[:8] != scope[:8]:
        raise InvalidSignature("Date in Credential scope does not match the X-Amz-Date header")
    if abs(now - signed_at) > _MAX_SKEW_SECONDS:
        problem = "expired" if signed_at < now else "not yet current"
        raise InvalidSignature(
            f"Signature {problem}: {timestamp.decode()} is more than {_MAX_SKEW_SECONDS // 60} minutes "
            "from the server's time"
        )


def _canonical_request(request: Request, signed_names: list[bytes]) -> bytes:
    path, _, query = request.url.partition(b"?")
    headers = [
        b"%b:%b\n" % (name, b" ".join(request.headers.get(name, b"").split())) for name in signed_names
    ]
    return b"\n".join(
        (
            request.method,
            path if path == b"/" else quote(path).encode(),
            query and _canonical_query(query),
            b"".join(headers),
            b";".join(signed_names),
            sha256(request.body).hexdigest().encode(),
        )
    )


def _canonical_query(query: bytes) -> bytes:
    pairs = (
        [quote(unquote_to_bytes(part), safe="") for part in pair.partition(b"=")[::2]]
        for pair in query.replace(b"+", b" ").split(b"&")
    )
    return "&".join(map("=".join, sorted(pairs))).encode()


@lru_cache(maxsize=256)
def _signing_key(secret: bytes, scope: bytes) -> bytes:
    key = b"AWS4" + secret
    for part in scope.split(b"/"):
        key = hmac.digest(key, part, "sha256")
    return key

"""Opaque tokens that a client hands back: MessagePack with a checksum, in URL-safe Base64."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import TypeVar

import msgspec
from xxhash import xxh32_digest

T = TypeVar("T")

_CHECKSUM_BYTES = 4


def encode(value: object) -> bytes:
    packed = msgspec.msgpack.encode(value)
    return urlsafe_b64encode(xxh32_digest(packed) + packed)


def decode(token: str, kind: type[T]) -> T | None:
    """None if it is not a token of that kind."""
    try:
        raw = urlsafe_b64decode(token)
        if xxh32_digest(raw[_CHECKSUM_BYTES:]) == raw[:_CHECKSUM_BYTES]:
            return msgspec.msgpack.decode(raw[_CHECKSUM_BYTES:], type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    return None

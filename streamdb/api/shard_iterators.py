"""Shard iterators: tokens that hold all their own state, so they survive restarts and cost nothing."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, msgpack
from xxhash import xxh32_digest

from streamdb.model import limits
from streamdb.model.errors import ExpiredIterator, Invalid
from streamdb.model.tables import MICROS_PER_SECOND

_CHECKSUM_BYTES = 4


class ShardIterator(Struct, frozen=True, array_like=True):
    stream_arn: str
    shard_id: str
    after: Annotated[int, Meta(ge=0)]
    """The position of the last change that the reader does not want."""
    issued_micros: int

    def encode(self) -> str:
        packed = msgpack.encode(self)
        return urlsafe_b64encode(xxh32_digest(packed) + packed).decode()

    @classmethod
    def decode(cls, token: str, now_micros: int) -> "ShardIterator":
        try:
            raw = urlsafe_b64decode(token)
            if xxh32_digest(raw[_CHECKSUM_BYTES:]) != raw[:_CHECKSUM_BYTES]:
                raise ValueError
            iterator = msgpack.decode(raw[_CHECKSUM_BYTES:], type=cls)
        except (ValueError, msgspec.DecodeError):
            raise Invalid("Invalid ShardIterator") from None
        if now_micros - iterator.issued_micros > limits.SHARD_ITERATOR_SECONDS * MICROS_PER_SECOND:
            raise ExpiredIterator(
                f"Iterator expired. It is more than {limits.SHARD_ITERATOR_SECONDS // 60} minutes old."
            )
        return iterator

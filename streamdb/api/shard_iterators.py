"""Shard iterators: tokens that hold all their own state, so they survive restarts and cost nothing."""

from typing import Annotated

from msgspec import Meta, Struct

from streamdb.model import limits, tokens
from streamdb.model.errors import ExpiredIterator, Invalid
from streamdb.model.tables import MICROS_PER_SECOND


class ShardIterator(Struct, frozen=True, array_like=True):
    stream_arn: str
    shard_id: str
    after: Annotated[int, Meta(ge=0)]
    """The position of the last change that the reader does not want."""
    issued_micros: int

    def encode(self) -> str:
        return tokens.encode(self).decode()

    @classmethod
    def decode(cls, token: str, now_micros: int) -> "ShardIterator":
        if (iterator := tokens.decode(token, cls)) is None:
            raise Invalid("Invalid ShardIterator")
        if now_micros - iterator.issued_micros > limits.SHARD_ITERATOR_SECONDS * MICROS_PER_SECOND:
            raise ExpiredIterator(
                f"Iterator expired. It is more than {limits.SHARD_ITERATOR_SECONDS // 60} minutes old."
            )
        return iterator

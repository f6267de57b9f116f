"""What is remembered of a transaction under its client's token, so that a retry does not run it twice.

SDKs send a token with every transaction, so forgetting must be cheap. Receipts are kept in generations that
each last as long as a token does. Two are live, and an older one is cleared as one range.
"""

from msgspec import Struct, msgpack

from streamdb.engine.clock import Clock
from streamdb.engine.group import Commit, Group, Register
from streamdb.model import limits
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.storage import keys

_LIFETIME_MICROS = limits.CLIENT_TOKEN_SECONDS * MICROS_PER_SECOND


class Receipt(Struct, array_like=True, gc=False):
    time_micros: int
    request_digest: bytes
    sizes_bytes: list[int]
    """Of each of its items, which is what a replay is charged for."""


class _Generation(Struct):
    number: int = 1
    started_micros: int = 0
    size_bytes: int = 0
    previous_size_bytes: int = 0


_decode = msgpack.Decoder(Receipt).decode


class Receipts:
    def __init__(self, group: Group, clock: Clock) -> None:
        self._group, self._clock = group, clock
        self._generation = Register(group.store, keys.RECEIPTS, _Generation())

    def find(self, token: bytes) -> tuple[Receipt | None, Commit | None]:
        """With the commit that it depends on, unless it is durable already."""
        newest = self._generation.staged.number
        for generation in (newest, newest - 1):
            stored, commit = self._group.staged(keys.receipt_prefix(generation) + token)
            if stored is not None:
                receipt = _decode(stored)
                return (None, None) if self._has_passed(receipt.time_micros) else (receipt, commit)
        return None, None

    def stage(self, token: bytes, receipt: Receipt) -> Commit:
        commit = self._group.gathering()
        generation = self._generation.edit(commit)
        if self._has_passed(generation.started_micros):
            self._begin_generation(receipt.time_micros)
        stored = commit.values[keys.receipt_prefix(generation.number) + token] = msgpack.encode(receipt)
        generation.size_bytes += len(token) + len(stored)
        return commit

    def forget_all(self) -> None:
        for _ in range(2):
            self._begin_generation(0)

    def _begin_generation(self, time_micros: int) -> None:
        generation = self._generation.edit(self._group.gathering())
        if generation.previous_size_bytes:
            spent = keys.prefix_range(keys.receipt_prefix(generation.number - 1))
            self._group.clear(spent, generation.previous_size_bytes)
        generation.number, generation.started_micros = generation.number + 1, time_micros
        generation.size_bytes, generation.previous_size_bytes = 0, generation.size_bytes

    def _has_passed(self, time_micros: int) -> bool:
        return (
            self._clock.now_micros() - time_micros > _LIFETIME_MICROS and not self._clock.distrusted_seconds()
        )

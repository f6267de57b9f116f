"""What the two ways of writing a transaction share, and the two ways of reading one."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from msgspec import Meta, Raw, msgpack
from xxhash import xxh3_128_digest

from streamdb.api.batches import check_distinct
from streamdb.api.consumption import Consumptions
from streamdb.api.service import Service
from streamdb.engine.decisions import Decisions
from streamdb.engine.receipts import Receipt
from streamdb.engine.table import Table, get_all
from streamdb.engine.writes import Write
from streamdb.model import limits
from streamdb.model.errors import Cancelled, EmptyKey, Invalid, Refusal, TokenMismatch
from streamdb.storage.records import ItemRecord, item_size

ClientToken = Annotated[str, Meta(min_length=1, max_length=36)]

Member = tuple[str, Table, Write]
"""With its table's name as the request gave it."""
Lookup = tuple[str, Table, bytes, Callable[[ItemRecord], bytes | None]]
"""The same with a stored key, and what gives the JSON that is wanted of its item."""

_encode_sorted = msgpack.Encoder(order="sorted").encode


class Reasons(dict[int, Refusal]):
    """Why members are refused, by their places."""

    def note(self, place: int, refusal: Refusal) -> None:
        if isinstance(refusal, EmptyKey):
            raise refusal  # DynamoDB finds this one before the transaction begins.
        self[place] = refusal

    def cancel_if_any(self, member_count: int) -> None:
        if self:
            raise Cancelled([self.get(place) for place in range(member_count)])


class Token:
    def __init__(self, operation: bytes, text: str, members: object) -> None:
        self.key = operation + text.encode()
        self.digest = xxh3_128_digest(_encode_sorted(members))


def check_size(size_bytes: int) -> None:
    if size_bytes > limits.TRANSACTION_BYTES:
        raise Invalid(
            "Collection size of items exceeded, which can also be caused by the aggregate size of the items "
            "in the transaction exceeding the 4MB limit"
        )


def _check_distinct(stored_keys: list[bytes]) -> None:
    check_distinct(stored_keys, "Transaction request cannot include multiple operations on one item")


async def write(service: Service, members: list[Member], token: Token | None, consumed: Consumptions) -> None:
    """Call it without yielding after looking the tables up."""
    _check_distinct([each.stored_key for _, _, each in members])
    receipts, now_micros = service.catalog.receipts, service.clock.now_micros()
    if token is not None:
        receipt, pending = receipts.find(token.key)
        if receipt is not None:
            if pending is not None:
                await pending.durable()
            return _replay(receipt, token, members, consumed)

    decisions = Decisions([(table, each) for _, table, each in members])
    if decisions.refusals:
        await decisions.durable()
        reasons = Reasons()
        for place, refusal in decisions.refusals.items():
            reasons.note(place, refusal)
        reasons.cancel_if_any(len(members))
    decisions.stage(now_micros, transaction_id=os.urandom(16))
    if token is None:
        await decisions.durable()
    else:
        sizes = [max(item_size(old), item_size(new)) for old, new in decisions.outcomes]
        await decisions.durable(receipts.stage(token.key, Receipt(now_micros, token.digest, sizes)))
    return consumed.write_all(
        (each[0] for each in members), (each[1] for each in members), decisions.outcomes
    )


def _replay(receipt: Receipt, token: Token, members: list[Member], consumed: Consumptions) -> None:
    if receipt.request_digest != token.digest:
        raise TokenMismatch("The request uses the same client token as a previous, but non-identical request")
    for (name, _, _), size_bytes in zip(members, receipt.sizes_bytes, strict=True):
        consumed[name].read(size_bytes)


async def read(members: Sequence[Lookup], consumed: Consumptions) -> list[dict[str, Any]]:
    _check_distinct([stored_key for _, _, stored_key, _ in members])
    records = await get_all([(table, stored_key) for _, table, stored_key, _ in members])
    sizes = list(map(item_size, records))
    check_size(sum(sizes))
    responses: list[dict[str, Any]] = []
    for (name, _, _, shown), record, size_bytes in zip(members, records, sizes, strict=True):
        consumed[name].read(size_bytes)
        json = None if record is None else shown(record)
        responses.append({} if json is None else {"Item": Raw(json)})
    return responses

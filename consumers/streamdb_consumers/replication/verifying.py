"""Comparing a table's regions, and mending them.

Regions are compared by digests of ranges of hashes, and then item by item where those differ. Writes go on
meanwhile, so an item counts as different only if it is still just as it was once the links have caught up.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from xxhash import xxh3_64_intdigest

from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Invalid, Refusal
from streamdb.model.tables import HASH_SPACE
from streamdb.model.values import decode_item, encode_item, pick_attributes
from streamdb.storage import keys
from streamdb.storage.records import item_json
from streamdb_consumers.replication.messages import AskDigests, AskRange, AskRows, Delivery, Drain, News, Row
from streamdb_consumers.replication.replicas import Replicas
from streamdb_consumers.replication.rows import row_of_item, row_of_tombstone, stage_rows

T = TypeVar("T")
Question = AskDigests | AskRange | AskRows

_ITEMS_PER_RANGE = 100
_RANGES_PER_QUESTION = 256
_KEYS_PER_QUESTION = 4
"""So that the rows of a repair fit one request, however large they are."""
_EXAMPLES = 100
_BOUNDARY_BYTES = 9


@dataclass
class Report:
    item_counts: dict[str, int]
    differing_count: int = 0
    repaired_count: int = 0
    examples: list[dict[str, Row | None]] = field(default_factory=list)


# One region's side.


async def answer(table: Table, question: Question) -> object:
    if isinstance(question, AskDigests):
        return [await _digest_of(table, _range_of(table, *each)) for each in pairwise(question.boundaries)]
    if isinstance(question, AskRows):
        return [await _row_at(table, key_json) for key_json in question.keys_json]
    start, end = _range_of(table, question.start, question.end)
    if question.after_key_json is not None:
        start = keys.just_after(table.keys.key_in(decode_item(question.after_key_json)))
    found, _ = await table.group.read(start, end, limits.SLICE_ROWS, limits.SLICE_BYTES)
    jsons = map(item_json, found)
    return [(encode_item(pick_attributes(json, table.keys.names)), xxh3_64_intdigest(json)) for json in jsons]


def _range_of(table: Table, start: bytes, end: bytes) -> keys.Range:
    return table.keys.hash_range(int.from_bytes(start), int.from_bytes(end))


async def _digest_of(table: Table, key_range: keys.Range) -> tuple[int, int]:
    (start, end), count, digest = key_range, 0, 0
    while True:
        found, last_key = await table.group.read(start, end, limits.SLICE_ROWS, limits.SLICE_BYTES)
        count, digest = count + len(found), digest + sum(map(xxh3_64_intdigest, map(item_json, found)))
        await asyncio.sleep(0)
        if last_key is None:
            return count, digest % 2**64
        start = keys.just_after(last_key)


async def _row_at(table: Table, key_json: bytes) -> Row | None:
    assert table.versions is not None
    stored_key, origins = table.keys.key_in(decode_item(key_json)), table.versions.replication.origins
    if (record := await table.get(stored_key)) is not None:
        return row_of_item(key_json, record, origins)
    tombstone = await table.versions.durable_tombstone_at(stored_key)
    return None if tombstone is None else row_of_tombstone(tombstone, origins, 0)


# The side that compares.


class Verification:
    def __init__(self, replicas: Replicas, table: Table) -> None:
        replication = table.spec.replication
        if replication is None or not table.is_global:
            raise Invalid(f"The table {table.spec.name} has no replicas")
        self._replicas, self._table, self._replication = replicas, table, replication
        self._regions = [replication.home, *filter(replication.is_seeded, replication.peers)]
        self._name, self._id = table.spec.name, replication.id

    async def run(self, repairs: bool) -> Report:
        report = Report(dict.fromkeys(self._regions, 0))
        count = (
            1 + sum(each.head.durable.item_count for each in self._table.open_partitions) // _ITEMS_PER_RANGE
        )
        for first in range(0, count, _RANGES_PER_QUESTION):
            numbers = range(first, min(first + _RANGES_PER_QUESTION, count) + 1)
            suspects = await self._suspects(
                [(HASH_SPACE * n // count).to_bytes(_BOUNDARY_BYTES) for n in numbers], report
            )
            if suspects:
                await self._let_links_catch_up()
                await self._look_again(suspects, report, repairs)
        return report

    async def _ask(self, region: str, question: Question, reply: type[T]) -> T:
        if region == self._replication.home:
            return await answer(self._table, question)  # type: ignore[return-value]
        return await self._replicas.peers.call(region, question, reply)

    async def _suspects(self, boundaries: list[bytes], report: Report) -> dict[bytes, list[int | None]]:
        """Each differing key, with its digest in each region."""
        question = AskDigests(table=self._name, global_id=self._id, boundaries=boundaries)
        digests = [await self._ask(region, question, list[tuple[int, int]]) for region in self._regions]
        for region, found in zip(self._regions, digests, strict=True):
            report.item_counts[region] += sum(count for count, _ in found)
        suspects: dict[bytes, list[int | None]] = {}
        for (start, end), seen in zip(pairwise(boundaries), zip(*digests, strict=True), strict=True):
            if len(set(seen)) > 1:
                items = [await self._items_in(region, start, end) for region in self._regions]
                states = {key: [each.get(key) for each in items] for one in items for key in one}
                suspects |= {key: state for key, state in states.items() if len(set(state)) > 1}
        return suspects

    async def _items_in(self, region: str, start: bytes, end: bytes) -> dict[bytes, int]:
        question = AskRange(table=self._name, global_id=self._id, start=start, end=end, after_key_json=None)
        items: dict[bytes, int] = {}
        while page := await self._ask(region, question, list[tuple[bytes, int]]):
            items.update(page)
            question.after_key_json = page[-1][0]
        return items

    async def _let_links_catch_up(self) -> None:
        for region in self._regions:
            with suppress(Refusal):  # What a stuck link holds back is a difference.
                if region == self._replication.home:
                    await self._replicas.drain(self._table, self._regions[1:], is_final=False)
                else:
                    drain = Drain(table=self._name, global_id=self._id, is_final=False)
                    await self._replicas.peers.call(region, drain, bool)

    async def _look_again(
        self, suspects: dict[bytes, list[int | None]], report: Report, repairs: bool
    ) -> None:
        keys_json = list(suspects)
        for start in range(0, len(keys_json), _KEYS_PER_QUESTION):
            some = keys_json[start : start + _KEYS_PER_QUESTION]
            question = AskRows(table=self._name, global_id=self._id, keys_json=some)
            answers = [await self._ask(region, question, list[Row | None]) for region in self._regions]
            winners = []
            for key_json, rows in zip(some, zip(*answers, strict=True), strict=True):
                if suspects[key_json] == [
                    xxh3_64_intdigest(row.json) if row and row.json else None for row in rows
                ]:
                    # A tie goes to this region.
                    winners.append(max(filter(None, rows), key=lambda row: row.rank))
                    report.differing_count += 1
                    if len(report.examples) < _EXAMPLES:
                        report.examples.append(dict(zip(self._regions, rows, strict=True)))
            if repairs and winners:
                await self._impose(winners)
                report.repaired_count += len(winners)

    async def _impose(self, rows: list[Row]) -> None:
        table, replication = self._table, self._replication
        if await self._replicas.catalog.still(table):
            list(stage_rows(table, rows, self._regions[1], is_repair=True))
            await table.group.gathering().durable()
        for peer in self._regions[1:]:
            delivery = Delivery(
                table=self._name,
                global_id=self._id,
                digest=replication.digest,
                facts=replication.facts,
                source_id=table.spec.id,
                target_id=replication.replicas[peer].table_id,
                rows=rows,
                is_repair=True,
            )
            if not (await self._replicas.peers.call(peer, delivery, News)).is_accepted:
                raise Invalid(f"The replica in {peer} has changed. Verify again.")

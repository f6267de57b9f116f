"""Several writes at once: all are decided, and then those that were not refused are staged in one commit.

Nothing yields in between, which is all that makes a transaction atomic and serializable.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from streamdb.engine.group import Commit
from streamdb.engine.local_indexes import LocalChange
from streamdb.engine.partition import Partition
from streamdb.engine.versions import Ruling
from streamdb.engine.writes import Image, Write
from streamdb.model.errors import Refusal
from streamdb.storage.records import ItemRecord, pack_transaction_mark

if TYPE_CHECKING:
    from streamdb.engine.table import Table

Outcome = tuple[ItemRecord | None, ItemRecord | None]
"""An item before and after a write."""


class _Decision(Struct, gc=False):
    number: int
    table: "Table"
    partition: Partition
    write: Write
    image: Image | None
    changes_item: bool
    local: LocalChange | None = None
    ruling: Ruling | None = None


class Decisions:
    def __init__(self, writes: Sequence[tuple["Table", Write]]) -> None:
        """The writes must be to distinct items."""
        self.outcomes: list[Outcome] = []
        """Until it is staged, a write shows as having changed nothing."""
        self.refusals: dict[int, Refusal] = {}
        self._decisions: list[_Decision] = []
        self._depends_on: set[Commit | None] = set()
        for number, (table, write) in enumerate(writes):
            partition = table.partition_of(write.stored_key)
            old, read_from = partition.group.staged(write.stored_key)
            self._depends_on.add(read_from)
            self.outcomes.append((old, old))
            try:
                changed, image = write.decide(old)
                decision = _Decision(number, table, partition, write, image, changed)
                if changed if table.is_plain else _decide_the_rest(decision, old):
                    self._decisions.append(decision)
            except Refusal as refusal:
                self.refusals[number] = refusal

    def stage(self, now_micros: int, transaction_id: bytes | None = None) -> None:
        """If there is no room for them all, it refuses and stages none."""
        commits: dict[Partition, Commit] = {}
        for each in self._decisions:
            if each.partition not in commits:
                commits[each.partition] = each.table.admit(each.partition, each.write.cause)
        marks: dict[int, bytes] = {}
        if transaction_id is not None:
            shown = [each.number for each in self._decisions if each.changes_item]
            marks = {
                n: pack_transaction_mark(transaction_id, index, len(shown)) for index, n in enumerate(shown)
            }
        for each in self._decisions:
            commit, old, mark = (
                commits[each.partition],
                self.outcomes[each.number][0],
                marks.get(each.number, b""),
            )
            if each.table.is_plain:
                new = each.partition.stage(commit, each.write, old, each.image, now_micros, mark)
            else:
                new = _stage_with_the_rest(commit, each, old, now_micros, mark)
            self.outcomes[each.number] = old, new
        self._depends_on.update(commits.values())

    def durable(self, *others: Commit) -> Awaitable[object]:
        """Even a refusal must wait for what it was decided on."""
        waiters = [commit.durable() for commit in self._depends_on.union(others) if commit is not None]
        return waiters[0] if len(waiters) == 1 else asyncio.gather(*waiters)

    async def all_or_nothing(self, now_micros: int) -> list[Outcome]:
        """Raises the first refusal, if there is one."""
        if not self.refusals:
            self.stage(now_micros)
        await self.durable()
        for refusal in self.refusals.values():
            raise refusal
        return self.outcomes


def _decide_the_rest(decision: _Decision, old: ItemRecord | None) -> bool:
    """Versions and local indexes. Returns whether there is anything to stage."""
    table, write = decision.table, decision.write
    if table.versions is not None and table.is_global:
        decision.ruling = table.versions.decide(write, old, decision.changes_item, decision.image)
        if decision.ruling is None:
            return False
    if decision.changes_item and table.local_indexes is not None:
        decision.local = table.local_indexes.decide(write, old, decision.image)
    return decision.changes_item or decision.ruling is not None


def _stage_with_the_rest(
    commit: Commit, decision: _Decision, old: ItemRecord | None, now_micros: int, mark: bytes
) -> ItemRecord | None:
    table, partition, write, ruling = decision.table, decision.partition, decision.write, decision.ruling
    if ruling is None or table.versions is None:
        new = partition.stage(commit, write, old, decision.image, now_micros, mark)
    else:
        time_micros = table.versions.time_for(write, now_micros)
        new = partition.stage(commit, write, old, decision.image, time_micros, mark, ruling.stamp)
        table.versions.stage(commit, write, ruling, new is None, partition.head.staged.time_micros)
    if decision.local is not None and table.local_indexes is not None:
        table.local_indexes.stage(commit, decision.local, now_micros)
    return new

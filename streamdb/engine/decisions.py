"""Several writes at once: all are decided, and then those that were not refused are staged in one commit.

Nothing yields in between, which is all that makes a transaction atomic and serializable.
"""

import asyncio
from collections.abc import Awaitable, Sequence

from streamdb.engine.group import Commit
from streamdb.engine.local_indexes import LocalChange
from streamdb.engine.partition import Partition
from streamdb.engine.table import Outcome, Table
from streamdb.engine.writes import Image, Write
from streamdb.model.errors import Refusal
from streamdb.storage.records import pack_transaction_mark


class Decisions:
    def __init__(self, writes: Sequence[tuple[Table, Write]]) -> None:
        """The writes must be to distinct items."""
        self.outcomes: list[Outcome] = []
        """Until it is staged, a write shows as having changed nothing."""
        self.refusals: dict[int, Refusal] = {}
        self._changes: list[tuple[int, Table, Partition, Write, Image | None, LocalChange | None]] = []
        self._depends_on: set[Commit | None] = set()
        for number, (table, write) in enumerate(writes):
            partition = table.partition_of(write.stored_key)
            old, read_from = partition.group.staged(write.stored_key)
            self._depends_on.add(read_from)
            self.outcomes.append((old, old))
            try:
                changed, image = write.decide(old)
                if changed:
                    indexes = table.local_indexes
                    local = None if indexes is None else indexes.decide(write.key, old, image)
                    self._changes.append((number, table, partition, write, image, local))
            except Refusal as refusal:
                self.refusals[number] = refusal

    def stage(self, now_micros: int, transaction_id: bytes | None = None) -> None:
        """If there is no room for them all, it refuses and stages none."""
        commits: dict[Partition, Commit] = {}
        for _, table, partition, write, _, _ in self._changes:
            if partition not in commits:
                commits[partition] = table.admit(partition, write.cause)
        mark = b""
        for index, (number, table, partition, write, image, local) in enumerate(self._changes):
            if transaction_id is not None:
                mark = pack_transaction_mark(transaction_id, index, len(self._changes))
            commit, old = commits[partition], self.outcomes[number][0]
            self.outcomes[number] = old, partition.stage(commit, write, old, image, now_micros, mark)
            if local is not None and table.local_indexes is not None:
                table.local_indexes.stage(commit, local, now_micros)
        self._depends_on.update(commits.values())

    def durable(self, *others: Commit) -> Awaitable[object]:
        """Even a refusal must wait for what it was decided on."""
        waiters = [commit.durable() for commit in self._depends_on.union(others) if commit is not None]
        return waiters[0] if len(waiters) == 1 else asyncio.gather(*waiters)

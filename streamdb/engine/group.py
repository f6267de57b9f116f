"""A group's commits: the one way that anything stored ever changes.

A writer reads, decides and stages its effects without yielding to the event loop, so writes need no locks.
Staged effects gather in one commit while the previous one is in flight in the journal. That makes one sync
cover every write that arrived during the last.

Invariants:

1. Deciding sees *staged* state: the gathering commit, then the one in flight, then the store.
2. Nothing leaves before it is *durable*. A decision's outcome, even a refusal or a no-op, waits for the
   commit that it read from. A reader sees only the store, to which the commit in flight may or may not have
   been applied yet, so it waits for that commit if it touches what was read.
3. Commits become durable in order. If one is void, so is the next, which was decided on top of it.
4. After a fault, nothing more is committed. A sync that is retried can report success for pages that the
   kernel has already dropped.

Deciding against durable state would be simpler, but a write could then not build on the one before it,
and a hot key would get one write per sync.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from typing import Any, Generic, TypeVar

from msgspec import Struct, msgpack

from streamdb.engine.journal import Journal
from streamdb.model import limits
from streamdb.model.errors import Fault, Refusal, Throttled
from streamdb.storage import keys
from streamdb.storage.records import Garbage
from streamdb.storage.store import Effects, Store

T = TypeVar("T", bound=Struct)


class Commit(Effects):
    __slots__ = ("_loop", "_sorted_keys", "_waiters", "has_room", "on_settled", "registers", "size_bytes")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop
        self.registers: dict[Register[Any], Any] = {}
        self.on_settled: list[Callable[[bool], None]] = []
        """Called with whether the commit is durable, before any waiter runs."""
        self.has_room = False
        self.size_bytes = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._sorted_keys: list[bytes] | None = None

    def durable(self) -> asyncio.Future[None]:
        """Call it without yielding after staging or reading. Each waiter has a future that it may cancel."""
        waiter: asyncio.Future[None] = self._loop.create_future()
        self._waiters.append(waiter)
        return waiter

    def seal(self) -> None:
        for register in self.registers:
            self.registers[register] = copy(register.staged)
            # The commit may have deleted the register's key, and that stands.
            self.values.setdefault(register.key, msgpack.encode(register.staged))

    def touches(self, start: bytes, end: bytes) -> bool:
        """Only for a sealed commit."""
        if self._sorted_keys is None:
            self._sorted_keys = sorted(self.values)
        if bisect_left(self._sorted_keys, start) < bisect_left(self._sorted_keys, end):
            return True
        return self.clears(start, end)

    def clears(self, first: bytes, last: bytes) -> bool:
        return any(low <= last and first < high for low, high in self.cleared)

    def settle(self, error: Exception | None) -> None:
        for register, sealed in self.registers.items():
            if register.pending is self:
                register.pending = None
            if error is None:
                register.durable = sealed
            else:
                register.staged = copy(register.durable)
        for callback in self.on_settled:
            callback(error is None)
        for register in self.registers:
            register.on_settled()
        for waiter in self._waiters:
            if waiter.cancelled():
                continue
            if error is None:
                waiter.set_result(None)
            else:
                waiter.set_exception(copy(error))


class Register(Generic[T]):
    """A small record that is kept in memory, and stored once by each commit that edits it."""

    __slots__ = ("durable", "key", "on_settled", "pending", "staged")

    def __init__(
        self, store: Store, key: bytes, initial: T, on_settled: Callable[[], None] = lambda: None
    ) -> None:
        self.on_settled = on_settled
        self.pending: Commit | None = None
        """The last commit that edited it, until that is settled."""
        stored = store.get(key)
        self.key = key
        self.durable: T = initial if stored is None else msgpack.decode(stored, type=type(initial))
        self.staged: T = copy(self.durable)

    def edit(self, commit: Commit) -> T:
        commit.registers[self] = None
        self.pending = commit
        return self.staged


class Group:
    def __init__(self, store: Store, journal: Journal) -> None:
        self.store = store
        self._journal = journal
        self._gathering: Commit | None = None
        self._in_flight: Commit | None = None
        self._loop = asyncio.get_running_loop()
        self.failed: asyncio.Future[Fault] = self._loop.create_future()
        self._fault: Fault | None = None

    # Deciding.

    def staged(self, key: bytes) -> tuple[bytes | None, Commit | None]:
        """A key's newest value, and the commit that it depends on unless it is durable already."""
        if (commit := self._gathering) is not None and key in commit.values:
            return commit.values[key], commit
        if (commit := self._in_flight) is not None and key in commit.values:
            return commit.values[key], commit
        return self._healthy_store().get(key), None

    def gathering(self) -> Commit:
        """The commit to stage effects in."""
        if self._gathering is None:
            self._healthy_store()
            self._gathering = Commit(self._loop)
            self._loop.call_soon(self._launch)
        return self._gathering

    def admit(self) -> Commit:
        """The commit to stage new data in, or a refusal if there is no room for any."""
        commit = self._gathering
        if commit is None or not commit.has_room:
            self._journal.check_room()
            commit = self.gathering()
            commit.has_room = True
        elif commit.size_bytes > limits.GATHERING_COMMIT_BYTES:
            raise Throttled("Writes are arriving faster than the disk takes them. Try again.")
        return commit

    def clear(self, key_range: keys.Range, size_bytes: int, follows: bytes | None = None) -> None:
        """Stage the removal of a range that no decision will read again.

        `follows` is where a run of adjoining removals began, so that their space is reclaimed together. They
        must not overlap: RocksDB's reads take time that is quadratic in the number of nested ones.
        """
        commit, start = self.gathering(), follows or key_range[0]
        commit.cleared.append(key_range)
        if earlier := self.staged(keys.GARBAGE + start)[0]:
            size_bytes += msgpack.decode(earlier, type=Garbage).size_bytes
        commit.values[keys.GARBAGE + start] = msgpack.encode(Garbage(start, key_range[1], size_bytes))

    # Reading.

    async def get(self, key: bytes) -> bytes | None:
        value = self._healthy_store().get(key)
        commit = self._in_flight
        if commit is not None and (key in commit.values or (commit.cleared and commit.clears(key, key))):
            await commit.durable()
        return value

    async def get_all(self, stored_keys: list[bytes]) -> list[bytes | None]:
        values = list(map(self._healthy_store().get, stored_keys))
        commit = self._in_flight
        if commit is not None and (commit.cleared or not commit.values.keys().isdisjoint(stored_keys)):
            await commit.durable()
        return values

    async def read(
        self,
        start: bytes,
        end: bytes,
        max_rows: int,
        max_bytes: int,
        reverse: bool = False,
        fetch: Callable[[list[bytes]], Iterable[bytes]] | None = None,
    ) -> tuple[list[bytes], bytes | None]:
        """`Store.read`, of durable values only.

        `fetch` is given the values before the store can change. It may read more, and returns those keys.
        """
        found = self._healthy_store().read(start, end, max_rows, max_bytes, reverse)
        fetched_keys = () if fetch is None else fetch(found[0])
        if (commit := self._in_flight) is not None:
            if (last_key := found[1]) is not None:
                start, end = (last_key, end) if reverse else (start, keys.just_after(last_key))
            if commit.touches(start, end) or not commit.values.keys().isdisjoint(fetched_keys):
                await commit.durable()
        return found

    def _healthy_store(self) -> Store:
        """After a fault, the store may hold a commit that never became durable."""
        if self._fault is not None:
            raise copy(self._fault)
        return self.store

    # Committing.

    def _launch(self) -> None:
        """Hand the gathering commit to the journal, unless one is in flight."""
        commit = self._gathering
        if commit is None or self._in_flight is not None:
            return
        self._gathering, self._in_flight = None, commit
        try:
            commit.seal()
            outcome = self._journal.commit(commit)
        except Exception as error:
            outcome = self._loop.create_future()
            outcome.set_exception(error)
        outcome.add_done_callback(self._land)

    def _land(self, outcome: asyncio.Future[None]) -> None:
        landed, self._in_flight = self._in_flight, None
        assert landed is not None
        if (error := outcome.exception()) is None:
            landed.settle(None)
            return self._launch()
        if not isinstance(error, Refusal):
            error = self._fault = error if isinstance(error, Fault) else Fault(f"A commit failed: {error!r}")
            self.failed.set_result(error)
        built_on_it, self._gathering = self._gathering, None
        for commit in filter(None, (landed, built_on_it)):
            commit.settle(error)
        return None

    async def drain(self) -> None:
        """Wait until nothing is staged."""
        while commit := self._gathering or self._in_flight:
            with suppress(Refusal, Fault):
                await commit.durable()

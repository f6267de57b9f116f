"""Sharing invocations among warm processes, and the node's processes among functions."""

import asyncio
import os
import shutil
from collections import deque
from collections.abc import Callable
from functools import partial

from streamdb.model.errors import Fault, Refusal, Unavailable
from streamdb_consumers.functions import packages
from streamdb_consumers.functions.processes import (
    Invocation,
    Process,
    Program,
    Result,
    Surroundings,
    Withdrawn,
)

_IDLE_SECONDS = 5 * 60
_LIFETIME_SECONDS = 60 * 60
"""Also that of its credentials."""
# More at once would only slow each other, while the first to be ready may well do all the work.
_STARTS_AT_ONCE = max(2, os.cpu_count() or 1)


class Host:
    def __init__(self, surroundings: Surroundings, max_processes: int) -> None:
        self.surroundings = surroundings
        self._max_processes = max_processes
        self.max_share = max(1, max_processes // 2)
        """For one function, so that one which hangs leaves room for the rest."""
        self.pools: set[Pool] = set()
        self._crowded_out: dict[Pool, None] = {}

    @property
    def has_room(self) -> bool:
        return sum(len(pool.processes) for pool in self.pools) < self._max_processes

    def make_room(self, needy: "Pool") -> bool:
        """Take an idle process from a function that has more. Failing that, call the pool back later."""
        if self.has_room:
            return True
        least = len(needy.processes) + 2 if needy.processes else 1
        donors = [pool for pool in self.pools if pool.idle and len(pool.processes) >= least]
        if donors:
            max(donors, key=lambda pool: len(pool.processes)).drop_idle_process()
        else:
            self._crowded_out[needy] = None
        return bool(donors)

    def offer_room(self) -> None:
        if self._crowded_out:
            pools, self._crowded_out = self._crowded_out, {}
            for pool in pools:
                pool.schedule()


class Pool:
    """The processes of one version of a function."""

    def __init__(self, host: Host, program: Program, load_package: Callable[[], bytes]) -> None:
        self.program = program
        self.load_package = load_package
        self.max_concurrency: int | None = None
        self.keeps_warm = False
        """Whether a trigger wants a process to be ready at all times."""
        self.processes: set[Process] = set()
        self.idle: list[Process] = []
        self._host = host
        self._waiting: deque[Invocation] = deque()
        self._unpacking: asyncio.Task[None] | None = None
        self._trial: asyncio.Future[Result | None] | None = None
        self._wants_spare = self._is_retired = False
        host.pools.add(self)

    def invoke(self, invocation: Invocation) -> None:
        self._waiting.append(invocation)
        self.schedule()

    def warm_up(self) -> None:
        """Once: a function that cannot start must not be started over and over."""
        self._wants_spare = not self.processes and self._host.has_room
        self.schedule()

    def unpacked(self) -> asyncio.Task[None]:
        if self._unpacking is None:
            self._unpacking = asyncio.create_task(self._unpack())
            self._unpacking.add_done_callback(self._after_unpacking)
        return self._unpacking

    async def try_start(self) -> Result | None:
        """Start a process, which stays warm. Returns its failure, if it fails."""
        self._trial = asyncio.get_running_loop().create_future()
        self._wants_spare = True
        self.schedule()
        return await self._trial

    def retire(self) -> deque[Invocation]:
        """Invocations that have begun still finish. Returns the others."""
        waiting, self._waiting = self._waiting, deque()
        self._is_retired, self._wants_spare = True, False
        for process in [each for each in self.processes if each.state != "busy"]:
            process.kill()
        self._vanish_if_spent()
        return waiting

    def close(self) -> None:
        self._fail_all(Unavailable("The server is stopping"))
        self._is_retired = True
        for process in list(self.processes):
            process.kill()

    def drop_idle_process(self) -> None:
        process = self.idle.pop(0)
        self.processes.remove(process)
        process.kill()

    def schedule(self) -> None:
        waiting, idle = self._waiting, self.idle
        limit = min(self._host.max_share, self.max_concurrency or self._host.max_share)
        while waiting and idle and len(self.processes) - len(idle) < limit:
            invocation = waiting[0]
            if not invocation.result.done() and invocation.is_wanted and not invocation.is_wanted():
                invocation.result.set_exception(Withdrawn())
            if invocation.result.done():
                waiting.popleft()
            elif (process := idle.pop()).state == "idle":
                process.run(waiting.popleft())
        if (waiting or self._wants_spare) and self.unpacked().done():
            self._start_processes(limit)

    def _start_processes(self, limit: int) -> None:
        soon_idle = [each.state for each in self.processes if each.state in ("starting", "finishing")]
        wanted = max(len(self._waiting), self._wants_spare) - len(soon_idle)
        allowed = min(limit - len(self.processes), _STARTS_AT_ONCE - soon_idle.count("starting"))
        for _ in range(min(wanted, allowed)):
            # There is one trial at a time. It must not wait, because it may be the cure for a full host.
            is_trial = self._trial is not None and not self._trial.done()
            if not (self._host.make_room(self) or is_trial):
                return
            try:
                self.processes.add(Process(self.program, self._host.surroundings, self._note))
            except OSError as error:
                self._fail_all(_cannot_start(self.program, error))
                return
        self._wants_spare = False

    def _note(self, process: Process) -> None:
        if process not in self.processes:
            return
        if process.state == "dead":
            self._note_death(process)
        elif self._is_spent(process):
            process.kill()
            if self.keeps_warm and not self._is_retired:
                self.warm_up()
        elif process not in self.idle:
            self.idle.append(process)
        if self._trial is not None and not self._trial.done():
            self._trial.set_result(process.start_failure)
        self._host.offer_room()
        self.schedule()

    def _note_death(self, process: Process) -> None:
        self.processes.remove(process)
        if process in self.idle:
            self.idle.remove(process)
        if process.start_failure is not None and self._waiting:
            result = self._waiting.popleft().result
            if not result.done():
                result.set_result(process.start_failure)
        self._vanish_if_spent()

    def _is_spent(self, process: Process) -> bool:
        now = asyncio.get_running_loop().time()
        is_spare = not self.keeps_warm or len(self.processes) > 1
        return (
            self._is_retired
            or now - process.started_at > _LIFETIME_SECONDS
            or (is_spare and now - process.state_since > _IDLE_SECONDS)
        )

    async def _unpack(self) -> None:
        package = self.load_package()
        await asyncio.to_thread(shutil.rmtree, self.program.folder, ignore_errors=True)
        await asyncio.to_thread(packages.unpack, package, self.program.code)
        # Node.js would otherwise heed the package.json of a project that the data folder lies in.
        (self.program.folder / "package.json").write_text('{"type": "commonjs"}')

    def _after_unpacking(self, unpacking: asyncio.Task[None]) -> None:
        if unpacking.cancelled():
            return
        if isinstance(error := unpacking.exception(), Exception):
            self._unpacking = None
            self._fail_all(
                error if isinstance(error, Refusal | Fault) else _cannot_start(self.program, error)
            )
        self._vanish_if_spent()
        self.schedule()

    def _fail_all(self, error: Exception) -> None:
        self._wants_spare = False
        for future in (self._trial, *(invocation.result for invocation in self._waiting)):
            if future is not None and not future.done():
                future.set_exception(error)
        self._waiting.clear()

    def _vanish_if_spent(self) -> None:
        if self._is_retired and not self.processes and (self._unpacking is None or self._unpacking.done()):
            self._host.pools.discard(self)
            remove = partial(shutil.rmtree, self.program.folder, ignore_errors=True)
            asyncio.get_running_loop().run_in_executor(None, remove)


def _cannot_start(program: Program, error: Exception) -> Refusal:
    return Unavailable(f"The function {program.name} cannot be started: {error}")

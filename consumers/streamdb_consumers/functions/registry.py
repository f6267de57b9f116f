"""The functions that exist. It shows only what is durable, and takes one change at a time."""

import asyncio
import hashlib
import shutil
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from streamdb.api import Service
from streamdb.api.service import ACCOUNT_ID
from streamdb.engine.ids import new_id
from streamdb.model import limits
from streamdb.model.errors import InvalidParameter, NotFound, TooManyRequests, Unavailable
from streamdb.storage import keys
from streamdb_consumers.functions import packages, runtimes
from streamdb_consumers.functions.logs import Log
from streamdb_consumers.functions.pools import Host, Pool
from streamdb_consumers.functions.processes import Invocation, Program, Result
from streamdb_consumers.functions.specs import FunctionSpec, Package

_CHUNK_BYTES = limits.MB


class Function:
    def __init__(self, spec: FunctionSpec, pool: Pool) -> None:
        self.spec, self.pool = spec, pool
        pool.max_concurrency = spec.max_concurrency


class Functions:
    def __init__(self, service: Service, host: Host, folder: Path) -> None:
        """The folder only holds unpacked copies of what is in the store."""
        self.service, self._host, self._folder = service, host, folder
        self._group = service.catalog.group
        self.changing = asyncio.Lock()
        """To be held from reading a function until saving or deleting it."""
        self._followers: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self.by_name: dict[str, Function] = {}
        shutil.rmtree(folder, ignore_errors=True)
        for stored in self._group.store.values_under(keys.FUNCTIONS):
            spec = msgpack.decode(stored, type=FunctionSpec)
            self.by_name[spec.name] = Function(spec, self._new_pool(spec, Log()))

    def close(self) -> None:
        for pool in list(self._host.pools):
            pool.close()
        self._host.surroundings.warden.close()

    def arn(self, name: str) -> str:
        return f"arn:aws:lambda:{self.service.region}:{ACCOUNT_ID}:function:{name}"

    def find(self, name: str) -> Function:
        if name not in self.by_name:
            raise NotFound(f"Function not found: {self.arn(name)}")
        return self.by_name[name]

    def invoke(
        self,
        name: str,
        event: bytes,
        client_context: str | None = None,
        is_wanted: Callable[[], bool] | None = None,
    ) -> asyncio.Future[Result]:
        """A function's own failure is a result. A refusal means that it was not run."""
        function = self.find(name)
        if function.spec.max_concurrency == 0:
            raise TooManyRequests(f"The function {name} has a reserved concurrency of 0")
        invocation = Invocation(event, asyncio.get_running_loop().create_future(), client_context, is_wanted)
        function.pool.invoke(invocation)
        return invocation.result

    @contextmanager
    def kept_warm(self, name: str, on_change: Callable[[], None]) -> Iterator[None]:
        """The function need not exist yet, and may be replaced meanwhile."""
        self._followers[name].append(on_change)
        self._match_followers(name)
        try:
            yield
        finally:
            self._followers[name].remove(on_change)
            if not self._followers[name]:
                del self._followers[name]
                self._match_followers(name)

    def _match_followers(self, name: str) -> None:
        if (function := self.by_name.get(name)) is not None:
            function.pool.keeps_warm = name in self._followers
            if function.pool.keeps_warm:
                function.pool.warm_up()

    def package_of(self, spec: FunctionSpec) -> bytes:
        package = b"".join(self._group.store.values_under(keys.package_prefix(spec.launch.package.id)))
        if len(package) != spec.launch.package.size_bytes:
            raise Unavailable(f"The code of the function {spec.name} is being replaced. Try again.")
        return package

    async def save(self, spec: FunctionSpec, code: bytes | None = None) -> FunctionSpec:
        """`code` is for a spec with a new package."""
        current = self.by_name.get(spec.name)
        if current is not None and spec.launch == current.spec.launch:
            await self.stage(spec, current.pool, None)
        else:
            async with self.prepared(spec, code) as pool:
                await self.stage(spec, pool, code)
        return self.by_name[spec.name].spec

    @asynccontextmanager
    async def prepared(self, spec: FunctionSpec, code: bytes | None) -> AsyncIterator[Pool]:
        """A new version, checked and unpacked. It is thrown away on leaving, unless it has been saved."""
        runtimes.check(spec.launch)
        current = self.by_name.get(spec.name)
        pool = self._new_pool(spec, Log() if current is None else current.pool.program.log)
        try:
            if code is not None:
                pool.load_package = lambda: code
            await asyncio.shield(pool.unpacked())
            pool.load_package = partial(self.package_of, spec)
            _check_entry_point(pool.program)
            yield pool
        finally:
            if spec.name not in self.by_name or self.by_name[spec.name].pool is not pool:
                pool.retire()

    def stage(self, spec: FunctionSpec, pool: Pool, code: bytes | None) -> asyncio.Future[None]:
        """Invocations that have begun finish on the old version."""
        assert self.changing.locked()
        spec = replace(spec, revision=str(uuid.uuid4()), modified_micros=self.service.clock.now_micros())
        commit = self._group.admit()
        commit.values[keys.FUNCTIONS + spec.name.encode()] = msgpack.encode(spec)
        if code is not None:
            prefix = keys.package_prefix(spec.launch.package.id)
            for start in range(0, len(code), _CHUNK_BYTES):
                commit.values[prefix + keys.pack_position(start)] = code[start : start + _CHUNK_BYTES]
            if spec.name in self.by_name:
                self._discard(self.by_name[spec.name].spec.launch.package)
        commit.on_settled.append(
            lambda is_durable: self._install(spec.name, Function(spec, pool)) if is_durable else None
        )
        return commit.durable()

    async def delete(self, name: str) -> None:
        assert self.changing.locked()
        function, commit = self.find(name), self._group.gathering()
        commit.values[keys.FUNCTIONS + name.encode()] = None
        self._discard(function.spec.launch.package)
        commit.on_settled.append(lambda is_durable: self._install(name, None) if is_durable else None)
        await commit.durable()

    def _new_pool(self, spec: FunctionSpec, log: Log) -> Pool:
        program = Program(spec.name, self.arn(spec.name), spec.launch, self._folder / new_id().hex(), log)
        return Pool(self._host, program, partial(self.package_of, spec))

    def _discard(self, package: Package) -> None:
        self._group.clear(keys.prefix_range(keys.package_prefix(package.id)), package.size_bytes)

    def _install(self, name: str, new: Function | None) -> None:
        old = self.by_name.pop(name, None)
        if new is not None:
            self.by_name[name] = new
            new.pool.schedule()
        if old is not None and (new is None or new.pool is not old.pool):
            for invocation in old.pool.retire():
                if new is not None:
                    new.pool.invoke(invocation)
                elif not invocation.result.done():
                    invocation.result.set_exception(NotFound(f"Function not found: {self.arn(name)}"))
        if old is not None and new is None:
            old.pool.program.log.wake_readers()
        self._match_followers(name)
        for on_change in self._followers.get(name, ()):
            on_change()


def package_for(code: bytes) -> Package:
    packages.check_size(len(code))
    return Package(new_id(), len(code), hashlib.sha256(code).digest())


def _check_entry_point(program: Program) -> None:
    if program.launch.runtime.startswith("provided") and not (program.code / "bootstrap").is_file():
        raise InvalidParameter(
            f"The runtime {program.launch.runtime} needs a file named bootstrap in the zip"
        )

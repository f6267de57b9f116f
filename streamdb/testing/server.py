"""The server behind the fixture: the usual one, with a clock that can be moved and a way to empty it."""

import asyncio
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import uvloop
from fastapi import APIRouter, Query

from streamdb import app
from streamdb.engine.clock import Clock
from streamdb.gateway.endpoint import Endpoint
from streamdb.gateway.rest.routing import new_router
from streamdb.model import limits
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.settings import Settings

_MAX_MOVE_SECONDS = 100 * 365 * 86_400
_STEP_SECONDS = limits.EXPIRY_MAX_AGE_SECONDS // 2
"""TTL spares an item whose time is long past, so a long move must stop on the way."""


class MovableClock(Clock):
    """Both of its hands move together, so that a move is the passing of time and not a jump."""

    def __init__(self) -> None:
        self.ahead_seconds = 0.0
        self._moved = asyncio.Event()
        super().__init__()

    def now_micros(self) -> int:
        return super().now_micros() + round(self.ahead_seconds * MICROS_PER_SECOND)

    def steady_seconds(self) -> float:
        return super().steady_seconds() + self.ahead_seconds

    async def sleep(self, seconds: float) -> None:
        until = self.steady_seconds() + seconds
        while 0 < (left_seconds := until - self.steady_seconds()) <= seconds:
            with suppress(TimeoutError):
                async with asyncio.timeout(left_seconds):
                    await self._moved.wait()

    def move(self, seconds: float) -> None:
        self.ahead_seconds += seconds
        self._moved.set()
        self._moved.clear()


def _routes(node: app.Node, clock: MovableClock) -> APIRouter:
    router, catalog = new_router(None, "/v1/testing", needs_admin=True), node.service.catalog

    @router.get("/clock")
    async def read_clock() -> dict[str, float]:
        return {"now": clock.now_micros() / MICROS_PER_SECOND}

    @router.post("/clock")
    async def advance_clock(seconds: Annotated[float, Query(ge=0, le=_MAX_MOVE_SECONDS)]) -> None:
        steps = 1 + int(seconds // _STEP_SECONDS)
        for _ in range(steps):
            clock.move(seconds / steps)
            await node.runtime.settle("ttl")
        await node.trimmer.trim()

    @router.post("/reset")
    async def reset() -> None:
        functions = node.triggers.functions
        await node.queue.discard_all()
        async with functions.changing:
            for table in list(catalog.by_id.values()):
                await catalog.erase(table)
            for name in list(functions.by_name):
                await functions.delete(name)
        await node.triggers.dead_letters.purge(None)
        await catalog.forget_history()
        clock.move(-clock.ahead_seconds)

    return router


def _greet(endpoint: Endpoint, _authentication_required: bool) -> None:
    print(msgspec.json.encode(endpoint).decode(), flush=True)


def _stop_when_input_ends() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


async def _serve(folder: Path) -> None:
    settings, clock = (
        Settings.model_validate({"data": folder, "port": 0, "min_free_disk": "0"}),
        MovableClock(),
    )
    await app.serve(settings, app.SuppliedKeys(), _greet, clock, lambda node: [_routes(node, clock)])


if __name__ == "__main__":
    logging.basicConfig(format="streamdb: %(message)s")
    threading.Thread(target=_stop_when_input_ends, daemon=True).start()
    uvloop.run(_serve(Path(sys.argv[1])))

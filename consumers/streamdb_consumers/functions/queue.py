"""Asynchronous invocations. An accepted event is durable until it has run, or has become a dead letter."""

import asyncio

from msgspec import Struct, msgpack

from streamdb.engine.catalog import Catalog
from streamdb.model import limits
from streamdb.model.errors import NotFound, Refusal, TooManyRequests
from streamdb.storage import keys
from streamdb_consumers.dead_letters import DeadLetters, Letter, Summary, new_letter_id
from streamdb_consumers.functions.failures import error_of, failure_document
from streamdb_consumers.functions.processes import Result
from streamdb_consumers.functions.registry import Functions

_RETRY_SECONDS = (1, 2)
_PUT_OFF_SECONDS = 5
_TASK_BYTES = 4 * limits.KB


class _Event(Struct, frozen=True):
    id: str
    function: str
    payload: bytes

    @property
    def key(self) -> bytes:
        return keys.QUEUED_EVENTS + self.id.encode()


class EventQueue:
    def __init__(self, catalog: Catalog, functions: Functions, dead_letters: DeadLetters) -> None:
        self._group, self._clock = catalog.group, catalog.clock
        self._functions, self._dead_letters = functions, dead_letters
        self._arrivals: asyncio.Queue[_Event] = asyncio.Queue()
        self._running: dict[_Event, asyncio.Task[None]] = {}
        self._size_bytes = 0
        for stored in self._group.store.values_under(keys.QUEUED_EVENTS):
            self._take_on(msgpack.decode(stored, type=_Event))

    async def add(self, function: str, payload: bytes) -> None:
        if self._size_bytes > limits.QUEUED_EVENTS_BYTES:
            raise TooManyRequests("Too many asynchronous invocations are waiting. Try again.")
        event, commit = (
            _Event(new_letter_id(self._clock.now_micros()), function, payload),
            self._group.admit(),
        )
        commit.values[event.key] = msgpack.encode(event)
        commit.size_bytes += len(payload)
        commit.on_settled.append(lambda is_durable: self._take_on(event) if is_durable else None)
        await commit.durable()

    def _take_on(self, event: _Event) -> None:
        self._size_bytes += len(event.payload) + _TASK_BYTES
        self._arrivals.put_nowait(event)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                event = await self._arrivals.get()
                self._running[event] = tasks.create_task(self._see_through(event))

    async def discard_all(self) -> None:
        commit = self._group.gathering()
        for event, task in list(self._running.items()):
            task.cancel()
            commit.values[event.key] = None
            self._let_go(event)
        await commit.durable()

    async def _see_through(self, event: _Event) -> None:
        while True:
            try:
                await self._settle(event)
                break
            except Refusal:
                await self._clock.sleep(_PUT_OFF_SECONDS)
        self._let_go(event)

    def _let_go(self, event: _Event) -> None:
        del self._running[event]
        self._size_bytes -= len(event.payload) + _TASK_BYTES

    async def _settle(self, event: _Event) -> None:
        try:
            for pause_seconds in (0, *_RETRY_SECONDS):
                await self._clock.sleep(pause_seconds)
                result = await self._functions.invoke(event.function, event.payload)
                if not result.failed:
                    break
            else:
                self._give_up(event, error_of(result), result)
        except NotFound as missing:
            self._give_up(event, missing.message, None)
        commit = self._group.gathering()
        commit.values[event.key] = None
        await commit.durable()

    def _give_up(self, event: _Event, error: str, last: Result | None) -> None:
        attempts, now_micros = 0 if last is None else 1 + len(_RETRY_SECONDS), self._clock.now_micros()
        summary = Summary(
            event.id, event.function, None, now_micros, "RetryAttemptsExhausted", error, 1, attempts
        )
        arn = self._functions.arn(event.function)
        failure = failure_document(arn, summary.condition, attempts, last, now_micros)
        self._dead_letters.stage(Letter(summary, event.payload, failure))

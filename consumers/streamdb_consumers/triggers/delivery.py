"""A trigger at work. One task reads and decides, and each busy lane has a task that calls the function.

Pausing, redeploying and changing settings all take effect between two calls, and keep what has been read.
So they lose no record and repeat none.
"""

import asyncio
import math
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from streamdb.api import Service
from streamdb.engine.consumers import Consumer
from streamdb.engine.pacing import Pacer
from streamdb.engine.table import Table
from streamdb.expressions.patterns import Matcher, compile_patterns
from streamdb.model import limits
from streamdb.model.errors import Refusal
from streamdb.model.triggers import TriggerSettings, TriggerSpec
from streamdb_consumers.dead_letters import DeadLetters
from streamdb_consumers.functions.processes import Result, Withdrawn
from streamdb_consumers.functions.registry import Functions
from streamdb_consumers.triggers.calls import Call, Moment, next_call
from streamdb_consumers.triggers.feeds import Feed
from streamdb_consumers.triggers.lanes import Lane
from streamdb_consumers.triggers.letters import letter_for
from streamdb_consumers.triggers.progress import Progress
from streamdb_consumers.triggers.responses import judge
from streamdb_consumers.triggers.windows import Window

_PUBLIC_ERROR = "The function is failing: see `streamdb trigger list`"
"""A function's own error may hold secrets, and the list of consumers needs no key."""


@dataclass
class Shared:
    """By all triggers."""

    service: Service
    functions: Functions
    dead_letters: DeadLetters
    is_stopping: bool = False


class Delivery:
    def __init__(self, shared: Shared, table: Table, consumer: Consumer, may_repeat: bool) -> None:
        self._shared, self._table, self._consumer, self._clock = shared, table, consumer, table.clock
        self._may_repeat = may_repeat
        self._progress = Progress(consumer)
        self._feeds: dict[int, Feed] = {}
        self._table_spec = table.spec
        self._spec = table.spec.trigger(consumer.spec.id)
        self._matches = _matcher(self._spec.settings.filters)
        self._warmth = ExitStack()
        self._held_bytes: dict[int, int] = {}
        self._alarm: asyncio.Task[None] | None = None
        self._alarm_seconds = math.inf
        self._failing: set[Lane] = set()
        self.last_call_failed = self.has_called = False

    @property
    def problem(self) -> str | None:
        return next((lane.problem for lane in self._failing), None)

    @property
    def is_busy(self) -> bool:
        return any(lane.is_busy for feed in self._feeds.values() for lane in feed.lanes)

    async def run(self) -> None:
        """Until it is stale or its stream has ended, and its calls are over."""
        self._consumer.error = None
        with self._table.watched() as self._changed, self._warmth:
            self._keep_function_warm()
            async with asyncio.TaskGroup() as self._tasks:
                while self._progress.cursors and not self._progress.is_stale:
                    self._changed.clear()
                    await (asyncio.sleep(0) if await self._take_turn() else self._changed.wait())
                if self._alarm is not None:
                    self._alarm.cancel()

    async def _take_turn(self) -> bool:
        """Returns whether there may be more to do at once."""
        if self._table.spec is not self._table_spec:
            self._take_on_changes()
        has_more, pacer = False, Pacer()
        for number in self._progress.cursors:
            if self._may_call:
                has_more |= self._tend(self._feeds.get(number) or self._new_feed(number))
            if pacer.is_due():
                await pacer.pause()
        return has_more

    def _take_on_changes(self) -> None:
        self._table_spec, earlier = self._table.spec, self._spec
        self._spec = self._table.spec.trigger(earlier.id)
        if self._spec.function != earlier.function:
            self._keep_function_warm()
        if self._spec != earlier:
            self._matches = _matcher(self._spec.settings.filters)
            self._hurry()

    def _keep_function_warm(self) -> None:
        self._warmth.close()
        self._warmth.enter_context(self._shared.functions.kept_warm(self._spec.function, self._hurry))

    def _hurry(self) -> None:
        for lane in self._failing:
            lane.hurry()
        self._changed.set()

    # Reading and deciding.

    def _new_feed(self, number: int) -> Feed:
        cursor = self._progress.cursors[number]
        feed = Feed(self._shared.service, self._table, self._spec, number, cursor, self._may_repeat)
        feed.window = self._progress.stored_window(number)
        self._feeds[number] = feed
        return feed

    def _tend(self, feed: Feed) -> bool:
        """Returns whether there may be more to do for it at once."""
        if self._spec.ends is None and feed.is_quiet:
            return False
        if not feed.is_dealt_for(self._spec.settings) and not any(lane.is_busy for lane in feed.lanes):
            for lane in feed.lanes:
                self._note_health(lane, is_failing=False)
            feed.deal_again(self._spec.settings, self._matches)
        self._held_bytes[feed.number] = feed.size_bytes
        slices_left = feed.slices_due()
        while slices_left and self._read(feed):
            slices_left -= 1
        for lane in feed.lanes:
            if not lane.is_busy and (call := self._due_call(feed, lane)) is not None:
                lane.is_busy = True
                self._tasks.create_task(self._work(feed, lane, call, self._spec))
        if feed.successors is not None and feed.is_settled:
            self._progress.advance(feed.number, feed.successors)
            if feed.was_cut_short:
                self._consumer.edit().failure = "Its stream ended before its snapshot was complete"
            del self._feeds[feed.number], self._held_bytes[feed.number]
            return True
        self._progress.advance(feed.number, {feed.number: feed.checkpoint()})
        return slices_left == 0 and feed.has_unread

    @property
    def _may_call(self) -> bool:
        is_held = self._consumer.checkpoint.staged.paused or self._shared.is_stopping
        return not (is_held or self._progress.is_stale) and self._table.spec is self._table_spec

    def _may_read(self, feed: Feed) -> bool:
        is_within_budget = sum(self._held_bytes.values()) < limits.TRIGGER_BUFFER_BYTES or not feed.size_bytes
        return is_within_budget and feed.has_room(self._spec.settings)

    def _read(self, feed: Feed) -> bool:
        left = None if self._spec.ends is None else feed.end_at(self._spec.ends)
        if not (feed.has_unread and self._may_read(feed)):
            return False
        has_read = feed.read(
            min(left or limits.SLICE_ROWS, limits.SLICE_ROWS), self._matches, self._spec.settings.local_only
        )
        self._held_bytes[feed.number] = feed.size_bytes
        if self._spec.ends is not None:
            feed.end_at(self._spec.ends)
        return has_read

    def _due_call(self, feed: Feed, lane: Lane) -> Call | None:
        settings = self._spec.settings
        if (feed.window is None and not lane.records) or not feed.is_dealt_for(settings):
            return None
        times = self._clock.now_micros(), self._clock.steady_seconds()
        due = next_call(feed, lane, Moment(settings, self._progress.rewinds, *times, self._may_read(feed)))
        if due is None or isinstance(due, Call):
            return due
        if times[1] + due < self._alarm_seconds - 0.001:
            self._set_alarm(due)
        return None

    def _set_alarm(self, seconds: float) -> None:
        async def ring() -> None:
            await self._clock.sleep(alarm_seconds - self._clock.steady_seconds())
            self._alarm_seconds = math.inf
            self._changed.set()

        if self._alarm is not None:
            self._alarm.cancel()
        alarm_seconds = self._alarm_seconds = self._clock.steady_seconds() + seconds
        self._alarm = self._tasks.create_task(ring())

    # Calling.

    async def _work(self, feed: Feed, lane: Lane, call: Call | None, spec: TriggerSpec) -> None:
        while call is not None:
            try:
                await self._make(feed, lane, call, spec)
            except Refusal as refusal:
                self.last_call_failed = True
                lane.put_off(refusal.message, self._clock.steady_seconds())
            self._changed.set()
            if self._progress.is_stale:
                break
            self._note_health(lane, is_failing=lane.problem is not None)
            self._held_bytes[feed.number] = feed.size_bytes
            self._progress.advance(feed.number, {feed.number: feed.checkpoint()})
            call = self._due_call(feed, lane) if self._may_call and not call.is_too_old else None
            spec = self._spec
        lane.is_busy = False

    def _note_health(self, lane: Lane, is_failing: bool) -> None:
        (self._failing.add if is_failing else self._failing.discard)(lane)
        self._consumer.error = _PUBLIC_ERROR if self._failing else None

    async def _make(self, feed: Feed, lane: Lane, call: Call, spec: TriggerSpec) -> None:
        """A call may wait for a process, and is withdrawn if it is out of date by then."""

        def is_wanted() -> bool:
            return self._may_call and self._spec is spec

        if not call.is_too_old:
            event = call.event(feed.source_arn)
            with suppress(Withdrawn):
                result = await self._shared.functions.invoke(spec.function, event, is_wanted=is_wanted)
                if not self._progress.is_stale:
                    self._conclude(feed, lane, call, result, spec.settings)
        elif is_wanted():
            self._give_up(feed, lane, call, None)

    def _conclude(
        self, feed: Feed, lane: Lane, call: Call, result: Result, settings: TriggerSettings
    ) -> None:
        count = len(call.records)
        records = [record.json for record in call.records]
        verdict = judge(result, records, settings.reports_failures and count > 0, bool(call.window and count))
        self.has_called, self.last_call_failed = True, verdict.error is not None
        if call.window is not None and verdict.state is not None and verdict.handled_count:
            self._set_window(feed, replace(call.window, state=verdict.state))
        if verdict.error is None:
            self._finish(feed, lane, call)
        elif lane.fail(count, verdict.handled_count, verdict.error, settings, self._clock.steady_seconds()):
            rest = Call(call.records[verdict.handled_count :], feed.window or call.window)
            self._give_up(feed, lane, rest, result)

    def _give_up(self, feed: Feed, lane: Lane, call: Call, last: Result | None) -> None:
        arn = self._shared.functions.arn(self._spec.function)
        letter = letter_for(self._table, self._spec, arn, feed, lane, call, last)
        self._progress.depend_on(self._shared.dead_letters.stage(letter))
        self._finish(feed, lane, call)

    def _finish(self, feed: Feed, lane: Lane, call: Call) -> None:
        lane.finish(len(call.records))
        if not call.records:
            self._set_window(feed, None)

    def _set_window(self, feed: Feed, window: Window | None) -> None:
        feed.window = window
        self._progress.store_window(feed.number, window)


def _matcher(filters: tuple[str, ...]) -> Matcher | None:
    return compile_patterns(filters) if filters else None

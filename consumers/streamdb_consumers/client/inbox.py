"""Where the feed's thread leaves events for the user's loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from streamdb_consumers.client.api import Api, StreamdbError, table_path
from streamdb_consumers.client.feed import Event, Feed
from streamdb_consumers.client.membership import Membership

Delivery = tuple[Membership | None, list[Event]]

# The server bounds what a member of a group is sent. Anyone else holds it back by not reading.
_LONE_DELIVERIES = 16


class Inbox:
    def __init__(self, endpoint: str, table: str, key: str | None, parameters: Mapping[str, Any]) -> None:
        self.closed = False
        self._endpoint, self._table, self._key, self._parameters = endpoint, table, key, dict(parameters)
        self._memberships: list[Membership] = []
        """The last is the current one. An earlier one may still be held for a change in hand."""
        self._deliveries: deque[Delivery | StreamdbError] = deque()
        self._changed = threading.Condition()
        self._wake_event_loop: Callable[[], object] | None = None
        self._feed = Feed(endpoint, key, table, self._parameters, resumes="group" not in parameters)
        self._feed.start(self)

    @property
    def _membership(self) -> Membership | None:
        return self._memberships[-1] if self._memberships else None

    # The feed's side.

    def connected(self, greeting: dict[str, Any]) -> None:
        self._parameters["table_id"] = greeting["table_id"]
        if "member" in greeting:
            path = table_path(self._table, "consumers", self._parameters["group"], "ack")
            terms = (self._parameters["prefetch"], self._parameters["lease_seconds"])
            api = Api(self._endpoint, self._key)
            joined = Membership(api, path, greeting["member"], *terms, self._feed.hang_up)
            self._memberships = [*(each for each in self._memberships if each.is_active), joined]
            if self.closed:
                joined.leave()

    def received(self, events: list[Event]) -> None:
        with self._changed:
            if self._membership is None:
                self._changed.wait_for(lambda: len(self._deliveries) < _LONE_DELIVERIES or self.closed)
            self._put((self._membership, events))

    def disconnected(self, error: StreamdbError) -> bool:
        if self._membership is not None:
            self._membership.wind_down()
        if not error.is_temporary:
            self._put(error)
        return error.is_temporary

    def _put(self, delivery: Delivery | StreamdbError) -> None:
        with self._changed:
            self._deliveries.append(delivery)
            self._changed.notify_all()
            wake, self._wake_event_loop = self._wake_event_loop, None
        if wake is not None:
            with suppress(RuntimeError):  # The loop has been closed.
                wake()

    # The user's side.

    def take(self) -> Delivery:
        with self._changed:
            self._changed.wait_for(lambda: self._deliveries)
            delivery = self._deliveries.popleft()
            self._changed.notify_all()
        if isinstance(delivery, StreamdbError):
            raise delivery
        return delivery

    async def take_async(self) -> Delivery:
        """It always yields, so that a backlog does not starve other tasks."""
        arrived, loop = asyncio.Event(), asyncio.get_running_loop()
        with self._changed:
            is_empty = not self._deliveries
            if is_empty:
                self._wake_event_loop = lambda: loop.call_soon_threadsafe(arrived.set)
        await (arrived.wait() if is_empty else asyncio.sleep(0))
        return self.take()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._put((None, []))
        self._feed.stop()
        for membership in self._memberships:
            membership.leave()

"""What a lane should do next: call the function, give up on old records, or wait."""

import math
from itertools import takewhile

from msgspec import Struct

from streamdb.model import limits
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.model.triggers import TriggerSettings
from streamdb_consumers.triggers.feeds import Feed
from streamdb_consumers.triggers.lanes import Lane, Record
from streamdb_consumers.triggers.windows import Window

_ENVELOPE_BYTES = 2 * limits.KB
# With a backlog, a batch is filled before it goes. A filter that passes little must not hold it up for long.
_FILLING_SECONDS = 0.05
_SPARE_SECONDS = 5
"""A batch window ends this long before a record would be too old."""


class Call(Struct, frozen=True):
    """With a window and no records, it is that window's final call."""

    records: list[Record]
    window: Window | None = None
    is_too_old: bool = False

    def event(self, source_arn: str) -> bytes:
        return event_of([record.json for record in self.records], self.window, source_arn)


def event_of(records: list[bytes], window: Window | None, source_arn: str) -> bytes:
    more = b"" if window is None else window.event_members(source_arn, is_final=not records)
    return b'{"Records":[%b]%b}' % (b",".join(records), more)


class Moment(Struct, frozen=True):
    settings: TriggerSettings
    rewinds: int
    micros: int
    steady_seconds: float
    may_read: bool
    """Whether the feed has room for more records."""

    def seconds_to_live(self, time_micros: int) -> float:
        return (self.settings.max_age_seconds or math.inf) - (self.micros - time_micros) / MICROS_PER_SECOND

    def is_too_old(self, time_micros: int) -> bool:
        return self.seconds_to_live(time_micros) < 0


def next_call(feed: Feed, lane: Lane, now: Moment) -> Call | float | None:
    """A call that is due, or the seconds until one will be, or None if only news can bring one."""
    if lane.retry_at_seconds > now.steady_seconds:
        return lane.retry_at_seconds - now.steady_seconds
    window = feed.window
    if window is not None and _is_over(window, feed, lane, now):
        return Call([], window, is_too_old=lane.problem is not None and now.is_too_old(window.end_micros))
    if not lane.records:
        if window is None or now.micros >= window.end_micros:
            return None
        return (window.end_micros - now.micros) / MICROS_PER_SECOND

    state_bytes = 0 if window is None else len(window.state)
    records = lane.next_batch(now.settings.batch_size, limits.PAYLOAD_BYTES - _ENVELOPE_BYTES - state_bytes)
    first = records[0]
    if now.is_too_old(first.time_micros):
        return Call(list(takewhile(lambda record: now.is_too_old(record.time_micros), records)), None, True)
    if length_seconds := now.settings.tumbling_window_seconds:
        shard = feed.shard_at(first.position)
        window = window or Window.around(first.time_micros, length_seconds, shard.id, now.rewinds)
        end_micros, end_position = window.end_micros, shard.closed_at or records[-1].position
        records = list(
            takewhile(lambda r: r.time_micros < end_micros and r.position <= end_position, records)
        )

    is_full = len(records) < len(lane.records) or len(records) == now.settings.batch_size
    if not (is_full or lane.is_retrying or feed.successors is not None or not now.may_read):
        patience_seconds = now.settings.batch_window_seconds or (_FILLING_SECONDS if feed.has_unread else 0)
        left_seconds = first.read_seconds + patience_seconds - now.steady_seconds
        if (left_seconds := min(left_seconds, now.seconds_to_live(first.time_micros) - _SPARE_SECONDS)) > 0:
            return left_seconds
    return Call(records, window)


def _is_over(window: Window, feed: Feed, lane: Lane, now: Moment) -> bool:
    if window.is_overfull or not now.settings.tumbling_window_seconds:
        return True
    if lane.records:
        first = lane.records[0]
        return first.time_micros >= window.end_micros or feed.shard_at(first.position).id != window.shard_id
    return feed.successors is not None or (now.micros >= window.end_micros and not feed.awaits_commit)

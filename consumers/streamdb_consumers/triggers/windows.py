"""Tumbling windows: the state that a function carries from one batch to the next."""

from msgspec import Raw, Struct, json

from streamdb.model import limits
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb_consumers.functions.failures import iso_time


class Window(Struct, frozen=True):
    """It is stored in the commit of the checkpoint that it belongs to."""

    start_micros: int
    end_micros: int
    shard_id: str
    rewinds: int
    """The checkpoint's. After a rewind, a stored window is void."""
    state: bytes = b"{}"

    @classmethod
    def around(cls, time_micros: int, length_seconds: int, shard_id: str, rewinds: int) -> "Window":
        length_micros = length_seconds * MICROS_PER_SECOND
        start_micros = time_micros - time_micros % length_micros
        return cls(start_micros, start_micros + length_micros, shard_id, rewinds)

    @property
    def is_overfull(self) -> bool:
        return len(self.state) > limits.WINDOW_STATE_BYTES

    def event_members(self, source_arn: str, is_final: bool) -> bytes:
        """To follow `Records` in an event."""
        members = {
            "window": {
                "start": iso_time(self.start_micros, "seconds"),
                "end": iso_time(self.end_micros, "seconds"),
            },
            "state": Raw(self.state),
            "shardId": self.shard_id,
            "eventSourceARN": source_arn,
            "isFinalInvokeForWindow": is_final,
            "isWindowTerminatedEarly": self.is_overfull,
        }
        return b"," + json.encode(members)[1:-1]

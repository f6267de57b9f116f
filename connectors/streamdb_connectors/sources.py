"""What an origin of messages must do. The entry points `streamdb.sources` name one class for each scheme."""

from msgspec import Struct

from streamdb_connectors.sinks import End

Offsets = dict[int, int]
"""By the origin's partitions: where the next message is, or would be."""


class Incoming(Struct, gc=False):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


class Source(End):
    async def read(self, offsets: Offsets) -> tuple[list[Incoming], Offsets]:
        """Wait a moment for messages. Also returns the offsets after them. A new partition is read whole."""
        raise NotImplementedError

    async def end_offsets(self) -> Offsets:
        raise NotImplementedError

    def lag(self, offsets: Offsets) -> int:
        """As of the last read."""
        raise NotImplementedError

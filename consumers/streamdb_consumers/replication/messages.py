"""What regions say to each other, in MessagePack."""

from msgspec import Struct

from streamdb.model.replication import Facts


class Row(Struct, array_like=True, gc=False):
    """An item's state after a write. A deleted one has no JSON."""

    key_json: bytes
    json: bytes
    size_bytes: int
    time_micros: int
    origin: str
    written_micros: int
    """By the sender's log. It is later than the version for an expiry, and for what is passed on."""
    replaced_micros: int
    """The writer had seen the item up to this time. A later version that it beats is a conflict."""
    author: str
    """The region that made the write. An expiry's `origin` is that of the version that expired."""

    @property
    def rank(self) -> tuple[int, str, bool]:
        return self.time_micros, self.origin, not self.json


class Message(Struct, tag=True, kw_only=True):
    sender: str = ""
    receiver: str = ""


class Hello(Message, kw_only=True):
    table: str | None = None


class Welcome(Struct):
    peers: list[str]
    has_table: bool


class AboutTable(Message, kw_only=True):
    table: str
    global_id: bytes


class Gossip(AboutTable, kw_only=True):
    """Every word about a table passes its facts on, unless the receiver is known to have them."""

    digest: bytes
    facts: Facts | None


class News(Struct):
    digest: bytes
    facts: Facts | None
    is_accepted: bool = False


class Delivery(Gossip, kw_only=True):
    source_id: bytes
    target_id: bytes
    rows: list[Row]
    is_repair: bool = False
    id: int = 0
    follows: int = 0
    """The id of an earlier delivery that is still on its way."""
    clock_micros: int = 0
    epoch: bytes = b""
    closed_micros: int = 0
    stable_micros: int = 0
    has_seeded: bool = False
    """Whether the link's snapshot is all there."""


class Drain(AboutTable, kw_only=True):
    """Asks that the receiver's writes reach its peers. If final: the sender alone, and no more writes."""

    is_final: bool
    facts: Facts = {}
    """After a departure, the receiver must hand the departed region's writes over too."""


class Leave(AboutTable, kw_only=True):
    """Asks the receiver to remove the sender's replica."""


class AskConflicts(AboutTable, kw_only=True):
    max_count: int


class AskDigests(AboutTable, kw_only=True):
    boundaries: list[bytes]
    """Hashes, as in stored keys. There is one range fewer."""


class AskRange(AboutTable, kw_only=True):
    start: bytes
    end: bytes
    after_key_json: bytes | None


class AskRows(AboutTable, kw_only=True):
    keys_json: list[bytes]


AnyMessage = Hello | Gossip | Delivery | Drain | Leave | AskConflicts | AskDigests | AskRange | AskRows

"""What a destination must do. The entry points `streamdb.sinks` name one class for each URL scheme."""

from typing import ClassVar
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct
from pydantic import BaseModel, ConfigDict

from streamdb.model import limits


class Message(Struct, gc=False):
    """One change, in the connector's format."""

    id: bytes
    """The same each time that it is delivered."""
    key: bytes
    """The item's primary key, as JSON whose bytes never vary."""
    value: bytes
    """JSON on one line."""
    is_delete: bool


class Delivery(Struct, frozen=True):
    """Names all that is written between two commits."""

    run: int
    """It rises when the connector is rewound."""
    number: int
    """It rises with each that is committed."""
    time_seconds: int
    """Of its first attempt."""
    attempt: int
    """Attempts may differ in their messages. It is a time in seconds too, but no two have the same."""


class Options(BaseModel):
    """Values arrive as text. Declare secrets as `SecretStr`, which keeps them out of listings and errors."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class TryAgain(Exception):
    """For `write` to raise. It gets the same messages again, until they become a dead letter."""

    def __init__(self, reason: str, after_seconds: float | None = None) -> None:
        super().__init__(reason)
        self.after_seconds = after_seconds


class Unwanted(Exception):
    """The destination has asked for no more. The connector pauses."""


class Lost(Exception):
    """Going on would skip or repeat something. The connector fails, until it is rewound."""


class End:
    """A connector's far end. After any other exception it is closed, and a new one takes over.

    Its methods run on the server's event loop, so they must not block.
    """

    options_type: ClassVar[type[Options]] = Options
    identity: str | None = None
    """For `open` to set, to what would differ if the far end were deleted and made anew."""

    def __init__(self, name: str, unique_name: str, url: str, format: str, options: Options) -> None:
        self.name, self.format, self.options = name, format, options
        self.unique_name = unique_name
        """It differs from that of any other connector, anywhere."""
        self.url: SplitResult = urlsplit(url)

    @classmethod
    def shown_url(cls, url: SplitResult) -> str:
        """Without what may be secret."""
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    @classmethod
    def generated_options(cls) -> dict[str, str]:
        """Defaults that are made once, and shown only to the connector's creator."""
        return {}

    async def open(self) -> None:
        """Connect, and raise if that shows anything to be wrong."""

    async def check(self) -> None:
        """More checks, after `open`, when the connector is created or updated."""

    async def close(self) -> None:
        """Also after an `open` that failed."""


class Sink(End):
    """It gets every change at least once, in order for each partition key."""

    is_exactly_once: ClassVar[bool] = False
    """Whether nothing shows before `commit`, and `committed_attempt` can tell afterwards."""
    write_count: int = limits.SLICE_ROWS
    """The most messages in one `write`."""
    commit_bytes: int = 0
    """A commit follows once this much has been written, or there is no more and it has lingered."""
    linger_seconds: float = 0
    retries: int = 30

    async def write(self, messages: list[Message]) -> None:
        raise NotImplementedError

    async def commit(self, delivery: Delivery) -> None:
        """Once it returns, what was written is never offered again."""

    async def committed_attempt(self, delivery: Delivery) -> int | None:
        """Which attempt of this run and number the destination has, if any. At most one may ever land."""
        raise NotImplementedError

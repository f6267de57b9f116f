"""What the catalog records about a trigger, which Lambda calls an event source mapping."""

from typing import Any, Literal

from msgspec import Struct

from streamdb.model.changes import ViewType

Start = Literal["latest", "oldest", "snapshot"]

TRIGGER_PREFIX = "trigger:"


class TriggerSettings(Struct, frozen=True):
    """With Lambda's defaults. None stands for no limit."""

    batch_size: int = 100
    batch_window_seconds: int = 0
    lanes: int = 1
    max_retries: int | None = None
    max_age_seconds: int | None = None
    bisects: bool = False
    reports_failures: bool = False
    tumbling_window_seconds: int = 0
    filters: tuple[str, ...] = ()
    local_only: bool = False
    """Not Lambda's: whether to skip what was written in other regions."""


class TriggerSpec(Struct, frozen=True):
    id: bytes
    function: str
    stream_label: str
    view_type: ViewType
    start: Start
    modified_micros: int
    settings: TriggerSettings = TriggerSettings()
    tags: dict[str, str] = {}
    echoed: dict[str, Any] = {}
    """Members of Lambda's API that mean something on AWS only."""
    ends: dict[int, int] | None = None
    """Once its stream is disabled: the last position in each partition that was open then."""

    @property
    def consumer_name(self) -> str:
        return f"{TRIGGER_PREFIX}{self.function}:{self.id[:4].hex()}"

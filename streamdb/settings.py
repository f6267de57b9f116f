"""The server's settings, and their defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from streamdb.model.limits import MB
from streamdb.model.quantities import parse_bytes, parse_seconds

REGION_PATTERN = r"^[a-z0-9-]{1,64}$"

Seconds = Annotated[float, BeforeValidator(parse_seconds)]
Bytes = Annotated[int, BeforeValidator(parse_bytes)]


def _at_least(least: float, written: str) -> AfterValidator:
    def check(value: float) -> float:
        if value < least:
            raise ValueError(f"it must be at least {written}")
        return value

    return AfterValidator(check)


def _written(default: str) -> Any:
    """A default as a user would write it, which is how `--help` shows it."""
    return Field(default, validate_default=True)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    data: Path = Path("streamdb-data")
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65_535)
    region: str = Field("us-east-1", pattern=REGION_PATTERN)
    auth: Literal["auto", "required"] = "auto"
    stream_retention: Annotated[Seconds, _at_least(1, "1s")] = _written("24h")
    cache_size: Annotated[Bytes, _at_least(16 * MB, "16MB"), Field(lt=2**63)] = _written("512MB")
    min_free_disk: Bytes = _written("256MB")
    stall_timeout: Annotated[Seconds, _at_least(0.1, "100ms")] = _written("10s")
    shard_lifetime: Annotated[Seconds, _at_least(1, "1s")] = _written("4h")
    consumer_log_budget: Bytes = _written("10GB")
    index_delay: Seconds = _written("0s")
    index_max_lag: int = Field(100_000, ge=1)
    split_size: Annotated[Bytes, _at_least(1024, "1KB")] = _written("10GB")
    split_heat: int = Field(1000, ge=1)
    split_heat_period: Annotated[Seconds, _at_least(0.1, "100ms")] = _written("5m")
    max_handlers: int = Field(64, ge=1)
    max_clock_skew: Annotated[Seconds, _at_least(1, "1s")] = _written("1m")
    peer: list[str] = []
    """Each is `REGION=URL`."""

"""The server's settings, and their defaults."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from streamdb.model.limits import KB, MB

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_BYTES = {"b": 1, "kb": KB, "mb": MB, "gb": KB * MB, "kib": KB, "mib": MB, "gib": KB * MB}


def _quantity(text: object, units: dict[str, float] | dict[str, int], example: str) -> object:
    if not isinstance(text, str):
        return text
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if match is None or (match[2] not in units and match[0] != "0"):
        raise ValueError(f"give a number and a unit ({', '.join(units)}), such as {example}")
    return round(float(match[1]) * units.get(match[2], 0), None if units is _BYTES else 3)


Seconds = Annotated[float, BeforeValidator(lambda text: _quantity(text, _SECONDS, "30s or 24h"))]
Bytes = Annotated[int, BeforeValidator(lambda text: _quantity(text, _BYTES, "512MB"))]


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
    region: str = Field("us-east-1", pattern=r"^[a-z0-9-]{1,64}$")
    auth: Literal["auto", "required"] = "auto"
    stream_retention: Annotated[Seconds, _at_least(1, "1s")] = _written("24h")
    cache_size: Annotated[Bytes, _at_least(16 * MB, "16MB"), Field(lt=2**63)] = _written("512MB")
    min_free_disk: Bytes = _written("256MB")
    stall_timeout: Annotated[Seconds, _at_least(0.1, "100ms")] = _written("10s")

"""Durations, sizes and times as people write them."""

import re
from collections.abc import Mapping
from datetime import datetime

from streamdb.model.limits import KB, MB
from streamdb.model.tables import MICROS_PER_SECOND

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_BYTES = {"b": 1, "kb": KB, "mb": MB, "gb": KB * MB, "kib": KB, "mib": MB, "gib": KB * MB}
_NUMBER = r"\d{1,12}(?:\.\d+)?"


def _quantity(text: str, units: Mapping[str, float], example: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}) ?([a-z]*)", text.strip().lower())
    if match is None or (match[2] not in units and match[0] != "0"):
        raise ValueError(f"give a number and a unit ({', '.join(units)}), such as {example}")
    return float(match[1]) * units.get(match[2], 0)


def parse_seconds(text: str) -> float:
    return _quantity(text, _SECONDS, "30s or 24h")


def parse_bytes(text: str) -> int:
    return round(_quantity(text, _BYTES, "512MB"))


def parse_time_micros(text: str, now_micros: int) -> int:
    """An ISO 8601 time with its zone, seconds since the epoch, or a duration and `ago`."""
    if text.endswith("ago"):
        return now_micros - round(parse_seconds(text.removesuffix("ago")) * MICROS_PER_SECOND)
    if re.fullmatch(_NUMBER, text):
        return round(float(text) * MICROS_PER_SECOND)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError('give a time such as 2025-01-31T12:00:00Z or "10m ago"') from None
    if time.tzinfo is None:
        raise ValueError("the time needs a zone, such as Z or +01:00")
    return round(time.timestamp() * MICROS_PER_SECOND)

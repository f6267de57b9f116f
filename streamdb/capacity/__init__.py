"""Capacity units: what DynamoDB would charge for a read or a write."""

from streamdb.model.limits import KB


def read_units(size_bytes: int, consistent: bool | None) -> float:
    units = max(1, -(-size_bytes // (4 * KB)))
    return float(units) if consistent else units / 2


def write_units(size_bytes: int) -> float:
    return float(max(1, -(-size_bytes // KB)))

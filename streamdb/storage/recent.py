"""The values that were read or written lately. A dict finds one in a tenth of RocksDB's time."""

from collections.abc import Mapping

_ENTRY_OVERHEAD_BYTES = 160


class RecentValues:
    """When it is full it starts again empty. A miss is cheap, so nothing cleverer would pay for itself."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._size_bytes = 0
        self._values: dict[bytes, bytes] = {}
        self.get = self._values.get

    def note(self, values: Mapping[bytes, bytes | None]) -> None:
        known, size_bytes = self._values, self._size_bytes
        for key, value in values.items():
            if (replaced := known.pop(key, None)) is not None:
                size_bytes -= len(key) + len(replaced) + _ENTRY_OVERHEAD_BYTES
            if value is not None:
                known[key] = value
                size_bytes += len(key) + len(value) + _ENTRY_OVERHEAD_BYTES
        self._size_bytes = size_bytes
        if size_bytes > self._max_bytes:
            self.forget_all()

    def forget_all(self) -> None:
        self._values.clear()
        self._size_bytes = 0

"""The engine's only source of time, so that a test can replace it."""

import asyncio
import logging
import time

from streamdb.model import limits
from streamdb.model.tables import MICROS_PER_SECOND

logger = logging.getLogger(__name__)

# Either counts the time that the machine was suspended: the first on Linux, the second on macOS.
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_JUMP_SECONDS = 0.5


class Clock:
    def __init__(self) -> None:
        self._offset_seconds = self._offset()
        self._distrusted_until = 0.0

    def now_micros(self) -> int:
        return time.time_ns() // 1000

    def steady_seconds(self) -> float:
        return time.clock_gettime(_STEADY_CLOCK)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def distrusted_seconds(self) -> float:
        """How much longer nothing may be deleted for its age. A jump gives an operator time to undo it."""
        offset = self._offset()
        if abs(jump_seconds := offset - self._offset_seconds) > _JUMP_SECONDS:
            self._distrusted_until = self.steady_seconds() + limits.CLOCK_JUMP_PAUSE_SECONDS
            logger.warning(
                "The clock jumped by %+.1f s. Expiry and trimming pause for %d minutes.",
                jump_seconds,
                limits.CLOCK_JUMP_PAUSE_SECONDS // 60,
            )
        self._offset_seconds = offset
        return max(0, self._distrusted_until - self.steady_seconds())

    def _offset(self) -> float:
        """Read again if the process was paused between the two clocks."""
        while True:
            before = self.steady_seconds()
            offset = self.now_micros() / MICROS_PER_SECOND - before
            if self.steady_seconds() - before < _JUMP_SECONDS / 10:
                return offset

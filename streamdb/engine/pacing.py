"""Long work shares the event loop in slices of about a millisecond."""

import asyncio
import time

_SLICE_SECONDS = 0.001


class Pacer:
    def __init__(self) -> None:
        self._slice_end = time.monotonic() + _SLICE_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() > self._slice_end

    async def pause(self) -> None:
        await asyncio.sleep(0)
        self._slice_end = time.monotonic() + _SLICE_SECONDS

    async def pause_if_due(self) -> None:
        if self.is_due():
            await self.pause()

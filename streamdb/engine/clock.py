"""The engine's only source of time, so that a test can replace it."""

import asyncio
import time


class Clock:
    def now_micros(self) -> int:
        return time.time_ns() // 1000

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

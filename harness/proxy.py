"""A TCP proxy on loopback that stands for a long or an unreliable link."""

import asyncio
import random
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress

_CHUNK_BYTES = 2**20


class Proxy:
    def __init__(self, target_port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        self.target_port = target_port
        self.delay_seconds = 0.0
        """In each direction."""
        self.break_chance = 0.0
        """That a connection breaks in the middle of any one chunk."""
        self.passes: Callable[[bytes, bool], bool] = lambda _chunk, _is_request: True
        """Sees each chunk. If it says no, the connection breaks before it."""
        self._random = random.Random(1)
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        self._loop, self._stopped = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener, tls), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    def _run(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        async def serve() -> None:
            server = await asyncio.start_server(self._join, sock=listener, ssl=tls, limit=_CHUNK_BYTES)
            await self._stopped.wait()
            server.close()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(
                "127.0.0.1", self.target_port, limit=_CHUNK_BYTES
            )
            await asyncio.gather(
                self._pass_on(reader, far_writer, True), self._pass_on(far_reader, writer, False)
            )
        writer.close()

    async def _pass_on(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_request: bool
    ) -> None:
        chunks: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def receive() -> None:
            with suppress(OSError):
                while chunk := await reader.read(_CHUNK_BYTES):
                    chunks.put_nowait((self._loop.time() + self.delay_seconds, chunk))
            chunks.put_nowait((0, b""))

        receiving = asyncio.create_task(receive())
        try:
            while True:
                due, chunk = await chunks.get()
                await asyncio.sleep(due - self._loop.time())
                if not chunk or not self.passes(chunk, is_request):
                    return
                if self._random.random() < self.break_chance:
                    writer.write(chunk[: len(chunk) // 2])
                    return
                writer.write(chunk)
                await writer.drain()
        finally:
            receiving.cancel()
            writer.close()

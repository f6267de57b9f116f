"""The way to FastAPI: uvicorn's own protocol, on the connection's transport."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamdb.gateway.messages import Request


class AsgiLane(HttpToolsProtocol):
    """It gets one whole request at a time. The connection keeps the timers, and closes at shutdown."""

    _answered: asyncio.Future[None] | None = None

    def attach(self, transport: asyncio.Transport) -> None:
        self.connection_made(transport)
        self.connections.discard(self)

    @property
    def is_streaming(self) -> bool:
        return self._answered is not None and bool(self.cycle.chunked_encoding)

    def answer(self, request: Request) -> asyncio.Future[None]:
        answered = self._answered = self.loop.create_future()
        self.app_state = {"signed": request}  # For a route that checks who sent it.
        self.data_received(request.encode())
        self.app_state = {}
        return answered

    def on_response_complete(self) -> None:
        self.flow.resume_reading()
        if self._answered is not None and not self._answered.cancelled():
            self._answered.set_result(None)
        self._answered = None

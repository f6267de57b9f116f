"""One process of a function, from its start to its end, held to its time and its memory.

    starting -> idle -> busy -> finishing -> idle ...      and from each of them, dead

A process is `finishing` between its answer and its call for the next event.
"""

import asyncio
import os
import shutil
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct, json

from streamdb.gateway.credentials import HandlerKeys
from streamdb.gateway.endpoint import Endpoint
from streamdb.model import limits
from streamdb.model.errors import BodyTooLarge, Refusal
from streamdb_consumers.functions import process_groups, runtimes
from streamdb_consumers.functions.logs import Log
from streamdb_consumers.functions.output import Output
from streamdb_consumers.functions.runtime_api import Calls, RuntimeApi, RuntimeConnection
from streamdb_consumers.functions.specs import Launch

State = Literal["starting", "idle", "busy", "finishing", "dead"]

_WORKING_TICK_SECONDS = 0.05
_IDLE_TICK_SECONDS = 1
_GROUP_MEMORY_SECONDS = 0.5
"""Finding a process's children takes far longer than measuring it."""
_TOO_SHORT_TO_GROW_SECONDS = 0.01
_EVENT_HEADERS = (
    "Lambda-Runtime-Aws-Request-Id: {0}\r\nLambda-Runtime-Deadline-Ms: {1}\r\n"
    "Lambda-Runtime-Invoked-Function-Arn: {2}\r\n"
    "Lambda-Runtime-Trace-Id: Root=1-{3:08x}-{4:.24};Sampled=0\r\n"
)


class Result(Struct, frozen=True):
    request_id: str
    payload: bytes
    failed: bool
    log_tail: bytes


class Invocation(Struct):
    event: bytes
    result: asyncio.Future[Result]
    client_context: str | None = None
    """JSON, in ASCII."""
    is_wanted: Callable[[], bool] | None = None
    """Asked just before it would begin."""


class Withdrawn(Exception):
    """An invocation was no longer wanted, and did not begin."""


@dataclass(frozen=True)
class Surroundings:
    """What all processes share."""

    endpoint: Endpoint
    keys: HandlerKeys
    warden: process_groups.Warden = field(default_factory=process_groups.Warden)


@dataclass(frozen=True)
class Program:
    name: str
    arn: str
    launch: Launch
    folder: Path
    log: Log

    @property
    def code(self) -> Path:
        return self.folder / "code"


class Process:
    def __init__(
        self, program: Program, surroundings: Surroundings, on_change: Callable[["Process"], None]
    ) -> None:
        """`on_change` is called when it becomes idle or dead, and now and then while it is idle."""
        self._program, self._surroundings, self._on_change = program, surroundings, on_change
        self._loop = asyncio.get_running_loop()
        self.state: State = "starting"
        self.start_failure: Result | None = None
        self.started_at = self.state_since = self._measured_at = self._loop.time()
        self._invocation: Invocation | None = None
        self._request_id = ""
        self._waiting: RuntimeConnection | None = None

        self._key, api = surroundings.keys.issue(), RuntimeApi()
        self._output, self._home = Output(program.log), surroundings.warden.new_scratch_folder()
        try:
            self._child = self._spawn(api.address)
        except OSError:
            surroundings.keys.revoke(self._key)
            self._output.close()
            self._home.rmdir()
            api.close()
            raise
        surroundings.warden.watch(self._child.pid)
        calls = Calls(self._ready, self._finished, self._end, self._unreadable, self._hung_up)
        is_ours = partial(process_groups.has_connection, self._child.pid)
        self._serving = asyncio.create_task(api.serve(calls, is_ours))
        self._serving.add_done_callback(lambda _: api.close())
        self._timer = self._loop.call_later(_WORKING_TICK_SECONDS, self._tick)
        self._ticks_slowly = False
        threading.Thread(target=self._await_exit, name="handler", daemon=True).start()

    def _spawn(self, runtime_api: str) -> subprocess.Popen[bytes]:
        """Not asyncio's call, which on uvloop forks the whole server. This one borrows its memory."""
        program, endpoint = self._program, self._surroundings.endpoint
        with self._output.writing_end() as output:
            return subprocess.Popen(
                runtimes.command(program.launch, program.code),
                cwd=program.code,
                env=runtimes.environment(
                    program.name, program.launch, program.code, self._home, endpoint, self._key, runtime_api
                ),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def run(self, invocation: Invocation) -> None:
        """Only while it is idle."""
        assert self._waiting is not None
        connection, self._waiting, self._invocation = self._waiting, None, invocation
        now, random_id = time.time(), uuid.UUID(bytes=os.urandom(16), version=4)
        self._request_id = str(random_id)
        deadline_millis = int((now + self._program.launch.timeout_seconds) * 1000)
        headers = _EVENT_HEADERS.format(
            self._request_id, deadline_millis, self._program.arn, int(now), random_id.hex
        )
        if invocation.client_context is not None:
            headers += f"Lambda-Runtime-Client-Context: {invocation.client_context}\r\n"
        connection.send_event(headers.encode(), invocation.event)
        self._output.request_id = self._request_id
        self._enter("busy")
        if self._ticks_slowly:
            self._timer.cancel()
            self._tick_later()

    def kill(self) -> None:
        self._fail("Runtime.ExitError", "The process was stopped", is_logged=self.state == "busy")

    def _enter(self, state: State) -> None:
        self.state, self.state_since = state, self._loop.time()

    # The runtime's calls.

    def _ready(self, connection: RuntimeConnection) -> None:
        if self.state == "busy":
            self._fail("Runtime.ProtocolError", "The runtime asked for an event before answering the last")
        elif self.state != "dead":
            self._waiting = connection
            self._enter("idle")
            self._on_change(self)

    def _finished(self, request_id: str, payload: bytes, failed: bool) -> bool:
        if self.state != "busy" or request_id != self._request_id:
            return False
        if self._loop.time() - self.state_since > _TOO_SHORT_TO_GROW_SECONDS and self._ran_out_of_memory():
            return True
        if len(payload) > limits.PAYLOAD_BYTES:
            payload, failed = self._error(*_RESPONSE_TOO_LARGE), True
        self._enter("finishing")
        self._answer(payload, failed)
        return True

    def _unreadable(self, refusal: Refusal) -> None:
        is_too_large = isinstance(refusal, BodyTooLarge)
        self._fail(*(_RESPONSE_TOO_LARGE if is_too_large else ("Runtime.ProtocolError", refusal.message)))

    def _hung_up(self, connection: RuntimeConnection) -> None:
        if connection is self._waiting:
            self._waiting = None
            self._enter("finishing")

    # Limits.

    def _tick(self) -> None:
        launch, elapsed = self._program.launch, self._loop.time() - self.state_since
        if self.state == "starting" and elapsed > limits.FUNCTION_START_SECONDS:
            self._fail("Sandbox.Timedout", f"It did not start within {limits.FUNCTION_START_SECONDS} seconds")
        elif self.state in ("busy", "finishing") and elapsed > launch.timeout_seconds:
            self._fail("Sandbox.Timedout", f"Task timed out after {launch.timeout_seconds:.2f} seconds")
        elif not self._ran_out_of_memory():
            self._tick_later()
            if self.state == "idle":
                self._on_change(self)

    def _tick_later(self) -> None:
        self._ticks_slowly = (
            self.state == "idle" and self._loop.time() - self.state_since > _IDLE_TICK_SECONDS
        )
        seconds = _IDLE_TICK_SECONDS if self._ticks_slowly else _WORKING_TICK_SECONDS
        self._timer = self._loop.call_later(seconds, self._tick)

    def _ran_out_of_memory(self) -> bool:
        """If so, it is ended."""
        pid, now, memory_mb = self._child.pid, self._loop.time(), self._program.launch.memory_mb
        used_bytes = process_groups.peak_bytes(pid)
        if now - self._measured_at > _GROUP_MEMORY_SECONDS:
            self._measured_at = now
            used_bytes = max(used_bytes, process_groups.group_bytes(pid, memory_mb * limits.MB))
        if used_bytes > memory_mb * limits.MB:
            self._fail("Runtime.OutOfMemory", f"It used more than its {memory_mb} MB of memory")
        return self.state == "dead"

    # Its end.

    def _await_exit(self) -> None:
        status = self._child.wait()
        shutil.rmtree(self._home, ignore_errors=True)
        if status < 0:
            how = f"signal: {(signal.strsignal(-status) or str(-status)).lower()}"
        else:
            how = f"exit status {status}"
        with suppress(RuntimeError):  # The server has stopped.
            self._loop.call_soon_threadsafe(
                self._fail, "Runtime.ExitError", f"Runtime exited with error: {how}"
            )

    def _fail(self, error_type: str, message: str, is_logged: bool = True) -> None:
        if self.state != "dead":
            if is_logged:
                self._output.note(f"{error_type}: {message}")
            self._end(self._error(error_type, message))

    def _error(self, error_type: str, message: str) -> bytes:
        if self.state == "busy":
            message = f"RequestId: {self._request_id} Error: {message}"
        return json.encode({"errorType": error_type, "errorMessage": message})

    def _end(self, error: bytes) -> None:
        if self.state == "dead":
            return
        process_groups.kill(self._child.pid)
        if self.state == "starting":
            self.start_failure = Result(str(uuid.uuid4()), error, True, self._output.take_tail())
        self._answer(error, failed=True)
        self._enter("dead")
        self._waiting = None
        self._timer.cancel()
        self._serving.cancel()
        self._output.close()
        self._surroundings.keys.revoke(self._key)
        self._surroundings.warden.forget(self._child.pid)
        self._on_change(self)

    def _answer(self, payload: bytes, failed: bool) -> None:
        invocation, self._invocation, log_tail = self._invocation, None, self._output.take_tail()
        if invocation is not None and not invocation.result.done():
            invocation.result.set_result(Result(self._request_id, payload, failed, log_tail))


_RESPONSE_TOO_LARGE = (
    "Function.ResponseSizeTooLarge",
    f"Response payload size exceeded maximum allowed payload size ({limits.PAYLOAD_BYTES} bytes).",
)

"""A test's side of the server."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec

from streamdb.cli.remote import Remote
from streamdb.gateway.credentials import AccessKey, read_admin_key
from streamdb.gateway.endpoint import Endpoint
from streamdb.model.errors import Fault


class Clock:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def now(self) -> float:
        """The server's time, in seconds since the epoch."""
        return float(self._remote.call("GET", "/v1/testing/clock")["now"])

    def advance(self, by: float | timedelta) -> None:
        """Returns once what has become due is expired and trimmed."""
        seconds = by.total_seconds() if isinstance(by, timedelta) else by
        self._remote.call("POST", "/v1/testing/clock", seconds=seconds)


class Streamdb:
    def __init__(self, endpoint: Endpoint, key: AccessKey) -> None:
        self.endpoint, self.region = endpoint.url, endpoint.region
        self._key, self._remote = key, Remote(endpoint.url, key.text)
        self.clock = Clock(self._remote)
        # A service's own variable would win over the general one, and might name a real table's home.
        services = (f"AWS_ENDPOINT_URL_{name}" for name in ("DYNAMODB", "DYNAMODB_STREAMS", "LAMBDA"))
        self.environment = {
            **endpoint.aws_variables(key),
            **dict.fromkeys((*services, "STREAMDB_ENDPOINT"), endpoint.url),
            "STREAMDB_ADMIN_KEY": key.text,
        }

    def client(self, service: str = "dynamodb") -> Any:
        """boto3's, for `dynamodb`, `dynamodbstreams` or `lambda`."""
        import boto3  # type: ignore[import-untyped]

        key = {"aws_access_key_id": self._key.id, "aws_secret_access_key": self._key.secret}
        return boto3.client(service, self.region, endpoint_url=self.endpoint, **key)

    def wait(self, timeout_seconds: float = 30) -> None:
        """Returns once indexes, TTL and triggers have handled everything that was written before."""
        self._remote.call("POST", "/v1/wait", timeout_seconds=timeout_seconds)

    def reset(self) -> None:
        """Remove everything, and set the clock right again."""
        self._remote.call("POST", "/v1/testing/reset")


@contextmanager
def started(folder: Path) -> Iterator[Streamdb]:
    # Without -P, a project's `secrets.py` or its vendored packages would replace the server's own.
    command = [sys.executable, "-P", "-m", "streamdb.testing.server", str(folder)]
    pipe = subprocess.PIPE
    # A crash of this process closes its input, which stops it.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as process:
        assert process.stdout is not None
        if not (greeting := process.stdout.readline()):
            raise Fault("streamdb did not start. Its error is in the captured output.")
        try:
            yield Streamdb(msgspec.json.decode(greeting, type=Endpoint), read_admin_key(folder))
        finally:
            process.terminate()  # A process that a test has forked may hold its input open.

"""Installing and running the servers under test, all on loopback."""

import http.client
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import psutil

from harness import CACHE, free_ports

PEERS = ("dynoxide", "dynalite", "ministack")
KEY = "bench:bench"

# What an SDK sends, so that every server parses as much as it would for a real client.
HEADERS = {
    "Content-Type": "application/x-amz-json-1.0",
    "Accept-Encoding": "identity",
    "User-Agent": "Boto3/1.42.0 md/Botocore#1.42.0 ua/2.1 os/linux md/arch#x86_64 lang/python#3.11",
    "X-Amz-Date": "20250101T000000Z",
    "Authorization": "AWS4-HMAC-SHA256 Credential=bench/20250101/us-east-1/dynamodb/aws4_request, "
    f"SignedHeaders=content-type;host;x-amz-date;x-amz-target, Signature={'0' * 64}",
    "amz-sdk-invocation-id": "3f2b8c1e-5d47-4a9b-8e21-7c6f0d9a4b35",
    "amz-sdk-request": "attempt=1",
}
_STREAMS_OPERATIONS = ("DescribeStream", "GetShardIterator", "GetRecords")


def target_of(operation: str) -> str:
    return f"DynamoDB{'Streams' if operation in _STREAMS_OPERATIONS else ''}_20120810.{operation}"


@dataclass
class Server:
    name: str
    port: int
    process: subprocess.Popen[bytes]
    folder: Path
    start_seconds: float = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def call(self, operation: str, request: dict[str, Any]) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(
                "POST", "/", json.dumps(request), HEADERS | {"X-Amz-Target": target_of(operation)}
            )
            response = connection.getresponse()
            body = response.read()
        if response.status != 200:
            raise RuntimeError(f"{self.name} answered {operation} with {response.status}: {body[:300]!r}")
        return json.loads(body)

    def client(self, service: str) -> Any:
        key = {"aws_access_key_id": "bench", "aws_secret_access_key": "bench"}
        return boto3.client(service, "us-east-1", endpoint_url=self.url, **key)

    def memory_mb(self) -> float:
        return sum(process.memory_info().rss for process in self.processes()) / 2**20

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes())

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]


@contextmanager
def running(name: str, *options: str) -> Iterator[Server]:
    """streamdb's data goes under the cache folder, because a temporary folder may be in memory."""
    CACHE.mkdir(parents=True, exist_ok=True)
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE) as folder:
        command, environment = _command(name, str(port))
        started = time.perf_counter()
        process = subprocess.Popen(
            [*command, *options], cwd=folder, env=os.environ | environment, stdout=subprocess.DEVNULL
        )
        server = Server(name, port, process, Path(folder))
        try:
            _wait_until_serving(server)
            server.start_seconds = time.perf_counter() - started
            yield server
        finally:
            for each in reversed(server.processes()):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


def _wait_until_serving(server: Server) -> None:
    deadline = time.monotonic() + 60
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            server.call("ListTables", {})
            return
        except ConnectionError:
            time.sleep(0.005)
    raise RuntimeError(f"{server.name} did not start")


def _command(name: str, port: str) -> tuple[list[str], dict[str, str]]:
    match name:
        case "streamdb":
            return [sys.executable, "-m", "streamdb", "serve", "--port", port], {"STREAMDB_ADMIN_KEY": KEY}
        case "dynoxide":
            return [_installed(name), "--host", "127.0.0.1", "--port", port, "--log", "quiet"], {}
        case "dynalite":
            return [_installed(name), "--host", "127.0.0.1", "--port", port, "--createTableMs", "0"], {}
        case _:
            loopback_only = {"BIND_HOST": "127.0.0.1", "IOT_MTLS_ENABLED": "0", "SFTP_ENABLED": "0"}
            return [_installed(name)], loopback_only | {"GATEWAY_PORT": port, "LOG_LEVEL": "ERROR"}


def _installed(peer: str) -> str:
    """The peer's program, installed from its registry on first use."""
    home = CACHE / "peers" / peer
    program, steps = {
        "dynoxide": ("bin/dynoxide", [["cargo", "install", "dynoxide-rs", "--root", str(home)]]),
        "dynalite": ("node_modules/.bin/dynalite", [["npm", "install", "--prefix", str(home), "dynalite"]]),
        "ministack": (
            "bin/ministack",
            [[sys.executable, "-m", "venv", str(home)], [str(home / "bin/pip"), "install", "ministack"]],
        ),
    }[peer]
    if not (home / program).exists():
        for step in steps:
            require(step[0], f"to install {peer}")
            subprocess.run(step, check=True, stdout=sys.stderr)
    return str(home / program)


def require(program: str, purpose: str) -> None:
    if shutil.which(program) is None:
        sys.exit(f"The benchmarks need `{program}` {purpose}, and it is not on the PATH.")

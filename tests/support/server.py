"""A real server process, and real clients for it."""

import os
import re
import signal
import subprocess
import sys
import time
from functools import cached_property

import boto3
import httpx
from botocore.config import Config

STREAMDB = [sys.executable, "-m", "streamdb"]


def clean_environment(**more):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("STREAMDB_", "AWS_")) and not name.lower().endswith("_proxy")
    }
    return inherited | {"AWS_EC2_METADATA_DISABLED": "true"} | more


def run_streamdb(*arguments, env=None, **options):
    command = [*STREAMDB, *map(str, arguments)]
    return subprocess.run(
        command, env=clean_environment(**(env or {})), capture_output=True, text=True, timeout=180, **options
    )


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


class Server:
    def __init__(self, data, *options, env=None, prefix=(), port=0):
        self.data = data
        self._errors = data.with_name(f"{data.name}-{time.monotonic_ns()}.stderr")
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [*prefix, *STREAMDB, "serve", "--data", str(data), "--port", str(port), *options],
                env=clean_environment(**(env or {})),
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        self.greeting = self.process.stdout.readline()
        match = re.search(r"http://\S+:(\d+)", self.greeting)
        assert match, f"the server did not start: {self.process.wait()} {self.stderr}"
        self.url, self.port = match[0], int(match[1])
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    @property
    def stderr(self):
        return self._errors.read_text()

    @property
    def admin_key(self):
        return tuple((self.data / "ADMIN_KEY").read_text().strip().split(":"))

    @cached_property
    def admin(self):
        """For the routes that always need the key."""
        return httpx.Client(base_url=self.url, auth=self.admin_key, trust_env=False, timeout=60)

    @cached_property
    def lambda_client(self):
        return self.client("lambda", self.admin_key)

    def run(self, *arguments, **options):
        """A command, as its user would run it beside this server."""
        return run_streamdb(*arguments, env={"STREAMDB_DATA": str(self.data)}, **options)

    def client(self, service="dynamodb", key=("any", "any"), region="us-east-1"):
        """Retries are off, or a retried increment would look like the server's bug."""
        config = Config(
            retries={"total_max_attempts": 1}, parameter_validation=False, max_pool_connections=32, proxies={}
        )
        return boto3.client(
            service,
            endpoint_url=self.url,
            region_name=region,
            aws_access_key_id=key[0],
            aws_secret_access_key=key[1],
            config=config,
        )

    def post(self, operation, body, **headers):
        """A wire request that no SDK would send."""
        prefix = "DynamoDBStreams" if re.search("Stream|Shard|Records", operation) else "DynamoDB"
        content = {"content": body} if isinstance(body, bytes) else {"json": body}
        return self.http.post(
            "/", headers={"X-Amz-Target": f"{prefix}_20120810.{operation}", **headers}, **content
        )

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self._reap()

    def stop(self):
        self.process.terminate()
        return self._reap()

    def _reap(self):
        status = self.process.wait(60)
        self.process.stdout.close()
        self.http.close()
        return status

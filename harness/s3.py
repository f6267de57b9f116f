"""An S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from harness import free_ports

ACCESS_KEY_ID, SECRET_ACCESS_KEY = "streamdb", "a-secret-for-loopback"
BUCKET = "bucket"
_START_SECONDS = 120


@contextmanager
def running_s3() -> Iterator[int]:
    """Yields its port, once `BUCKET` takes objects."""
    names = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    credentials = [{"accessKey": ACCESS_KEY_ID, "secretKey": SECRET_ACCESS_KEY}]
    identities = {"identities": [{"name": "owner", "credentials": credentials, "actions": ["Admin"]}]}
    with tempfile.TemporaryDirectory(prefix="s3-") as folder:
        Path(folder, "s3.json").write_text(json.dumps(identities))
        options = [
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.raftHashicorp"),
            *("-dir=.", "-master.volumeSizeLimitMB=64", "-volume.max=100", "-master.electionTimeout=1s"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *(f"{name}={port}" for name, port in ports.items()),
        ]
        with subprocess.Popen(["weed", "server", *options], cwd=folder, stderr=subprocess.DEVNULL) as process:
            try:
                _wait_until_ready(process, ports["-s3.port"])
                yield ports["-s3.port"]
            finally:
                process.kill()


def _wait_until_ready(process: subprocess.Popen[bytes], port: int) -> None:
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id=ACCESS_KEY_ID,
        aws_secret_access_key=SECRET_ACCESS_KEY,
        config=Config(retries={"total_max_attempts": 1}, proxies={}),
    )
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
            return
        except (BotoCoreError, ClientError):
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)

"""`streamdb dev`."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path
from typing import Annotated

import typer

from streamdb.cli.options import setting, settings_from, supplied_key
from streamdb.cli.remote import OTHER_REGIONS, Remote, print_rows
from streamdb.cli.server import Data
from streamdb.gateway.credentials import AccessKey, read_admin_key
from streamdb.gateway.endpoint import Endpoint
from streamdb.model.errors import Fault
from streamdb_consumers.client.api import path_of


def dev(
    regions: Annotated[
        str, typer.Option("--regions", metavar="NAMES", help="Separated by commas.")
    ] = "us-east-1,eu-west-1",
    data: Data = None,
    port: Annotated[
        str | None, setting("port", "PORT", "The first region's. The others count up from it.")
    ] = None,
) -> None:
    """Run several connected regions on this machine, each a server of its own."""
    names = [settings_from(region=name).region for name in regions.replace(",", " ").split()]
    if len(set(names)) != len(names) or not names:
        raise Fault(f"--regions {regions!r} is not valid: give different names, such as us-east-1,eu-west-1")
    settings, key = settings_from(data=data, port=port), supplied_key("ADMIN")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    servers: dict[str, tuple[subprocess.Popen[bytes], str]] = {}
    try:
        with ExitStack() as stack:
            for number, name in enumerate(names):
                folder = settings.data / OTHER_REGIONS / name if number else settings.data
                servers[name] = _start(stack, name, folder, settings.port and settings.port + number, key)
                key = key or read_admin_key(folder)
            assert key is not None
            introduce({name: Remote(url, key.text) for name, (_, url) in servers.items()})
            _welcome(servers, settings.data)
            while running := {
                process.pid: name for name, (process, _) in servers.items() if process.poll() is None
            }:
                stopped, _ = os.wait()
                print(f"{running[stopped]} has stopped.", file=sys.stderr)
    except KeyboardInterrupt:
        pass


def _start(
    stack: ExitStack, region: str, folder: Path, port: int, key: AccessKey | None
) -> tuple[subprocess.Popen[bytes], str]:
    options = ["--region", region, "--data", str(folder), "--port", str(port)]
    environment = os.environ | ({} if key is None else {"STREAMDB_ADMIN_KEY": key.text})
    command = [sys.executable, "-m", "streamdb", "serve", *options]
    process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
    stack.callback(process.terminate)
    assert process.stdout is not None
    if not process.stdout.readline() or (served := Endpoint.saved_in(folder)) is None:
        raise Fault(f"{region} did not start.")
    return process, served.url


def introduce(remotes: dict[str, Remote]) -> None:
    keys = {name: remote.call("POST", path_of("regions", "key"))["key"] for name, remote in remotes.items()}
    for here, there in permutations(remotes, 2):
        remotes[here].call(
            "PUT", path_of("regions", there), {"url": remotes[there].endpoint, "key": keys[there]}
        )


def _welcome(servers: dict[str, tuple[subprocess.Popen[bytes], str]], data: Path) -> None:
    print_rows(
        [("REGION", "ENDPOINT", "PID"), *((name, url, each.pid) for name, (each, url) in servers.items())]
    )
    print(
        "Commands go to the first, or to another with --endpoint.",
        f"They find the key in {shlex.quote(str(data))}.",
        "Try:",
        "  streamdb table create orders --key id",
        f"  streamdb replica add orders {list(servers)[-1]}",
        "Ctrl-C stops them all.",
        sep="\n",
        flush=True,
    )

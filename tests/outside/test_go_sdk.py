"""The Go v2 SDK, with its marshaller and expression builder."""

import os
import subprocess
from pathlib import Path

from tests.support.tools import require

PROJECT = Path(__file__).with_name("go")


def test_a_box_office(run_client, tmp_path):
    # It fails on a Go that is older than go.mod asks for.
    require("go", "-C", str(PROJECT), "list", "-m")
    build = ["go", "build", "-o", tmp_path / "seats"]
    subprocess.run(build, cwd=PROJECT, env=os.environ | {"CGO_ENABLED": "0"}, check=True, timeout=900)

    done = run_client(tmp_path / "seats")
    assert done.stderr == ""  # Where the SDK warns of a reply that it could not check or close.
    assert done.stdout.splitlines() == [
        "no table yet: ResourceNotFoundException",
        "ada books: <nil>",
        "ada retries: <nil>",
        "ada reuses the token: IdempotentParameterMismatchException",
        "bob is refused: None [{ 0 0 }]",
        "bob is refused: ConditionalCheckFailed [{gala 3 19.5 ada}]",
        "free: [{gala 1 19.5 }]",
        "free: [{gala 4 19.5 } {gala 5 19.5 }]",
        "sold: [{gala 3 19.5 ada} {gala 2 19.5 ada}]",
    ]

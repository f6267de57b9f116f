"""The Java v2 SDK, with its enhanced client."""

import os
import subprocess
from pathlib import Path

PROJECT = Path(__file__).with_name("java")


def test_a_bank(maven_classpath, run_client, tmp_path):
    classpath = maven_classpath(PROJECT)
    subprocess.run(
        ["javac", "-cp", classpath, "-d", tmp_path, PROJECT / "Bank.java"], check=True, timeout=300
    )

    done = run_client("java", "-XX:TieredStopAtLevel=1", "-cp", f"{tmp_path}{os.pathsep}{classpath}", "Bank")
    assert done.stdout.splitlines() == [
        "created: ACTIVE by-balance",
        "stale transfer: [None, ConditionalCheckFailed]",
        "page: [bob 130 v2, cy 100 v1]",
        "page: [ada 70 v2]",
        "after fees: [69, 129]",
        "second ada: DuplicateItemException",
        "left: 0",
    ]

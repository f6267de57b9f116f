import subprocess
import sys
from pathlib import Path

from tests.support.server import clean_environment

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(server, name):
    environment = clean_environment(AWS_ENDPOINT_URL=server.url, STREAMDB_ENDPOINT=server.url)
    return subprocess.check_output([sys.executable, EXAMPLES / name], env=environment, text=True, timeout=60)


def test_quickstart(server):
    assert run_example(server, "quickstart.py").splitlines() == [
        "INSERT None -> placed",
        "MODIFY placed -> shipped",
        "REMOVE shipped -> None",
    ]


def test_running_total(server):
    assert run_example(server, "running_total.py").splitlines() == [
        "INSERT order-1: total 30",
        "INSERT order-2: total 42",
        "MODIFY order-1: total 37",
        "REMOVE order-2: total 25",
    ]

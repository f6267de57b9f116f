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

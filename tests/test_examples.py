import json
import os
import subprocess
import sys
from pathlib import Path

from harness import free_ports
from tests.support.server import clean_environment
from tests.support.tools import require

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


def run_demo(name, **variables):
    """Returns the JSON that it ends with."""
    require("curl", "--version")
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    environment = clean_environment(PATH=path, **variables)
    output = subprocess.check_output([EXAMPLES / name / "demo.sh"], env=environment, text=True, timeout=300)
    return json.loads(output.splitlines()[-1])


def test_aggregate(server):
    assert run_demo("aggregate", STREAMDB_DATA=str(server.data))["spent"] == 37.5


def test_audit_trail(server):
    require("npm", "--version")
    entries = run_demo("audit-trail", STREAMDB_DATA=str(server.data))["items"]
    plans = [(e["action"], *(e.get(side, {}).get("plan") for side in ("before", "after"))) for e in entries]
    assert plans == [("INSERT", None, "free"), ("MODIFY", "free", "team"), ("REMOVE", "team", None)]


def test_two_regions():
    us_port, eu_port = map(str, free_ports(2))
    items = run_demo("two-regions", US_PORT=us_port, EU_PORT=eu_port)["items"]
    assert {item["id"]: item["state"] for item in items} == {"1": "cancelled", "3": "placed"}

import argparse

from benchmarks import (
    connectors,
    items,
    operations,
    pipeline,
    regions,
    rest,
    scale,
    shapes,
    streams,
    triggers,
)
from benchmarks.servers import PEERS, require

SUITES = {
    "items": items,
    "operations": operations,
    "streams": streams,
    "pipeline": pipeline,
    "triggers": triggers,
    "regions": regions,
    "connectors": connectors,
    "shapes": shapes,
    "rest": rest,
    "scale": scale,
}

parser = argparse.ArgumentParser(prog="make bench ARGS=", description="Measure streamdb beside its peers.")
parser.add_argument(
    "--suites", nargs="+", choices=SUITES, default=[name for name in SUITES if name != "scale"]
)
parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
parser.add_argument("--seconds", type=int, default=3, help="length of each measurement")
arguments = parser.parse_args()

require("wrk", "to put load on the servers")
for suite in arguments.suites:
    SUITES[suite].run(arguments.peers, arguments.seconds)

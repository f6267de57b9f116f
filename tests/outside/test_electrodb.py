"""ElectroDB on the JavaScript v3 SDK. The program makes its own assertions."""

import shutil
import subprocess
from pathlib import Path

from tests.support.tools import require


def test_an_issue_tracker(run_client, tmp_path):
    require("npm", "--version")
    require("node", "--eval", "process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)")
    project = shutil.copytree(Path(__file__).with_name("electrodb"), tmp_path / "project")
    install = ["npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=project, check=True, timeout=900)

    assert run_client("node", project / "tracker.mjs").stdout == "1 of 30 tasks closed\n"

"""A handler's files and the packages that it needs, as one zip."""

import io
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from streamdb.cli.sources import MANIFESTS, NODE, PYTHON, files_in
from streamdb.model import limits
from streamdb.model.errors import Fault
from streamdb_consumers.functions.packages import check_size


class Bundler:
    def __init__(self, scratch: Path, server_platform: dict[str, str]) -> None:
        self._installed_in = scratch
        self._server_platform = server_platform
        self._installed_for: dict[str, bytes] | None = None

    def bundle(self, files: dict[str, Path], runtime: str) -> bytes:
        """Packages are installed again only if their list has changed. The handler's own files win."""
        manifests = {name: files[name].read_bytes() for name in MANIFESTS[runtime] if name in files}
        if manifests != self._installed_for:
            shutil.rmtree(self._installed_in, ignore_errors=True)
            self._installed_in.mkdir()
            self._installed_for = None
            self._install(files, runtime)
            self._installed_for = manifests
        return _zipped(files_in(self._installed_in) | files)

    def _install(self, files: dict[str, Path], runtime: str) -> None:
        if runtime == PYTHON and (listed := files.get("requirements.txt")):
            quiet = ["--quiet", "--no-input", "--disable-pip-version-check", "--root-user-action=ignore"]
            command = [sys.executable, "-m", "pip", "install", *quiet, "--no-compile", "--no-warn-conflicts"]
            command += ["--target", str(self._installed_in), "--requirement", str(listed)]
            _run(command + self._foreign_platform_options(), listed, cwd=listed.parent)
        elif runtime == NODE and _lacks_node_modules(files):
            for name in files.keys() & MANIFESTS[NODE]:
                shutil.copy(files[name], self._installed_in / name)
            command = ["npm", "install", "--omit=dev", "--no-audit", "--no-fund", "--loglevel=error"]
            _run(command, files["package.json"], cwd=self._installed_in)

    def _foreign_platform_options(self) -> list[str]:
        """For a server that is not like this machine, pip can still pick ready-built wheels."""
        server = self._server_platform
        version, machine = server["python"].rpartition(".")[0], server["machine"]
        options = [] if platform.python_version().startswith(f"{version}.") else ["--python-version", version]
        if (server["system"], machine) != (sys.platform, platform.machine()):
            systems = ("manylinux_2_28", "manylinux2014") if server["system"] == "linux" else ("macosx_13_0",)
            options += [f"--platform={system}_{machine}" for system in systems]
        return [*options, "--only-binary=:all:"] if options else []


def _lacks_node_modules(files: dict[str, Path]) -> bool:
    has_dependencies = "package.json" in files and b'"dependencies"' in files["package.json"].read_bytes()
    return has_dependencies and not any(name.startswith("node_modules/") for name in files)


def _run(command: list[str], manifest: Path, cwd: Path) -> None:
    print(f"Installing what {manifest.name} lists...", file=sys.stderr)
    if shutil.which(command[0]) is None:
        raise Fault(f"Installing what {manifest.name} lists needs `{command[0]}`, which is not on the PATH.")
    if subprocess.run(command, cwd=cwd, stdout=sys.stderr).returncode:
        raise Fault(f"Could not install what {manifest.name} lists. The reason is above.")


def _zipped(files: dict[str, Path]) -> bytes:
    if sum(path.stat().st_size for path in files.values()) > limits.UNPACKED_BYTES:
        raise Fault(f"The handler and its packages are larger than {limits.UNPACKED_BYTES // limits.MB} MB.")
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
            check_size(package.tell())
    return package.getvalue()

"""A handler's files and the packages that it needs, as one zip."""

import io
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from streamdb.cli.sources import MANIFESTS, PYTHON, files_in
from streamdb.model import limits
from streamdb.model.errors import Fault
from streamdb_consumers.functions.packages import check_size


class Bundler:
    def __init__(self, scratch: Path, server_platform: dict[str, str]) -> None:
        self._installed_in = scratch
        self._server_platform = server_platform
        self._installed_for: dict[str, bytes] | None = None

    def bundle(self, files: dict[str, Path], runtime: str, handler: str) -> bytes:
        """Packages are installed again only if their list has changed. The handler's own files win."""
        manifests = _manifests(files, runtime, handler)
        contents = {name: files[name].read_bytes() for name in manifests}
        if contents != self._installed_for:
            shutil.rmtree(self._installed_in, ignore_errors=True)
            self._installed_in.mkdir()
            self._installed_for = None
            if manifests:
                (self._install_for_python if runtime == PYTHON else self._install_for_node)(
                    files, manifests[0]
                )
            self._installed_for = contents
        return _zipped(files_in(self._installed_in) | files)

    def _install_for_python(self, files: dict[str, Path], manifest: str) -> None:
        quiet = ["--quiet", "--no-input", "--disable-pip-version-check", "--root-user-action=ignore"]
        command = [sys.executable, "-m", "pip", "install", *quiet, "--no-compile", "--no-warn-conflicts"]
        command += ["--target", str(self._installed_in), "--requirement", str(files[manifest])]
        _run(command + self._foreign_platform_options(), files[manifest])

    def _install_for_node(self, files: dict[str, Path], manifest: str) -> None:
        """In a copy of the source, where `file:` dependencies and an .npmrc are found."""
        modules = manifest.replace("package.json", "node_modules/")
        if b'"dependencies"' not in files[manifest].read_bytes() or any(n.startswith(modules) for n in files):
            return
        with tempfile.TemporaryDirectory() as copy:
            for name, path in files.items():
                Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, Path(copy, name))
            options = ["--omit=dev", "--install-links", "--no-audit", "--no-fund", "--loglevel=error"]
            _run(["npm", "install", *options], Path(copy, manifest))
            if Path(copy, modules).exists():
                shutil.copytree(Path(copy, modules), self._installed_in / modules)

    def _foreign_platform_options(self) -> list[str]:
        """For a server that is not like this machine, pip can still pick ready-built wheels."""
        server = self._server_platform
        version, machine = server["python"].rpartition(".")[0], server["machine"]
        options = [] if platform.python_version().startswith(f"{version}.") else ["--python-version", version]
        if (server["system"], machine) != (sys.platform, platform.machine()):
            systems = ("manylinux_2_28", "manylinux2014") if server["system"] == "linux" else ("macosx_13_0",)
            options += [f"--platform={system}_{machine}" for system in systems]
        return [*options, "--only-binary=:all:"] if options else []


def _manifests(files: dict[str, Path], runtime: str, handler: str) -> list[str]:
    """In the handler's folder, or the nearest one above it."""
    names = MANIFESTS[runtime]
    for folder in PurePosixPath(handler.replace(".", "/")).parent.parents if names else ():
        if str(folder / names[0]) in files:
            return [str(folder / name) for name in names if str(folder / name) in files]
    return []


def _run(command: list[str], manifest: Path) -> None:
    print(f"Installing what {manifest.name} lists...", file=sys.stderr)
    if shutil.which(command[0]) is None:
        raise Fault(f"Installing what {manifest.name} lists needs `{command[0]}`, which is not on the PATH.")
    if subprocess.run(command, cwd=manifest.parent, stdout=sys.stderr).returncode:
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

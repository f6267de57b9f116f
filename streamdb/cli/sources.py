"""A handler's source, as `PATH:FUNCTION` names it: which files, which runtime, which entry point."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streamdb.gateway.credentials import ADMIN_KEY_FILE
from streamdb.model import limits
from streamdb.model.errors import Fault
from streamdb_consumers.functions.packages import check_size, unpack

PYTHON, NODE, PROVIDED = "python3.x", "nodejs", "provided"
MANIFESTS = {PYTHON: ("requirements.txt",), NODE: ("package.json", "package-lock.json"), PROVIDED: ()}

_RUNTIMES = {".py": PYTHON, ".js": NODE, ".mjs": NODE, ".cjs": NODE}
_USUAL_MODULES = ("lambda_function", "handler", "index", "app", "main")
_USUAL_FUNCTIONS = ("", "handler", "lambda_handler")
_is_clutter = re.compile(
    r"\.git|\.hg|\.terraform|\.aws-sam|\.\w+_cache|\.DS_Store|__pycache__|__MACOSX|\.#.*|.*~|\..*\.sw[a-p]"
).fullmatch
# A folder with one of these is a virtual environment, or a server's data.
_FOREIGN_MARKS = ("pyvenv.cfg", ADMIN_KEY_FILE, "ACKNOWLEDGED")


@dataclass(frozen=True)
class Source:
    path: Path
    function: str

    @classmethod
    def parse(cls, text: str) -> "Source":
        path, colon, function = text.rpartition(":")
        if not colon or Path(text).exists():
            path, function = text, ""
        if not Path(path).exists():
            raise Fault(f"There is no file or folder {path}. Give PATH:FUNCTION, such as totals.py:handler.")
        return cls(Path(path).absolute(), function)

    def default_name(self, table: str) -> str:
        module, _, function = self.function.rpartition(".")
        path = self.path.resolve()
        if path.is_file() and path.stem in (*_USUAL_MODULES, "bootstrap"):
            path = path.parent  # Every handler's file may have such a name.
        parts = [table, path.name if path.is_dir() else path.stem]
        parts += [module] if module and module not in (*_USUAL_MODULES, parts[1]) else []
        parts += [function] if function not in _USUAL_FUNCTIONS else []
        name = re.sub(r"[^A-Za-z0-9_-]", "-", "-".join(parts))
        if len(name) > 64:
            raise Fault(f"The name {name} would be longer than 64 characters. Choose one with --name.")
        return name

    def stamps(self) -> list[tuple[Path, int, int]]:
        """It changes when a file is saved."""
        paths = self._own_files().values()
        return [(path, found.st_mtime_ns, found.st_size) for path in paths for found in [path.stat()]]

    def files(self, scratch: Path) -> dict[str, Path]:
        """By their names in the package. A zip is unpacked into the scratch folder."""
        if not self._is_zip:
            return self._own_files()
        check_size(self.path.stat().st_size)
        unpack(self.path.read_bytes(), scratch)
        # Zipping a folder, not its contents, puts everything one level down.
        tops = [each for each in scratch.iterdir() if not _is_clutter(each.name)]
        is_named = len(tops) == 1 and self.function.replace("/", ".").startswith(f"{tops[0].name}.")
        is_wrapped = len(tops) == 1 and tops[0].is_dir() and not (is_named and self._is_module_in(scratch))
        return files_in(tops[0] if is_wrapped else scratch)

    def _is_module_in(self, folder: Path) -> bool:
        stem = self.function.rpartition(".")[0].replace(".", "/")
        return any((folder / (stem + suffix)).is_file() for suffix in _RUNTIMES)

    @property
    def is_one_file(self) -> bool:
        return self.path.is_file() and not self._is_zip

    @property
    def _is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip" and self.path.is_file()

    def _own_files(self) -> dict[str, Path]:
        if self.path.is_dir():
            return files_in(self.path)
        if self._is_zip:
            return {self.path.name: self.path}
        suffix = self.path.suffix.lower()
        runtime = _RUNTIMES.get(suffix, PROVIDED)
        if runtime == PROVIDED and self.path.name != "bootstrap":
            raise Fault(
                f"{self.path} is not a Python or JavaScript file, a zip, or a program named bootstrap."
            )
        beside = {name: self.path.with_name(name) for name in MANIFESTS[runtime]}
        name = self.path.stem.replace(".", "_").replace(" ", "_") + suffix
        return {name: self.path} | {name: path for name, path in beside.items() if path.is_file()}

    def entry_point(self, files: dict[str, Path]) -> tuple[str, str]:
        """The runtime, and the handler as Lambda names it."""
        if "bootstrap" in files:
            return PROVIDED, self.function
        module, _, function = self.function.rpartition(".")
        sources = [Path(name) for name in files if Path(name).suffix in _RUNTIMES]
        if module:
            stem = module.replace(".", "/")
            found = [
                each for each in sources if each.with_suffix("").as_posix() in (stem, f"{stem}/__init__")
            ]
        else:
            found = [each for each in sources if len(each.parts) == 1]
            found = [each for each in found if each.stem in _USUAL_MODULES or len(found) == 1]
        if len(found) != 1:
            problem = f"has no one module {module}" if module else "does not show which file has the handler"
            raise Fault(
                f"{self.path} {problem}. Give PATH:MODULE.FUNCTION, such as {self.path.name}:app.handler."
            )
        runtime, module = _RUNTIMES[found[0].suffix], module or found[0].stem
        return runtime, f"{module.replace('.', '/') if runtime == NODE else module}.{function or 'handler'}"


def files_in(folder: Path) -> dict[str, Path]:
    found = {}
    for path in _walk(folder, above=()):
        found[path.relative_to(folder).as_posix()] = path
        if len(found) > limits.PACKAGE_FILES:
            raise Fault(f"{folder} has more than {limits.PACKAGE_FILES:,} files. Is it the handler's folder?")
    return found


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, as pnpm and shared code need, but not round a loop."""
    if (real := folder.resolve()) in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda each: each.name):
        path = folder / entry.name
        if _is_clutter(entry.name):
            continue
        if entry.is_file():
            yield path
        elif entry.is_dir() and not any((path / mark).exists() for mark in _FOREIGN_MARKS):
            yield from _walk(path, (*above, real))

"""Unpacking a zip file of code, inside its folder and within limits."""

import io
import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from streamdb.model import limits
from streamdb.model.errors import InvalidParameter

_MAX_LINK_BYTES = 4096
# zipfile expands these a piece at a time, and never past an entry's stated size. It does not bound the rest.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)
_CLASHES = (FileExistsError, IsADirectoryError, NotADirectoryError)


def check_size(size_bytes: int) -> None:
    if size_bytes > limits.PACKAGE_BYTES:
        raise InvalidParameter(f"Zipped size must be smaller than {limits.PACKAGE_BYTES} bytes")


def unpack(package: bytes, folder: Path) -> None:
    """The folder must be new. After a refusal, it may hold part of the package."""
    check_size(len(package))
    folder.mkdir(parents=True)
    try:
        with zipfile.ZipFile(io.BytesIO(package)) as archive:
            entries = archive.infolist()
            _check_totals(entries)
            targets = [(entry, folder / _relative_path(entry)) for entry in entries]
            for entry, target in targets:
                if not _is_link(entry):
                    _write(archive, entry, target)
            # Links come last, so that no file is ever written through one.
            _link(archive, [pair for pair in targets if _is_link(pair[0])], folder.resolve())
    except _CLASHES as error:
        clash = Path(error.filename2 or error.filename).relative_to(folder)
        raise _unfit(f"two of its entries clash at {str(clash)!r}") from None
    except _UNREADABLE as error:
        raise _unfit(str(error)) from None


def _check_totals(entries: list[zipfile.ZipInfo]) -> None:
    if not entries:
        raise InvalidParameter("Uploaded file must be a non-empty zip")
    if sum(entry.file_size for entry in entries) > limits.UNPACKED_BYTES:
        raise InvalidParameter(f"Unzipped size must be smaller than {limits.UNPACKED_BYTES} bytes")
    if len(entries) > limits.PACKAGE_FILES:
        raise _unfit(f"it has more than {limits.PACKAGE_FILES:,} entries")


def _relative_path(entry: zipfile.ZipInfo) -> PurePosixPath:
    path = PurePosixPath(entry.filename.replace("\\", "/"))  # As PowerShell writes it.
    if path.is_absolute() or ".." in path.parts:
        raise _unfit(f"the entry {entry.filename!r} lies outside its folder")
    if len(path.parts) > 64 or len(bytes(path)) > 1024 or any(len(p.encode()) > 255 for p in path.parts):
        raise _unfit(f"the name {entry.filename!r} is too long")
    if entry.compress_type not in _BOUNDED_METHODS:
        raise _unfit(f"the entry {entry.filename!r} is neither stored nor deflated")
    return path


def _is_link(entry: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(entry.external_attr >> 16)


def _write(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, target: Path) -> None:
    if entry.filename.endswith(("/", "\\")):
        return target.mkdir(parents=True, exist_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(entry) as source, target.open("wb") as file:
        shutil.copyfileobj(source, file)
    # A zip that was made on Windows has no modes.
    if entry.external_attr >> 16 & stat.S_IXUSR or target.name == "bootstrap":
        target.chmod(0o700)
    return None


def _link(archive: zipfile.ZipFile, links: list[tuple[zipfile.ZipInfo, Path]], root: Path) -> None:
    def check_inside(entry: zipfile.ZipInfo, path: Path) -> None:
        if not path.resolve().is_relative_to(root):
            raise _unfit(f"the link {entry.filename!r} leads outside its folder")

    for entry, target in links:
        check_inside(entry, target.parent)
        if not 0 < entry.file_size < _MAX_LINK_BYTES:
            raise _unfit(f"the link {entry.filename!r} holds no path")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(archive.read(entry).decode())
    for entry, target in links:  # A later link can change where an earlier one leads.
        check_inside(entry, target)


def _unfit(problem: str) -> InvalidParameter:
    return InvalidParameter(f"Could not unzip uploaded file: {problem}")

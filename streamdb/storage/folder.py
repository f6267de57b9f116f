"""The data folder: who holds it, which format it has, and whether it still has all that it acknowledged.

    FORMAT         the format's version
    LOCK           held by the one process that uses the folder
    ACKNOWLEDGED   the store's sequence number after its last sync
    store/         RocksDB

RocksDB cannot tell a write-ahead log that a crash tore from one that was cut short later. ACKNOWLEDGED can:
it is written only after a sync, so a store that opens below it has lost data. It needs no sync of its own,
because a stale number is merely a lower one.
"""

import fcntl
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from streamdb.model.errors import Damaged, Fault
from streamdb.storage.store import Store, last_sequence_number

FORMAT_VERSION = 1


class DataFolder:
    def __init__(self, path: Path, store: Store, acknowledged_descriptor: int) -> None:
        self.path = path
        self.store = store
        self._acknowledged_descriptor = acknowledged_descriptor

    def note_synced(self) -> None:
        os.pwrite(self._acknowledged_descriptor, self.store.sequence_number.to_bytes(8), 0)

    def free_bytes(self) -> int:
        disk = os.fstatvfs(self._acknowledged_descriptor)
        return disk.f_bavail * disk.f_frsize


@contextmanager
def open_folder(path: Path, cache_bytes: int, repair: bool = False) -> Iterator[DataFolder]:
    """With `repair`, give up what follows damage in the write-ahead log, and keep a copy of the store."""
    with ExitStack() as stack:
        try:
            _create(path)
            _lock(path, _open_file(stack, path / "LOCK"))
            _check_format(path)
            acknowledged = _open_file(stack, path / "ACKNOWLEDGED")
            (path / "store").mkdir(mode=0o700, exist_ok=True)
            sync_to_disk(path)
            expected = int.from_bytes(os.pread(acknowledged, 8, 0))
            if repair:
                _keep_copy_of_store(path)
            elif expected and last_sequence_number(path / "store", cache_bytes) < expected:
                raise Damaged("it ends before the last acknowledged write")
            store = stack.enter_context(closing(Store(path / "store", cache_bytes, cut_damaged_log=repair)))
        except OSError as error:
            raise Fault(f"Cannot use the data folder {path}: {error.strerror}.") from None
        except Damaged as damage:
            advice = "Restore a copy of it"
            if not repair:
                advice += f", or give up the damaged writes: streamdb repair --data {shlex.quote(str(path))}"
            raise Damaged(f"The data folder {path} is damaged ({damage}). {advice}") from None
        yield DataFolder(path, store, acknowledged)


def write_private_file(path: Path, text: str) -> None:
    """Durably, whole or not at all, and readable by its owner only."""
    unfinished = path.with_name(path.name + ".new")
    with ExitStack() as stack:
        descriptor = _open_file(stack, unfinished, os.O_TRUNC)
        os.write(descriptor, text.encode())
        os.fsync(descriptor)
    unfinished.replace(path)
    sync_to_disk(path.parent)


def _create(path: Path) -> None:
    if not path.exists():
        path.mkdir(parents=True)
        sync_to_disk(path.parent)
    # A folder with other things in it is not ours to close off. All that we put there is private anyway.
    if not any(path.iterdir()) and path.stat().st_uid == os.geteuid():
        path.chmod(0o700)


def _lock(path: Path, descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Fault(
            f"The data folder {path} is locked by another streamdb. Stop that one, or choose another --data."
        ) from None


def _check_format(path: Path) -> None:
    format_file = path / "FORMAT"
    if not format_file.exists():
        if (path / "store").exists():
            raise Fault(f"{path} has a store folder but no FORMAT file. Choose another --data.")
        write_private_file(format_file, f"{FORMAT_VERSION}\n")
    found = format_file.read_bytes().strip()
    if not found.isdigit():
        raise Fault(f"{format_file} does not hold a streamdb format version.")
    if int(found) > FORMAT_VERSION:
        raise Fault(
            f"The data folder {path} has format {int(found)}, which is newer than this streamdb's "
            f"({FORMAT_VERSION}). Upgrade streamdb."
        )


def _keep_copy_of_store(path: Path) -> None:
    """Table files never change, so links to them will do."""
    copy = Path(tempfile.mkdtemp(prefix="before-repair-", dir=path))
    for file in (path / "store").iterdir():
        (os.link if file.suffix == ".sst" else shutil.copy)(file, copy / file.name)


def _open_file(stack: ExitStack, path: Path, flags: int = 0) -> int:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)
    stack.callback(os.close, descriptor)
    return descriptor


def sync_to_disk(path: Path) -> None:
    """A file, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

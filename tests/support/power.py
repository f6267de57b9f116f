"""Power loss. Killing a process does not test syncing, because the page cache outlives it."""

import os
import shutil
import threading
from contextlib import suppress


class PowerSupply:
    """Watches a store's syncs, to know which bytes of its write-ahead log a disk would have kept."""

    def __init__(self, folder):
        self._path = folder.path
        self._synced = self._log_sizes()
        self._lock = threading.Lock()
        real_sync = folder.store.sync

        def sync():
            covered = self._log_sizes()
            real_sync()
            with self._lock:
                self._synced = covered

        folder.store.sync = sync

    def _log_sizes(self):
        sizes = {}
        for entry in os.scandir(self._path / "store"):
            if entry.name.endswith(".log"):
                with suppress(FileNotFoundError):
                    sizes[entry.name] = entry.stat().st_size
        return sizes

    def cut(self, destination, generator):
        """Copy the folder as a disk might have left it: with none or a random part of the unsynced bytes."""
        with self._lock:
            while True:
                before = _listing(self._path)
                with suppress(shutil.Error):
                    shutil.copytree(self._path, destination)
                    if _listing(self._path) == before:
                        break
                shutil.rmtree(destination)  # RocksDB was compacting, so the copy is of no single moment.
            for log in (destination / "store").glob("*.log"):
                synced = self._synced.get(log.name, 0)
                os.truncate(log, generator.choice([synced, generator.randint(synced, log.stat().st_size)]))


def _listing(path):
    with suppress(FileNotFoundError):
        return {file.name: file.stat().st_size for file in (path / "store").iterdir()}
    return object()

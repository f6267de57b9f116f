"""RocksDB, behind the few calls that streamdb needs. No other module imports rocksdict.

The log has a column family of its own: it is written in key order and dropped from the front, so kept
apart from the items it needs almost no compaction.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import rocksdict

from streamdb.model.errors import Damaged, Fault
from streamdb.model.limits import KB, MB
from streamdb.storage import keys
from streamdb.storage.recent import RecentValues

_LOG_FAMILY = "log"
_LOG_BYTE = keys.LOG[0]
_MAX_WRITE_BUFFER_BYTES = 32 * MB
_WRITE_BUFFERS = 3
_NEVER_BYTES = 1 << 50
_FEW_KEYS = 64


class WriteStalled(Exception):
    """RocksDB is behind with flushing or compaction, and wrote nothing."""


class Effects:
    """What one commit does to the store, all or nothing."""

    __slots__ = ("changes", "cleared", "values")

    def __init__(self) -> None:
        self.values: dict[bytes, bytes | None] = {}
        """None deletes the key."""
        self.changes: list[tuple[bytes, bytes]] = []
        self.cleared: list[keys.Range] = []
        """Applied last, so that clearing also takes what the same commit put there."""


class Store:
    def __init__(self, path: Path, cache_bytes: int, cut_damaged_log: bool = False) -> None:
        # A quarter of the budget is left for what the allocator loses to fragmentation.
        self._recent = RecentValues(cache_bytes // 8)
        families = _family_options(cache_bytes * 5 // 8, cut_damaged_log)
        try:
            self._database = rocksdict.Rdict(str(path), families["default"], column_families=families)
        except Exception as error:
            raise _fault(error) from None
        self._values = self._database.get_column_family("default")
        self._log = self._database.get_column_family(_LOG_FAMILY)
        self._log_handle = self._database.get_column_family_handle(_LOG_FAMILY)
        # A stalled write would otherwise wait with the GIL held, and freeze the whole process.
        self._write_options = rocksdict.WriteOptions()
        self._write_options.no_slowdown = True

    def get(self, key: bytes) -> bytes | None:
        """Not for changes, which are read in runs."""
        value = self._recent.get(key)
        if value is None:
            try:
                value = self._values.get(key)
            except Exception as error:
                raise _fault(error) from None
            if value is not None:
                self._recent.note({key: value})
        return value

    def read(
        self, start: bytes, end: bytes, max_rows: int, max_bytes: int, reverse: bool = False
    ) -> tuple[list[bytes], bytes | None]:
        """A range's values until either limit is reached, and then the key of the last one.

        The key is None if the range ran out first.
        """
        # rocksdict keeps a bare pointer to the upper bound, so `end` must outlive the cursor. Its setter for
        # the lower bound sets the upper one, and its `items()` ends quietly at a damaged block.
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(end)
        if keys.in_one_collection(start, end):
            options.set_prefix_same_as_start(True)  # Skips files by their filters, and bounds a reverse read.
        else:
            options.set_total_order_seek(True)
        cursor = self._family(start).iter(options)
        try:
            if reverse:
                cursor.seek_to_last()
            else:
                cursor.seek(start)
            step, current_value = cursor.prev if reverse else cursor.next, cursor.value
            values: list[bytes] = []
            for _ in range(max_rows):
                if values:
                    step()
                value = current_value()
                if value is None or (reverse and cursor.key() < start):
                    cursor.status()
                    return values, None
                values.append(value)
                max_bytes -= len(value)
                if max_bytes <= 0:
                    break
            return values, cursor.key()
        except Exception as error:
            raise _fault(error) from None
        finally:
            # A cursor that a traceback kept alive would keep the database open.
            cursor = step = current_value = None  # type: ignore[assignment]

    def values_under(self, prefix: bytes) -> Iterator[bytes]:
        start, end = keys.prefix_range(prefix)
        while True:
            values, last_key = self.read(start, end, max_rows=1024, max_bytes=MB)
            yield from values
            if last_key is None:
                return
            start = keys.just_after(last_key)

    def write(self, effects: Effects) -> None:
        """Apply effects. They can be read at once, but are durable only after `sync`."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        log = self._log_handle
        for key, value in effects.values.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        for key, change in effects.changes:
            batch.put(key, change, log)
        removed: dict[bytes, None] = {}
        forgets_all = False
        for start, end in effects.cleared:
            family = log if start[0] == _LOG_BYTE else None
            if (few := self._few_keys(start, end, effects)) is None:
                batch.delete_range(start, end, family)
                forgets_all |= family is None
            for key in few or ():
                batch.delete(key, family)
                removed[key] = None
        try:
            self._database.write(batch, self._write_options)
        except Exception as error:
            if "Write stall" in str(error):
                raise WriteStalled from None
            raise _fault(error) from None
        self._recent.note(effects.values)
        if forgets_all:
            self._recent.forget_all()
        elif removed:
            self._recent.note(removed)

    def _few_keys(self, start: bytes, end: bytes, effects: Effects) -> list[bytes] | None:
        """All of a range's keys, if they are few. Each deleted range slows every read until it is flushed."""
        found = [key for key in chain(effects.values, dict(effects.changes)) if start <= key < end]
        while len(found) <= _FEW_KEYS:
            _, key = self.read(start, end, max_rows=1, max_bytes=1)
            if key is None:
                return found
            found.append(key)
            start = keys.just_after(key)
        return None

    def sync(self) -> None:
        """Make all earlier writes durable. It releases the GIL, so call it in a thread."""
        try:
            self._database.flush_wal(True)
        except Exception as error:
            raise _fault(error) from None

    @property
    def sequence_number(self) -> int:
        """Rises with every write, also across restarts."""
        return self._database.latest_sequence_number()

    @property
    def files_bytes(self) -> int:
        families = (self._values, self._log)
        return sum(family.property_int_value("rocksdb.total-sst-files-size") or 0 for family in families)

    def flush(self) -> None:
        """Write the memtables out, which frees the WAL's files. Call it in a thread."""
        try:
            self._values.flush()
            self._log.flush()
        except Exception as error:
            raise _fault(error) from None

    def compact(self, start: bytes, end: bytes) -> None:
        """Rewrite the files that hold a range, without what was deleted. Call it in a thread."""
        options = rocksdict.CompactOptions()
        options.set_exclusive_manual_compaction(False)
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
        self._family(start).compact_range(start, end, options)

    def interrupt_background_work(self) -> None:
        """Cut a running `flush` or `compact` short. Only `close` may follow."""
        self._database.cancel_all_background(False)

    def close(self) -> None:
        del self._log_handle
        for family in (self._log, self._values, self._database):
            # Closing also flushes, which fails after a fault. Nothing durable depends on it.
            with suppress(Exception):
                family.close()

    def _family(self, key: bytes) -> rocksdict.Rdict:
        return self._log if key[0] == _LOG_BYTE else self._values


def last_sequence_number(path: Path, cache_bytes: int) -> int:
    """What `Store.sequence_number` would be. Opening a store also tidies it, which destroys evidence."""
    families = _family_options(cache_bytes, cut_damaged_log=False)
    try:
        read_only = rocksdict.AccessType.read_only(False)
        with rocksdict.Rdict(str(path), families["default"], families, read_only) as database:
            return database.latest_sequence_number()
    except Exception as error:
        # A file or a column family that is missing is damage too.
        raise (
            _fault(error) if "Permission" in str(error) else Damaged(" ".join(str(error).split()))
        ) from None


def _fault(error: Exception) -> Fault:
    """rocksdict raises bare exceptions, which only their text tells apart."""
    text = " ".join(str(error).split())
    return Damaged(text) if text.startswith("Corruption") else Fault(f"Storage failed: {text}")


def _family_options(cache_bytes: int, cut_damaged_log: bool) -> dict[str, rocksdict.Options]:
    """Blocks, indexes, filters and memtables are all charged to the one cache."""
    cache = rocksdict.Cache(cache_bytes)
    write_buffer_bytes = min(_MAX_WRITE_BUFFER_BYTES, cache_bytes // 10)
    write_buffers = rocksdict.WriteBufferManager.new_write_buffer_manager_with_cache(
        cache_bytes, False, cache
    )
    recovery = rocksdict.DBRecoveryMode

    def family(blocks: rocksdict.BlockBasedOptions) -> rocksdict.Options:
        blocks.set_block_cache(cache)
        blocks.set_cache_index_and_filter_blocks(True)
        blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(blocks)
        options.create_if_missing(True)
        options.create_missing_column_families(True)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_write_buffer_manager(write_buffers)
        options.set_write_buffer_size(write_buffer_bytes)
        options.set_max_write_buffer_number(_WRITE_BUFFERS)
        options.set_max_total_wal_size(4 * write_buffer_bytes)  # Bounds the time that recovery takes.
        options.set_avoid_unnecessary_blocking_io(True)
        options.set_max_background_jobs(4)
        options.set_max_log_file_size(MB)
        options.set_keep_log_file_num(2)
        # Writes that cannot wait cannot be slowed down either: RocksDB takes them until it must stop.
        options.set_level_zero_slowdown_writes_trigger(36)
        options.set_level_zero_stop_writes_trigger(36)
        options.set_soft_pending_compaction_bytes_limit(_NEVER_BYTES)
        # RocksDB's default opens at the first damaged record, and silently drops the synced ones after it.
        options.set_wal_recovery_mode(
            recovery.point_in_time() if cut_damaged_log else recovery.tolerate_corrupted_tail_records()
        )
        return options

    value_blocks = rocksdict.BlockBasedOptions()
    value_blocks.set_bloom_filter(10, False)
    values = family(value_blocks)
    values.set_prefix_extractor(
        rocksdict.SliceTransform.create_fixed_prefix(keys.ITEM_COLLECTION_PREFIX_BYTES)
    )
    values.set_memtable_prefix_bloom_ratio(0.02)
    # A scan steps over every tombstone, so a file that is half tombstones is compacted early.
    values.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.5)
    log_blocks = rocksdict.BlockBasedOptions()
    log_blocks.set_block_size(32 * KB)
    return {"default": values, _LOG_FAMILY: family(log_blocks)}

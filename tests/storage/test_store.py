"""The store's contract, with each of rocksdict's traps that it depends on avoiding."""

import random
from contextlib import closing

import pytest

from streamdb.model.errors import Damaged
from streamdb.model.limits import MB
from streamdb.storage.recent import RecentValues
from streamdb.storage.store import Effects, Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path, 16 * MB)) as opened:
        yield opened


def write(store, values=(), changes=(), cleared=()):
    effects = Effects()
    effects.values.update(values)
    effects.changes += changes
    effects.cleared += cleared
    store.write(effects)


def test_reads_keep_to_their_bounds_in_both_directions(store):
    write(store, {b"c%d" % n: b"%d" % n for n in range(10)})
    assert store.read(b"c2", b"c%d" % 5, 99, MB) == ([b"2", b"3", b"4"], None)
    assert store.read(b"c2", b"c%d" % 5, 99, MB, reverse=True) == ([b"4", b"3", b"2"], None)
    assert store.read(b"c2", b"c5", 2, MB) == ([b"2", b"3"], b"c3")
    assert store.read(b"c2", b"c5", 99, 2, reverse=True) == ([b"4", b"3"], b"c3")


def test_a_scan_crosses_the_prefixes_that_filters_are_built_on(store):
    write(store, {b"i" + bytes([n]) * 30: b"v" for n in range(1, 9)})
    store.flush()
    assert len(store.read(b"i" + bytes(30), b"j", 99, MB)[0]) == 8


@pytest.mark.parametrize("other_count", [0, 100], ids=["key by key", "as a range"])
def test_clearing_takes_what_the_same_commit_put_there_and_what_was_cached(store, other_count):
    write(
        store, {b"i%d" % n: b"" for n in range(other_count)}, [(b"l0%d" % n, b"") for n in range(other_count)]
    )
    write(store, {b"ia": b"1", b"ja": b"2"}, [(b"l1", b"x"), (b"l2", b"y")])
    assert store.get(b"ia") == b"1"
    write(store, {b"ib": b"3"}, cleared=[(b"i", b"j"), (b"l", b"l2")])
    assert [store.get(key) for key in (b"ia", b"ib", b"ja")] == [None, None, b"2"]
    assert list(store.values_under(b"l")) == [b"y"]


def test_a_damaged_block_is_an_error_and_not_the_end_of_the_range(tmp_path):
    rows = {b"i%030d" % n: random.Random(n).randbytes(200) for n in range(2000)}
    with closing(Store(tmp_path, 16 * MB)) as store:
        write(store, rows)
    file = max(tmp_path.glob("*.sst"), key=lambda path: path.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0xFF
    file.write_bytes(content)
    with closing(Store(tmp_path, 16 * MB)) as store:
        with pytest.raises(Damaged) as kept_traceback:
            list(store.values_under(b"i"))
        with pytest.raises(Damaged):
            [store.get(key) for key in rows]
    Store(tmp_path, 16 * MB).close()
    assert "checksum" in str(kept_traceback.value)


def test_recent_values_stay_within_their_budget():
    recent = RecentValues(max_bytes=10_000)
    for n in range(100):
        recent.note({b"%d" % n: bytes(1000)})
    assert sum(recent.get(b"%d" % n) is not None for n in range(100)) < 10

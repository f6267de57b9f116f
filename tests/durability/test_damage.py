"""P8: damage is reported, never skipped."""

import os
import random
import shutil

import pytest

from streamdb.model.errors import Damaged
from streamdb.model.limits import MB
from streamdb.storage.folder import open_folder
from tests.support.server import Server, run_streamdb
from tests.support.tables import (
    all_items,
    all_records,
    assert_stream_rebuilds,
    key,
    refused,
    stream_arn,
    table_request,
)

ITEM_COUNT = 200


@pytest.fixture(scope="module")
def killed_folder(tmp_path_factory):
    """All its writes were acknowledged, and are in the write-ahead log only."""
    server = Server(tmp_path_factory.mktemp("killed") / "data")
    try:
        dynamodb = server.client()
        dynamodb.create_table(**table_request("things"))
        for n in range(ITEM_COUNT):
            dynamodb.put_item(
                TableName="things", Item=key(str(n)) | {"v": {"B": random.Random(n).randbytes(300)}}
            )
    finally:
        server.kill()
    return server.data


@pytest.fixture
def data(killed_folder, tmp_path):
    return shutil.copytree(killed_folder, tmp_path / "data")


def largest(data, pattern):
    return max((data / "store").glob(pattern), key=lambda path: path.stat().st_size)


def contents(data, folder="store"):
    patterns = ("*.log", "*.sst", "MANIFEST-*")
    return {file.name: file.read_bytes() for pattern in patterns for file in data.glob(f"{folder}/{pattern}")}


def flip(file, offset):
    content = bytearray(file.read_bytes())
    content[offset] ^= 0xFF
    file.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda log: flip(log, log.stat().st_size // 2), id="flipped in the middle"),
        pytest.param(lambda log: flip(log, -1), id="flipped at the end"),
        pytest.param(lambda log: os.truncate(log, log.stat().st_size - 1), id="cut by a byte"),
        pytest.param(lambda log: os.truncate(log, log.stat().st_size // 2), id="cut in half"),
        pytest.param(lambda log: log.unlink(), id="missing"),
    ],
)
def test_a_damaged_log_is_refused_until_it_is_repaired(data, start_server, damage):
    damage(largest(data, "*.log"))
    damaged = contents(data)
    for _ in range(2):
        result = run_streamdb("serve", "--port", 0, "--data", data)
        (line,) = result.stderr.splitlines()
        assert result.returncode == 1 and "is damaged" in line and "streamdb repair" in line

    assert run_streamdb("repair", "--data", data).returncode == 0
    assert contents(data, "before-repair-*") == damaged
    server = start_server()
    dynamodb, streams = server.client(), server.client("dynamodbstreams")
    if dynamodb.list_tables()["TableNames"]:
        old, new = (stream["StreamArn"] for stream in streams.list_streams()["Streams"])
        items = all_items(dynamodb.scan, TableName="things")
        assert 0 < len(items) < ITEM_COUNT
        dynamodb.put_item(TableName="things", Item=key("after"))
        assert_stream_rebuilds(all_records(streams, old), items)
        assert len(all_records(streams, new)) == 1


def test_no_flipped_byte_in_the_log_goes_unnoticed(killed_folder, tmp_path):
    size, generator = largest(killed_folder, "*.log").stat().st_size, random.Random(1)
    last_block = size - size % 32_768
    # A record's length is in bytes 4 and 5 of its header. Too long a length looks just like a torn tail.
    for offset in [*range(last_block, last_block + 7), *generator.sample(range(size), 20)]:
        data = shutil.copytree(killed_folder, tmp_path / str(offset))
        flip(largest(data, "*.log"), offset)
        with pytest.raises(Damaged), open_folder(data, 16 * MB):
            pass


def test_a_cut_manifest_is_refused_and_costs_no_table_file(data, start_server):
    start_server().stop()
    manifest = largest(data, "MANIFEST-*")
    os.truncate(manifest, manifest.stat().st_size // 2)
    damaged = contents(data)
    assert "is damaged" in run_streamdb("serve", "--port", 0, "--data", data).stderr
    assert contents(data) == damaged


def test_a_torn_tail_that_was_never_acknowledged_is_cut(data, start_server):
    log = largest(data, "*.log")
    log.write_bytes(log.read_bytes() + log.read_bytes()[:40])
    assert start_server().client().scan(TableName="things", Select="COUNT")["Count"] == ITEM_COUNT


def test_a_damaged_table_file_fails_the_reads_that_meet_it(data, start_server):
    start_server().stop()
    for file in (data / "store").glob("*.sst"):
        flip(file, file.stat().st_size // 2)
    server = start_server()
    dynamodb = server.client()
    with refused("InternalServerError", "damaged"):
        all_items(dynamodb.scan, TableName="things")
    with refused("InternalServerError", "damaged"):
        all_records(server.client("dynamodbstreams"), stream_arn(dynamodb, "things"))
    assert ".sst" in server.stderr

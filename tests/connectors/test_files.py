import asyncio
import gzip
import random
from contextlib import closing
from decimal import Decimal

import duckdb
import obstore
import pytest
from obstore.exceptions import AlreadyExistsError

from harness import s3
from harness.proxy import Proxy
from streamdb.engine.ids import new_id
from streamdb.model.connectors import ConnectorSpec
from streamdb.model.errors import Refusal, Throttled
from streamdb_connectors.ends import FarEnd
from streamdb_connectors.sinks import Delivery
from tests.support.connectors import assert_rebuilds, connect, create, exact_json, refusal_of, status
from tests.support.events import put
from tests.support.functions import wait_for
from tests.support.node import HOUR, ManualClock, let_others_run, running_node, until
from tests.support.power import PowerSupply
from tests.support.server import wait_until
from tests.support.tables import key
from tests.support.tools import require

LOGIN = {"access_key_id": s3.ACCESS_KEY_ID, "secret_access_key": s3.SECRET_ACCESS_KEY, "region": "us-east-1"}


def files_in(folder):
    return sorted(folder.glob("date=*/*"))


def envelopes_in(folder):
    return [
        exact_json(line)
        for file in files_in(folder)
        for line in gzip.decompress(file.read_bytes()).splitlines()
    ]


def test_a_snapshot_and_its_changes_can_be_queried(server, table, tmp_path):
    put(server, table, *"abc", total=12.5)
    folder = tmp_path / "my changes"
    done = server.run("connector", "create", table, "--table", table, "--to", folder.as_uri(), "--snapshot")
    assert "running" in done.stdout and len(files_in(folder)) == 1
    put(server, table, "a", total=1)
    server.http.delete(f"/v1/tables/{table}/items/b")
    wait_for(server, table)

    query = "SELECT op, count(*), sum(after.total) FROM read_json(?) GROUP BY op ORDER BY op"
    rows = duckdb.execute(query, [f"{folder}/*/*.jsonl.gz"]).fetchall()
    assert rows == [("d", 1, None), ("r", 3, Decimal("37.5")), ("u", 1, 1)]
    assert [each.name for each in folder.iterdir()] == [files_in(folder)[0].parent.name]


def test_files_roll_by_time_and_flat_rows_mark_deletes(server, table, tmp_path):
    create(server, table, to=tmp_path.as_uri(), format="flat", options={"roll_time": "100ms"})
    put(server, table, "a", v=1)
    server.http.delete(f"/v1/tables/{table}/items/a")
    wait_until(lambda: envelopes_in(tmp_path) == [{"pk": "a", "v": 1}, {"pk": "a", "__deleted": True}])


async def test_files_roll_by_size_into_folders_by_date(node, tmp_path):
    await node.create_table()
    await connect(node, (folder := tmp_path / "out").as_uri(), roll_size="10KB", roll_time="1h")
    await node.put("a", "x" * 20_000)
    await until(lambda: files_in(folder))
    await node.clock.advance(24 * HOUR)
    await node.put("b")
    await node.wait()
    assert [file.parent.name for file in files_in(folder)] == ["date=2025-06-15", "date=2025-06-16"]


@pytest.mark.parametrize("seed", range(3))
async def test_no_change_is_lost_or_repeated_through_void_commits_splits_and_power_cuts(tmp_path, seed):
    generator, clock, path, folder = random.Random(seed), ManualClock(), tmp_path / "0", tmp_path / "out"

    async def pause():
        await let_others_run()
        if not node.journal.applies_first and generator.random() < 0.05:
            raise Throttled("void")

    async def write(node):
        while True:
            pk, value = str(generator.randrange(1500)), str(generator.random())
            deleting = {"TableName": "things", "Key": key(pk)}
            try:
                await (
                    node.put(pk, value) if generator.random() < 0.8 else node.call("DeleteItem", **deleting)
                )
            except Refusal:
                continue

    for life in range(1, 9):
        async with running_node(path, clock, applies_first=bool(life % 2)) as node:
            power = PowerSupply(node.folder)
            if life == 1:
                await node.create_table()
                await node.put_many([key(str(n)) | {"v": {"S": "first"}} for n in range(1500)])
                await connect(node, folder.as_uri(), "snapshot", roll_size="1KB")
            elif life == 3:
                await node.split()
            node.journal.pause, count = pause, len(files_in(folder)) + generator.randint(1, 3)
            writer = asyncio.create_task(write(node))
            await until(lambda: len(files_in(folder)) >= count)  # noqa: B023
            power.cut(path := tmp_path / str(life), generator)
            writer.cancel()
            files = files_in(folder)
        for file in set(files_in(folder)) - set(files):  # The node lived on for a moment.
            file.unlink()

    async with running_node(path, clock) as node:
        await node.wait()
        items = [{name: value["S"] for name, value in item.items()} for item in await node.items()]
    assert_rebuilds(envelopes_in(folder), items)


@pytest.fixture(scope="module")
def s3_port():
    require("weed", "version")
    with s3.running_s3() as port:
        yield port


def download(port, prefix, folder):
    options = LOGIN | {"endpoint": f"http://127.0.0.1:{port}"}
    store = obstore.store.S3Store(s3.BUCKET, prefix=prefix, client_options={"allow_http": True}, **options)
    for found in store.list().collect():
        (file := folder / found["path"]).parent.mkdir(exist_ok=True)
        file.write_bytes(store.get(found["path"]).bytes())


def test_s3_takes_each_change_once_though_answers_are_lost(server, table, tmp_path, s3_port):
    with closing(Proxy(s3_port)) as proxy:
        options, url = LOGIN | {"endpoint": proxy.url}, f"s3://{s3.BUCKET}/{table}"
        wrong = refusal_of(server, table, to=url, options=options | {"secret_access_key": "not-this-one"})
        assert "403" in wrong and "not-this-one" not in wrong
        create(server, table, to=url, options=options | {"roll_time": "1ms"})
        for number, loses_request in enumerate([True, False] * 2):
            seen = []

            def passes(chunk, is_request, seen=seen, loses_request=loses_request):
                seen += [chunk] * chunk.startswith(b"PUT")
                return not seen or is_request != loses_request

            proxy.passes = passes
            put(server, table, "a", n=2 * number)
            wait_until(lambda: status(server, table)["error"])
            put(server, table, "a", n=2 * number + 1)
            proxy.passes = lambda *_: True
            wait_for(server, table)
        assert s3.SECRET_ACCESS_KEY not in str(status(server, table)) + server.stderr
        server.admin.delete(f"/v1/connectors/{table}")

    download(s3_port, table, tmp_path)
    assert_rebuilds(envelopes_in(tmp_path), [{"pk": "a", "n": 7}])
    assert duckdb.execute("SELECT count(*) FROM read_json(?)", [f"{tmp_path}/*/*.gz"]).fetchall() == [(8,)]


def test_a_folder_that_cannot_be_used_is_refused(server, table, tmp_path):
    (tmp_path / "file").touch()
    assert "Not a directory" in refusal_of(server, table, to=(tmp_path / "file" / "below").as_uri())
    assert "whole path" in refusal_of(server, table, to="file://relative/folder")
    assert "roll_size" in refusal_of(server, table, to=tmp_path.as_uri(), options={"roll_size": "large"})


@pytest.mark.parametrize("scheme", ["file", "s3"])
async def test_a_late_attempt_replaces_no_file(request, tmp_path, scheme):
    url, options = tmp_path.as_uri(), {}
    if scheme == "s3":
        endpoint = f"http://127.0.0.1:{request.getfixturevalue('s3_port')}"
        url, options = f"s3://{s3.BUCKET}/late", LOGIN | {"endpoint": endpoint}
    far_end = FarEnd(ConnectorSpec(new_id(), "link", url, False, "flat", options))
    first, second = (Delivery(run=0, number=1, time_seconds=1, attempt=attempt) for attempt in (1, 2))
    async with far_end.opened() as late, far_end.opened() as sink:
        await sink.commit(second)
        with pytest.raises(AlreadyExistsError):
            await late.commit(first)
        assert await sink.committed_attempt(first) == 2

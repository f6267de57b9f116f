import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.connectors import create, status, try_create
from tests.support.events import put
from tests.support.functions import wait_for
from tests.support.server import clean_environment, run_streamdb
from tests.support.tables import table_request

ROOT = Path(__file__).parents[2]


def test_a_connectors_life(server, table, tmp_path):
    def run(*arguments, fails=False):
        done = server.run("connector", *arguments)
        assert bool(done.returncode) == fails, done.stderr
        return done.stdout + done.stderr

    creating = "create", table, "--table", table, "--to", tmp_path.as_uri()
    assert "running" in run(*creating)
    assert "already a connector" in run(*creating, fails=True)
    assert "paused" in run("pause", table)
    put(server, table, "a")
    (listed,) = json.loads(run("list", "--table", table, "--json"))["connectors"]
    assert (listed["state"], listed["lag_records"]) == ("paused", 1)

    assert "roll_time" in run("update", table, "-o", "roll_time=soon", fails=True)
    run("update", table, "--url", (tmp_path / "new").as_uri(), "-o", "roll-time=1s")
    assert "roll_time=1s" in run("status", table)
    run("update", table, "--unset", "roll-time")
    assert "roll_time" not in run("status", table)
    run("resume", table)
    wait_for(server, table)
    assert len(list(tmp_path.glob("new/*/*.jsonl.gz"))) == 1
    assert run("delete", table) == f"Deleted {table}.\n"
    assert "no connector" in run("status", table, fails=True)


def test_a_secret_comes_from_the_environment(server, table):
    arguments = "connector", "create", table, "--table", table, "--to", server.url, "--secret"
    environment = {"STREAMDB_DATA": str(server.data), "HOOK": f"whsec_{'A' * 32}"}
    mistaken = run_streamdb(*arguments, f"secret={environment['HOOK']}", env=environment)
    assert "environment variable" in mistaken.stderr and "whsec" not in mistaken.stderr
    assert "shown only now" not in run_streamdb(*arguments, "secret=HOOK", env=environment).stdout
    assert status(server, table)["options"] == {"secret": "***"}


def test_all_of_it_needs_the_admin_key(server, table, tmp_path):
    create(server, table, to=tmp_path.as_uri())
    consumer = f"/v1/tables/{table}/consumers/connector:{table}"
    for method, path in [("GET", "/v1/connectors"), ("PUT", "/v1/connectors/x"), ("DELETE", consumer)]:
        assert server.http.request(method, path).status_code == 401


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "either `to` or `from`"),
        ({"to": "file:///a", "source": "kafka://127.0.0.1:1/t"}, "either `to` or `from`"),
        ({"to": "file:///a", "format": "avro"}, "format"),
        ({"to": "file:///a", "filters": ["{"]}, "not JSON"),
        ({"to": "file:///a", "start": "soon"}, "not latest"),
        ({"to": "http://[broken"}, "not valid"),
        ({"source": "file:///a"}, "kafka://"),
        ({"source": "kafka://127.0.0.1:1/t", "start": "snapshot"}, "`oldest` or `latest`"),
    ],
)
def test_refusals(server, table, members, message):
    reply = try_create(server, table, **members)
    assert reply.status_code == 400 and message in reply.json()["message"]


def test_the_example_sink_is_found_by_its_entry_point(start_server, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / "plugins"]
    subprocess.run([*install, ROOT / "examples" / "sqlite-sink"], check=True)
    server = start_server(env={"PYTHONPATH": str(tmp_path / "plugins")})
    server.client().create_table(**table_request("orders"))
    put(server, "orders", *"ab")
    create(server, "orders", to=f"sqlite://{tmp_path}/copy.db", format="flat", start="snapshot")
    server.http.delete("/v1/tables/orders/items/a")
    wait_for(server, "orders")
    with closing(sqlite3.connect(tmp_path / "copy.db")) as database:
        assert database.execute("SELECT value FROM items").fetchall() == [('{"pk":"b"}',)]

    server.kill()
    assert status(without := start_server(), "orders")["url"] == "sqlite://***"
    assert without.admin.delete("/v1/connectors/orders").status_code == 204


def test_make_kafka_starts_three_brokers(server, table, kafka):
    command = [sys.executable, "-m", "harness.kafka", "--brokers", "3", "--port", "0"]
    with subprocess.Popen(
        command, cwd=ROOT, env=clean_environment(), stdout=subprocess.PIPE, text=True
    ) as brokers:
        try:
            url = brokers.stdout.readline().strip()
            assert url.count("127.0.0.1") == 3
            create(server, table, to=f"{url}/orders")
            put(server, table, "a")
            wait_for(server, table)
            server.admin.delete(f"/v1/connectors/{table}")
        finally:
            brokers.terminate()
    assert brokers.returncode == 0

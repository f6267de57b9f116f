import json
import signal
import subprocess
import time

import httpx
import pytest

from tests.support.events import put
from tests.support.functions import wait_for
from tests.support.regions import EU, US
from tests.support.server import STREAMDB, clean_environment, run_streamdb


def output_of(server, *arguments, fails=False):
    done = server.run(*arguments)
    assert bool(done.returncode) == fails, done.stderr
    return done.stdout + done.stderr


def test_a_rehearsal(pair, shared):
    us, eu = pair
    assert "paused" in output_of(us, "replica", "pause", shared, EU)
    put(us, shared, "a", "b", by="us")
    put(eu, shared, "a", by="eu")
    wait_for(eu, shared)
    (replica,) = json.loads(output_of(us, "replica", "status", shared, "--json"))["replicas"]
    assert (replica["link"], replica["status"]) == ("paused", "ACTIVE")

    (conflict,) = json.loads(output_of(eu, "replica", "conflicts", shared, "--json"))["conflicts"]
    assert (conflict["lost"]["item"]["by"], conflict["won"]["region"]) == ("us", EU)
    assert '{"by":"us","pk":"a"}' in output_of(us, "replica", "conflicts", shared)

    differences = output_of(eu, "replica", "verify", shared, fails=True)
    assert "(missing)" in differences and "Differing: 1." in differences
    assert "Repaired: 1." in output_of(eu, "replica", "verify", shared, "--repair")
    assert eu.http.get(f"/v1/tables/{shared}/items/b").json()["by"] == "us"
    output_of(us, "replica", "resume", shared, EU)
    assert f"Items: {US} 2, {EU} 2. Differing: 0." in output_of(us, "replica", "verify", shared)

    assert shared in output_of(us, "region", "remove", EU, fails=True)
    assert EU not in output_of(us, "replica", "remove", shared, EU)
    assert "ACTIVE" in output_of(us, "replica", "add", shared, EU).splitlines()[2]


def test_verifying_finds_single_items_in_a_large_table(pair, shared):
    us, eu = pair
    for start in range(0, 1000, 25):
        puts = [{"PutRequest": {"Item": {"pk": {"S": str(n)}}}} for n in range(start, start + 25)]
        us.client().batch_write_item(RequestItems={shared: puts})
    wait_for(us, shared)
    for server, region in ((us, EU), (eu, US)):
        output_of(server, "replica", "pause", shared, region)
    put(us, shared, "7", changed=True)
    eu.http.delete(f"/v1/tables/{shared}/items/8").raise_for_status()

    report = json.loads(output_of(us, "replica", "verify", shared, "--repair", "--json"))
    assert sorted(each["key"]["pk"] for each in report["examples"]) == ["7", "8"]
    assert "Differing: 0." in output_of(eu, "replica", "verify", shared)
    assert us.http.get(f"/v1/tables/{shared}/items/8").status_code == 404


def test_a_delayed_link(pair, shared):
    us, eu = pair
    assert "delayed 0.5s" in output_of(us, "replica", "delay", shared, EU, "500ms")
    started = time.time()
    put(us, shared, "a")
    wait_for(us, shared)
    assert time.time() - started >= 0.5
    assert eu.http.get(f"/v1/tables/{shared}/items/a").status_code == 200


def test_dev_starts_connected_regions_and_stops_them(tmp_path):
    def run(*arguments):
        done = run_streamdb(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    for is_first in (True, False):
        command = [*STREAMDB, "dev", "--regions", f"{US},{EU}", "--port", "0"]
        options = {"cwd": tmp_path, "env": clean_environment(), "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **options) as dev:
            try:
                urls = dict(dev.stdout.readline().split()[:2] for _ in range(3))
                if is_first:
                    run("table", "create", "orders", "--key", "id")
                    run("replica", "add", "orders", EU)
                assert "ready" in run("region", "list", "--endpoint", urls[EU])
                assert "Differing: 0." in run("replica", "verify", "orders")
            finally:
                dev.send_signal(signal.SIGTERM)
        assert dev.returncode == 0
        with pytest.raises(httpx.ConnectError):
            httpx.get(urls[EU], trust_env=False)

"""The server, the network or the broker fails at each step of a Kafka transaction."""

import asyncio
import gc
import itertools
import shutil
import signal
import threading

import pytest

from tests.support.connectors import assert_rebuilds, connect, create, status
from tests.support.events import put
from tests.support.functions import wait_for
from tests.support.node import HOUR, let_others_run, running_node, until
from tests.support.server import wait_until
from tests.support.tables import table_request

# Kafka's API keys.
STEPS = {"add offsets": 25, "commit offsets": 28, "add partitions": 24, "produce": 0, "end": 26}


class Trap:
    """Springs once in the proxy: on a request, or on its answer, which follows its effect."""

    def __init__(self, proxy, step, on_answer, action):
        self.sprung = threading.Event()
        self._proxy, self._api_key, self._on_answer, self._action = proxy, STEPS[step], on_answer, action
        self._awaited = None
        proxy.passes = self._passes

    def _passes(self, chunk, is_request):
        if is_request and b"streamdb" in chunk[:30] and int.from_bytes(chunk[4:6]) == self._api_key:
            self._awaited = chunk[8:12]
            if self._on_answer:
                return True
        elif is_request or chunk[4:8] != self._awaited:
            return True
        self._proxy.passes = lambda *_: True
        self._action()
        self.sprung.set()
        return False


class Pipeline:
    def __init__(self, start_server, kafka, topic):
        self._start_server, self.kafka, self.topic = start_server, kafka, topic
        self.server, self._numbers = start_server(), itertools.count()
        self.server.client().create_table(**table_request("things"))
        url = f"kafka://127.0.0.1:{kafka.proxy.port}/{topic.name}"
        create(self.server, "things", to=url, options={"partitions": "3"})

    def write(self):
        """In one commit, and so in one transaction."""
        items = [{"pk": {"S": str(pk)}, "n": {"N": str(next(self._numbers))}} for pk in range(8)]
        puts = [{"PutRequest": {"Item": item}} for item in items]
        self.server.post("BatchWriteItem", {"RequestItems": {"things": puts}}).raise_for_status()

    def spring(self, step, on_answer, action):
        wait_for(self.server, "things")
        self.server.admin.post("/v1/connectors/things/pause")
        self.write()
        trap = Trap(self.kafka.proxy, step, on_answer, action)
        self.server.admin.post("/v1/connectors/things/resume")
        assert trap.sprung.wait(60)

    def restart(self):
        self.server = self._start_server()

    async def check(self):
        self.write()
        wait_for(self.server, "things")
        envelopes = await self.topic.envelopes()
        assert len(envelopes) == next(self._numbers)
        assert_rebuilds(envelopes, self.server.http.get("/v1/tables/things/items").json()["items"])


@pytest.fixture
def pipeline(start_server, kafka, topic):
    return Pipeline(start_server, kafka, topic)


async def test_the_network_breaks_at_each_step(pipeline):
    for step, on_answer in itertools.product(STEPS, (False, True)):
        pipeline.spring(step, on_answer, lambda: None)
    await pipeline.check()


async def test_the_server_is_killed_at_each_step(pipeline):
    for step, on_answer in itertools.product(STEPS, (False, True)):
        pipeline.spring(step, on_answer, pipeline.server.process.kill)
        pipeline.server.kill()
        pipeline.restart()
    await pipeline.check()


async def test_the_broker_is_killed_after_each_step(pipeline):
    broker = pipeline.kafka.broker
    for step in STEPS:
        pipeline.spring(step, True, broker.kill)
        broker.start()
        pipeline.write()
        wait_until(lambda: status(pipeline.server, "things")["state"] == "retrying")
        assert status(pipeline.server, "things")["lag_records"] == 16
        broker.wait_until_ready()
    await pipeline.check()


async def test_a_day_without_the_broker_blocks_no_write(tmp_path, kafka, topic):
    async with running_node(tmp_path / "data") as node:
        await node.create_table(view_type=None)
        await connect(node, f"kafka://127.0.0.1:{kafka.proxy.port}/{topic.name}")
        kafka.proxy.passes = lambda *_: False
        try:
            for number in range(26):
                await node.put("a", str(number))
                await node.clock.advance(HOUR)
            await until(lambda: node.connectors.named("link").consumer.error)
            held = await node.status("connector:link")
            assert (held.state, held.lag_records, held.lag_seconds) == ("retrying", 26, 26 * HOUR)
        finally:
            kafka.proxy.passes = lambda *_: True
        await node.wait()
    assert [each["after"]["v"] for each in await topic.envelopes()] == list(map(str, range(26)))


async def test_a_folder_that_went_back_in_time_is_reported(start_server, tmp_path, topic):
    server = start_server()
    server.client().create_table(**table_request("things"))
    create(server, "things", to=topic.url)
    server.stop()
    shutil.copytree(tmp_path / "data", tmp_path / "older")
    server = start_server()
    put(server, "things", "a")
    wait_for(server, "things")
    server.stop()

    server = start_server(data=tmp_path / "older")
    wait_until(lambda: status(server, "things")["state"] == "failed")
    put(server, "things", "b")
    assert server.run("consumer", "rewind", "things", "connector:things", "--to", "snapshot").returncode == 0
    wait_for(server, "things")
    assert [each["op"] for each in await topic.envelopes()] == ["c", "r"]


@pytest.mark.parametrize("step", STEPS)
async def test_a_broken_transaction_logs_no_traceback(node, kafka, topic, step, caplog):
    await node.create_table()
    await connect(node, f"kafka://127.0.0.1:{kafka.proxy.port}/{topic.name}")
    gc.collect()
    caplog.clear()
    trap = Trap(kafka.proxy, step, False, lambda: None)
    await node.put("a")
    await node.wait()
    gc.collect()  # That is when asyncio reports an error that nobody looked at.
    assert trap.sprung.is_set() and "Traceback" not in caplog.text


async def test_a_pause_in_a_transaction_logs_no_traceback(node, kafka, topic, caplog):
    await node.create_table()
    await connect(node, topic.url)
    await node.put("a")
    await node.wait()
    gc.collect()
    caplog.clear()
    kafka.broker.process.send_signal(signal.SIGSTOP)
    try:
        await node.put("b")
        await until(lambda: node.connectors.named("link").consumer.checkpoint.durable.attempts)
        await let_others_run()
        await node.set_paused("connector:link", True)
        await until(lambda: not any("Sender" in repr(task.get_coro()) for task in asyncio.all_tasks()))
    finally:
        kafka.broker.process.send_signal(signal.SIGCONT)
    await node.set_paused("connector:link", False)
    await node.wait()
    gc.collect()
    assert "Traceback" not in caplog.text
    assert [each["after"]["pk"] for each in await topic.envelopes()] == ["a", "b"]

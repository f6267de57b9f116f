"""The engine and the operations in the test's own process, where time and the journal can be replaced."""

import asyncio
import json
from contextlib import asynccontextmanager, closing

import msgspec

from streamdb.api import OPERATIONS
from streamdb.app import Outside, run_engine
from streamdb.engine import splits
from streamdb.engine.clock import Clock
from streamdb.engine.journal import LocalJournal
from streamdb.gateway.credentials import HandlerKeys
from streamdb.gateway.endpoint import Endpoint
from streamdb.settings import Settings
from streamdb.storage.folder import open_folder
from streamdb_consumers import control
from streamdb_consumers.functions.processes import Surroundings
from streamdb_consumers.replication.network import Network
from streamdb_consumers.triggers.deploying import Deployment, deploy
from tests.support.functions import zipped
from tests.support.tables import key, table_request

HOUR = 3600
_UPKEEP = ("Trimmer", "Splitter")
_NO_GATEWAY = Surroundings(Endpoint("http://127.0.0.1:0", "us-east-1"), HandlerKeys())
_BY_NAME = {target.decode().partition(".")[2]: operation for target, operation in OPERATIONS.items()}


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


async def let_others_run():
    """Enough turns of the event loop for anything that is not blocked to finish."""
    for _ in range(50):
        await asyncio.sleep(0)


class ManualClock(Clock):
    def __init__(self, micros=1_750_000_000_000_000):
        self.micros = micros
        """Setting it is a jump of the wall clock. `advance` is the passing of time."""
        self._steady_seconds = 0
        self._sleepers = {}
        super().__init__()

    def now_micros(self):
        return self.micros

    def steady_seconds(self):
        return self._steady_seconds

    async def sleep(self, seconds):
        if seconds > 0:
            alarm = asyncio.Event()
            is_upkeep = asyncio.current_task().get_name() in _UPKEEP
            self._sleepers[alarm] = None if is_upkeep else self._steady_seconds + seconds
            try:
                await alarm.wait()
            finally:
                del self._sleepers[alarm]

    def pass_time(self, seconds):
        """It wakes nobody."""
        self.micros += round(seconds * 1_000_000)
        self._steady_seconds += seconds

    async def advance(self, seconds):
        """Let time pass, and wait for one whole round of trimming and splitting."""
        await until(self._upkeep_sleeps)
        self.pass_time(seconds)
        for alarm, due in self._sleepers.items():
            if due is None or due <= self._steady_seconds:
                alarm.set()
        await until(self._upkeep_sleeps)

    def _upkeep_sleeps(self):
        return sum(due is None and not alarm.is_set() for alarm, due in self._sleepers.items()) == len(
            _UPKEEP
        )


class SteeredJournal:
    """Holds each commit where a test says, in either order of applying and making durable."""

    def __init__(self, local, applies_first):
        self._local = local
        self.applies_first = applies_first
        self.check_room = local.check_room
        self.pause = let_others_run
        """What a commit that is not held waits for, just before it is durable. It may raise."""
        self._held, self._releases = [], []

    def commit(self, effects):
        return asyncio.ensure_future(self._commit(effects))

    async def _commit(self, effects):
        gate = self._held.pop(0) if self._held else None
        if self.applies_first:
            await self._local.commit(effects)
            await (gate or self.pause())
        else:
            await (gate or self.pause())
            await self._local.commit(effects)

    def hold(self):
        """Returns a future. The next commit waits for it, and fails with its exception."""
        release = asyncio.get_running_loop().create_future()
        self._held.append(release)
        self._releases.append(release)
        return release

    def release_all(self):
        for release in self._releases:
            if not release.done():
                release.set_result(None)


class Node:
    def __init__(self, parts, folder, journal, clock):
        self.service, self.runtime, self.catalog = parts.service, parts.runtime, parts.service.catalog
        self.triggers, self.replicas, self.inbox = parts.triggers, parts.replicas, parts.inbox
        self.connectors = parts.connectors
        self.folder, self.journal, self.clock = folder, journal, clock

    async def wait(self, timeout_seconds=60):
        await control.wait(self.runtime, None, timeout_seconds)

    async def split(self, table="things"):
        await splits.split_all(self.catalog, await self.catalog.table(table))

    async def call(self, operation_name, **request):
        operation = _BY_NAME[operation_name]
        return json.loads(await operation.run(self.service, operation.decode(json.dumps(request).encode())))

    async def create_table(self, name="things", **options):
        created = await self.call("CreateTable", **table_request(name, **options))
        return created["TableDescription"].get("LatestStreamArn")

    def put(self, pk, value="v", table="things", **more):
        return self.call("PutItem", TableName=table, Item=key(pk) | {"v": {"S": value}}, **more)

    async def put_many(self, items, table="things"):
        for start in range(0, len(items), 25):
            puts = [{"PutRequest": {"Item": item}} for item in items[start : start + 25]]
            await self.call("BatchWriteItem", RequestItems={table: puts})

    async def set_paused(self, name, paused):
        await control.set_paused(self.catalog, "things", name, paused)

    async def deploy(self, source, start="oldest", **mapping):
        """Returns the name of the trigger's consumer."""
        function = {"Runtime": "python3.x", "Handler": "app.handler"}
        request = {"table": "things", "start": start, "function": function, "mapping": mapping}
        deployment = msgspec.convert(request | {"code": zipped({"app.py": source})}, Deployment)
        return (await deploy(self.triggers, "watcher", deployment)).spec.consumer_name

    async def dead_letters(self):
        store = self.triggers.dead_letters
        return [await store.get(summary.id) for summary in (await store.page(None, None))[0]]

    async def status(self, name):
        return control.status_of(*await control.find_consumer(self.catalog, "things", name))

    async def get(self, pk, table="things"):
        item = (await self.call("GetItem", TableName=table, Key=key(pk))).get("Item")
        return item and item["v"]["S"]

    async def items(self, table="things", **request):
        page = await self.call("Scan", TableName=table, **request)
        if "LastEvaluatedKey" not in page:
            return page["Items"]
        return page["Items"] + await self.items(
            table, **request | {"ExclusiveStartKey": page["LastEvaluatedKey"]}
        )

    async def shards(self, arn):
        return (await self.call("DescribeStream", StreamArn=arn))["StreamDescription"]["Shards"]

    async def iterator(self, arn, kind="TRIM_HORIZON", shard=None, **more):
        shard_id = (shard or (await self.shards(arn))[0])["ShardId"]
        reply = await self.call(
            "GetShardIterator", StreamArn=arn, ShardId=shard_id, ShardIteratorType=kind, **more
        )
        return reply["ShardIterator"]

    async def read_from(self, token):
        records = []
        while token and (page := await self.call("GetRecords", ShardIterator=token))["Records"]:
            records += page["Records"]
            token = page.get("NextShardIterator")
        return records

    async def records(self, arn):
        records = []
        for shard in await self.shards(arn):
            records += await self.read_from(await self.iterator(arn, shard=shard))
        return records


@asynccontextmanager
async def running_node(path, clock=None, applies_first=None, network=None, **settings):
    """With `applies_first`, the journal is a steered one."""
    settings, clock = Settings(**settings), clock or ManualClock()
    with open_folder(path, settings.cache_size) as folder, closing(LocalJournal(folder, 0)) as local:
        journal = local if applies_first is None else SteeredJournal(local, applies_first)
        async with run_engine(
            folder, journal, clock, settings, Outside(_NO_GATEWAY, network or Network(None, lambda *_: None))
        ) as parts:
            try:
                yield Node(parts, folder, journal, clock)
            finally:
                if journal is not local:
                    journal.release_all()  # Or a failed test would hang.

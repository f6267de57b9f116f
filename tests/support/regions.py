"""Regions as real servers, or in the test's own process on a network that misbehaves on request."""

import asyncio
import itertools
import random
import shutil
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from msgspec import msgpack

from streamdb.gateway.credentials import new_key
from streamdb.model.errors import Invalid, Refusal, TableNotFound
from streamdb.model.replication import LINK_PREFIX
from streamdb_consumers.replication import conflicts
from streamdb_consumers.replication.network import Network, Unreachable
from tests.support.node import ManualClock, running_node, until
from tests.support.power import PowerSupply
from tests.support.server import wait_until

US, EU, AP = "us-east-1", "eu-west-1", "ap-south-1"
PEER_KEY = {"STREAMDB_PEER_KEY": "peers:their-secret"}


def introduce(server, region, url, key=None):
    server.admin.put(f"/v1/regions/{region}", json={"url": url, "key": key}).raise_for_status()


def replica_update(table, action, region, **more):
    return {"TableName": table, "ReplicaUpdates": [{action: {"RegionName": region, **more}}]}


def add_replica(server, table, region):
    dynamodb = server.client(key=server.admin_key)
    dynamodb.update_table(**replica_update(table, "Create", region))
    wait_until(lambda: dynamodb.describe_table(TableName=table)["Table"]["TableStatus"] == "ACTIVE")


class _Wire(Network):
    def __init__(self, world, region):
        super().__init__(world.key, lambda *_: None)
        self._world, self._region = world, region

    async def call(self, region, url, key, body, timeout_seconds):
        return await self._world.carry(self, self._region, region, body)


class World:
    def __init__(self, path, regions, generator, settings):
        self.key, self.generator = new_key("PEER"), generator
        self.clocks = {region: ManualClock() for region in regions}
        self.nodes = {}
        self.cut = set()
        """Pairs of sender and receiver."""
        self.unruliness = 0
        """The chance of each mishap: a message is slow, is repeated, or it or its answer is lost."""
        self.messages = []
        """Each that arrived, with its receiver."""
        self._path, self._settings, self._numbers = path, settings, itertools.count()
        self._wires, self._stacks, self._power, self._answering = {}, {}, {}, {}

    def __getitem__(self, region):
        return self.nodes[region]

    # Regions.

    async def start(self, region, path=None):
        """By default with an empty folder."""
        stack, wire = AsyncExitStack(), _Wire(self, region)
        peers = [f"{other}=http://127.0.0.1" for other in self.clocks if other != region]
        settings = self._settings | {"region": region, "peer": peers}
        node = running_node(path or self._new_path(), self.clocks[region], network=wire, **settings)
        self.nodes[region] = await stack.enter_async_context(node)
        self._wires[region], self._stacks[region], self._answering[region] = wire, stack, set()
        self._power[region] = PowerSupply(self.nodes[region].folder)

    async def stop(self, region):
        """By a power cut. Returns what is left on its disk."""
        del self.nodes[region], self._wires[region]
        self._power[region].cut(path := self._new_path(), self.generator)
        for task in self._answering[region]:
            task.cancel()
        await self._stacks.pop(region).aclose()
        return path

    async def crash(self, region):
        await self.start(region, await self.stop(region))

    async def close(self):
        self._wires.clear()
        for task in itertools.chain(*self._answering.values()):
            task.cancel()
        async with AsyncExitStack() as stack:
            for each in self._stacks.values():
                stack.push_async_exit(each)

    def copy(self, path):
        return shutil.copytree(path, self._new_path())

    def _new_path(self):
        return self._path / str(next(self._numbers))

    # The network.

    def isolate(self, region):
        self.cut |= {pair for pair in itertools.permutations(self.clocks, 2) if region in pair}

    async def carry(self, wire, sender, receiver, body):
        far_wire = self._wires.get(receiver)

        async def travel():
            await self._dawdle()
            is_up = far_wire and (self._wires.get(sender), self._wires.get(receiver)) == (wire, far_wire)
            if not is_up or (sender, receiver) in self.cut or self._has_mishap():
                raise Unreachable(f"Cannot reach {receiver}")

        await travel()
        if self._has_mishap():
            self.deliver(receiver, body)
        await asyncio.wait([answer := self.deliver(receiver, body)])
        await travel()
        if isinstance(refusal := answer.result(), Refusal):
            raise Invalid(f"{receiver} answered: {refusal.message}")
        return answer.result()

    def deliver(self, receiver, body):
        """Returns a task, which goes on even if the sender gives up."""

        async def answer(inbox):
            await self._dawdle()
            try:
                return await inbox.answer(body)
            except Refusal as refusal:
                return refusal

        self.messages.append((receiver, body))
        task = asyncio.create_task(answer(self.nodes[receiver].inbox))
        self._answering[receiver].add(task)
        task.add_done_callback(self._answering[receiver].discard)
        return task

    def _has_mishap(self):
        return self.generator.random() < self.unruliness

    async def _dawdle(self):
        await asyncio.sleep(self.generator.random() / 50 if self._has_mishap() else 0)

    async def repeat_old_messages(self, count=None):
        old = self.generator.sample(self.messages, min(count or len(self.messages), len(self.messages)))
        for receiver, body in old:
            if receiver in self.nodes and (message := msgpack.decode(body))["type"] in ("Gossip", "Delivery"):
                await self.deliver(receiver, msgpack.encode(message | {"follows": 0}))
                self.messages.pop()

    def rows_sent_to(self, *regions):
        bodies = (body for receiver, body in self.messages if receiver in regions)
        return sum(len(msgpack.decode(body).get("rows", ())) for body in bodies)

    # The table `things`.

    async def add_replica(self, region, by=US):
        await self[by].call("UpdateTable", **replica_update("things", "Create", region))

    async def remove_replica(self, region, by=US):
        await self[by].call("UpdateTable", **replica_update("things", "Delete", region))

    async def share(self, *regions, **options):
        await self[US].create_table(**options)
        for region in regions:
            await self.add_replica(region)
            await self.settle()

    def table(self, region):
        return next((each for each in self[region].catalog.live_tables() if each.spec.name == "things"), None)

    async def settle(self):
        """Wait until every link that can has delivered all, and the regions agree on what the table is."""
        await until(self._is_settled)

    def _is_settled(self):
        for region in self.nodes:
            if (table := self.table(region)) is None or not table.is_global:
                continue
            replication = table.spec.replication
            for peer in replication.peers:
                if peer in self.nodes and (region, peer) not in self.cut:
                    other = self.table(peer)
                    if not (
                        other is not None
                        and replication.is_seeded(peer)
                        and other.spec.replication.digest == replication.digest
                        and table.has_handled(table.consumers[LINK_PREFIX + peer], table.positions())
                    ):
                        return False
        return True

    async def advance(self, seconds):
        for region, clock in self.clocks.items():
            if region in self.nodes:
                await clock.advance(seconds)
            else:
                clock.pass_time(seconds)

    async def beat(self):
        """Let enough heartbeats and sweeps go by for any tombstone to go that can."""
        for _ in range(10):
            await self.advance(5)
            await asyncio.sleep(0.01)

    async def outlast_tombstones(self):
        """Let heartbeats and sweeps go by until every region has dropped its tombstones."""
        async with asyncio.timeout(60):
            while any(map(self.tombstone_count, self.nodes)):
                await self.advance(5)
                await asyncio.sleep(0.005)

    def tombstone_count(self, region):
        table = self.table(region)
        return table and len(table.group.store.read(*table.versions.tombstones, 10**6, 10**9)[0])

    async def conflicts(self):
        return (await conflicts.latest(self[US].replicas.peers, self.table(US), 100))[0]

    async def values(self, pk):
        return {await node.get(pk) for region, node in self.nodes.items() if self.table(region)}

    async def contents(self):
        """What every region that has the table has in it."""
        found = []
        for node in self.nodes.values():
            with suppress(TableNotFound):
                found.append(await node.items())
        assert all(each == found[0] for each in found)
        return found[0]


@asynccontextmanager
async def running_world(path, regions=(US, EU, AP), seed=0, **settings):
    world = World(path, regions, random.Random(seed), settings)
    try:
        for region in regions:
            await world.start(region)
        yield world
    finally:
        await world.close()

"""Which regions a table is in: adding and removing them, and taking in what others have decided."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from streamdb.api.replicas import check_none_is_seeding
from streamdb.engine import sharing
from streamdb.engine.catalog import Catalog
from streamdb.engine.ids import new_id
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Fault, InUse, Invalid, Refusal, TableNotFound
from streamdb.model.replication import LINK_PREFIX, Facts, Membership, Replication
from streamdb_consumers.replication.messages import Drain, Gossip, Leave, News
from streamdb_consumers.replication.peers import Peers

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
_FENCE_SECONDS = 60


class Replicas:
    def __init__(self, catalog: Catalog, peers: Peers) -> None:
        self.catalog, self.peers, self._clock = catalog, peers, catalog.clock
        for table in catalog.live_tables():
            if (replication := table.spec.replication) is not None and replication.home != peers.home:
                raise Fault(
                    f"The table {table.spec.name} in this data folder is the replica of {replication.home}. "
                    f"Start the server with --region {replication.home}."
                )

    # This region's decisions.

    async def add_replica(self, table: Table, region: str, echoed: dict[str, Any]) -> None:
        self._check_may_join(table, region)
        members = [self.peers.home, *self._replication_of(table).peers]
        await self.peers.greet(region)
        farewell: Facts = {}
        if table.spec.replication is not None:  # It may still have a copy, from before it was removed.
            farewell = (await self._tell(table, region)).facts or {}
        welcome = await self.peers.greet(region, table.spec.name)
        if welcome.has_table:
            raise Invalid(f"{region} already has a table {table.spec.name}. Delete that one first.")
        _check_knows(region, welcome.peers, members)
        for member in members[1:]:
            _check_knows(member, await self._peers_of(member) or [region], [region])

        await self._look_up_again(table)
        self._check_may_join(table, region)
        spec, now_micros = table.spec, self._clock.now_micros()
        replication = self._replication_of(table).with_own_replica(spec.id, True, now_micros)
        if spec.enabled_stream is None:
            spec = self.catalog.with_stream(table, spec, "NEW_AND_OLD_IMAGES")
        # It joins only if it was added after it left, whatever the clocks say.
        added_micros = max([now_micros, *(fact.time_micros + 1 for fact in farewell.values())])
        replication = replication.with_member(region, Membership(new_id(), echoed), added_micros)
        await self.catalog.change(table, replace(spec, replication=replication))

    def _check_may_join(self, table: Table, region: str) -> None:
        replication = self._replication_of(table)
        self._check_is_other(region)
        if region in replication.members:
            raise Invalid(f"The table {table.spec.name} already has a replica in {region}")
        if len(replication.origins) >= limits.REGIONS and region not in replication.origins:
            raise Invalid(f"A table can be in at most {limits.REGIONS} regions in its lifetime")
        check_none_is_seeding(table)

    def _check_is_other(self, region: str) -> None:
        if region == self.peers.home:
            raise Invalid(f"Cannot add, delete, or update the local region through ReplicaUpdates: {region}")

    def _replication_of(self, table: Table) -> Replication:
        spec, home = table.spec, self.peers.home
        return spec.replication or Replication(spec.id, home).with_member(home, Membership(spec.id), 0)

    async def _peers_of(self, region: str) -> list[str] | None:
        try:
            return (await self.peers.greet(region)).peers
        except Refusal:
            return None

    async def update_replica(self, table: Table, region: str, echoed: dict[str, Any]) -> None:
        replication = self.with_peer(table, region)
        await self._save(table, replication.with_echoed(region, echoed, self._clock.now_micros()))

    async def remove_replica(self, table: Table, region: str) -> None:
        """A region that answers first hands its last writes over. One that does not is taken to be lost."""
        self.with_peer(table, region)
        is_alive = self.peers.home in (await self._peers_of(region) or ())
        await self._look_up_again(table)
        if is_alive:
            await self._take_over(table, region)
        await self._save(
            table, self.with_peer(table, region).without_member(region, self._clock.now_micros())
        )
        if is_alive:
            with suppress(Refusal):  # Otherwise it learns when it next sends anything.
                await self._tell(table, region)

    async def _take_over(self, table: Table, region: str) -> None:
        """If another region departs meanwhile, there is more to hand over."""
        replication, drained_epoch = self.with_peer(table, region), None
        if list(filter(replication.is_seeded, replication.members)) == [region]:
            check_none_is_seeding(table)
        while (known := self.with_peer(table, region)).epoch != drained_epoch:
            drain = Drain(table=table.spec.name, global_id=known.id, is_final=True, facts=known.facts)
            await self.peers.call(region, drain, bool)
            await self._look_up_again(table)
            drained_epoch = known.epoch

    async def leave(self, table: Table) -> None:
        """Delete this region's replica, by having another region remove it."""
        replication, name = self._replication_of(table), table.spec.name
        for peer in filter(replication.is_seeded, replication.peers):
            if await self._peers_of(peer) is not None:
                facts = await self.peers.call(peer, Leave(table=name, global_id=replication.id), Facts)
                await self.learn(table, peer, facts)
                if not await self.catalog.still(table):
                    return
                # The peer has left meanwhile, so its word does not count. The last region deletes its own.
                if not table.is_global:
                    await self.catalog.delete(table)
                    return
        raise InUse(
            f"No other complete replica of {name} answers, so its writes cannot be handed over. To delete it "
            f"anyway, first run `streamdb replica remove {name} REGION` for {', '.join(replication.peers)}."
        )

    def with_peer(self, table: Table, region: str) -> Replication:
        replication = self._replication_of(table)
        self._check_is_other(region)
        if region not in replication.peers:
            raise Invalid(f"The table {table.spec.name} has no replica in {region}")
        return replication

    async def _look_up_again(self, table: Table) -> None:
        if not await self.catalog.still(table):
            raise TableNotFound(table.spec.name).named()

    async def _save(self, table: Table, replication: Replication) -> None:
        await self.catalog.change(table, replace(table.spec, replication=replication))

    async def _tell(self, table: Table, region: str) -> News:
        replication = self._replication_of(table)
        gossip = Gossip(
            table=table.spec.name,
            global_id=replication.id,
            digest=replication.digest,
            facts=replication.facts,
        )
        return await self.peers.call(region, gossip, News)

    # Other regions' decisions.

    async def learn(self, table: Table, sender: str, facts: Facts) -> None:
        """A removed region has no say, so two that have removed each other both keep their data.

        So does a removed region that is protected, or that has the only complete replica.
        """
        if not await self.catalog.still(table) or (known := table.spec.replication) is None:
            return
        merged = known.merged(facts)
        if merged is known or sender not in merged.members:
            return
        is_last_complete = known.is_seeded(known.home) and not any(map(merged.is_seeded, merged.peers))
        if merged.home in merged.replicas:
            await self.catalog.change(table, sharing.with_facts_adopted(table.spec, merged))
        elif table.spec.settings.deletion_protection or is_last_complete:
            logger.warning(
                "%s has removed this region from %s, which now stands alone", sender, table.spec.name
            )
            for peer in known.peers:
                known = known.without_member(peer, self._clock.now_micros())
            await self._save(table, known)
        else:
            await self.catalog.delete(table, merged)

    async def finish_seeding(self, table: Table) -> None:
        replication = self._replication_of(table)
        await self._save(table, replication.with_own_replica(table.spec.id, True, self._clock.now_micros()))

    async def drain(self, table: Table, peers: list[str], is_final: bool) -> None:
        """Wait until some peers have all that was written here."""
        fence = InUse(f"This region's replica of {table.spec.name} is being removed")
        if is_final:
            if table.spec.settings.deletion_protection:
                raise Invalid(f"Its replica of {table.spec.name} is protected against deletion")
            table.fences.add(fence)
        try:
            await table.group.gathering().durable()
            positions = table.positions()
            for peer in peers:
                await self._await_link(table, peer, positions)
        except BaseException:
            table.fences.discard(fence)
            raise
        if is_final:  # The peer may fail before it says more.
            asyncio.get_running_loop().call_later(_FENCE_SECONDS, table.fences.discard, fence)

    async def _await_link(self, table: Table, peer: str, positions: dict[int, int]) -> None:
        name = LINK_PREFIX + peer
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while (link := table.consumers.get(name)) and not link.checkpoint.durable.paused:
                    await table.caught_up(link)
                    if not link.removed:
                        break
        if (link := table.consumers.get(name)) and not table.has_handled(link, positions):
            count, _ = table.lag(link.checkpoint.durable.cursors)
            state = (
                "is paused"
                if link.checkpoint.durable.paused
                else f"is behind ({link.error or 'still sending'})"
            )
            raise InUse(
                f"Its link to {peer} {state}, with {count:,} changes to go. Try again when it has caught up."
            )


def _check_knows(region: str, known: list[str], needed: list[str]) -> None:
    for other in needed:
        if other not in known:
            raise Invalid(f"{region} does not know {other}. There, run `streamdb region add {other} URL`.")

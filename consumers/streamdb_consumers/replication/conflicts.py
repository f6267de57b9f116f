"""Writes that lost a conflict. Each region keeps its own."""

from msgspec import msgpack

from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import Refusal
from streamdb.storage.records import Conflict
from streamdb_consumers.replication.messages import AskConflicts
from streamdb_consumers.replication.peers import Peers

_MAX_BYTES = 8 * limits.MB
_PATIENCE_SECONDS = 5


async def latest_here(table: Table, max_count: int) -> list[Conflict]:
    if table.versions is None:
        return []
    found, _ = await table.group.read(*table.versions.conflicts, max_count, _MAX_BYTES, reverse=True)
    return [msgpack.decode(each, type=Conflict) for each in found]


async def latest(peers: Peers, table: Table, max_count: int) -> tuple[list[Conflict], dict[str, str]]:
    """Of all regions, newest first. Also returns why any region's are missing."""
    found, problems = await latest_here(table, max_count), {}
    if (replication := table.spec.replication) is not None:
        for peer in replication.peers:
            question = AskConflicts(table=table.spec.name, global_id=replication.id, max_count=max_count)
            try:
                found += await peers.call(peer, question, list[Conflict], _PATIENCE_SECONDS)
            except Refusal as refusal:
                problems[peer] = refusal.message
    return sorted(found, key=lambda each: each.lost_micros, reverse=True)[:max_count], problems

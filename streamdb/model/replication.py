"""What the regions of a global table tell each other about it: a set of facts, each settled by its time.

Facts merge in any order and any number of times, so regions that hear from each other end up agreeing.

    definition       its keys, local indexes and stream view, which never change
    settings, ttl    shared settings
    index:NAME       a global index, or nothing once it is removed
    member:REGION    that a region has been added, or nothing once it is removed. Any region may state it
    replica:REGION   the table that the region has made for it. Only that region states it
    echoed:ID        later changes to a membership's echoed settings, apart so that none undoes a removal
    departure:ID     that some replica's writes may now be in one region only, so all must compare notes
"""

from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct, msgpack
from msgspec.structs import replace
from xxhash import xxh3_128_digest

T = TypeVar("T")

LINK_PREFIX = "replica:"
_MEMBER, _REPLICA, _ECHOED, _DEPARTURE = "member:", "replica:", "echoed:", "departure:"


class Fact(Struct, frozen=True, array_like=True, order=True):
    time_micros: int
    region: str
    value: bytes


Facts = dict[str, Fact]


class Membership(Struct, frozen=True):
    id: bytes
    """A region that is added again gets a new one."""
    echoed: dict[str, Any] = {}
    """Members of ReplicaUpdates that mean something on AWS only."""


class Replica(Struct, frozen=True):
    membership_id: bytes
    table_id: bytes
    is_seeded: bool


class Replication(Struct, frozen=True, dict=True):
    id: bytes
    """The same in every region."""
    home: str
    facts: Facts = {}
    others: tuple[str, ...] = ()
    """Every other region that it has heard of. It only grows, because stored versions point into it."""

    # Reading.

    def value(self, name: str, kind: type[T]) -> T | None:
        fact = self.facts.get(name)
        return None if fact is None or not fact.value else msgpack.decode(fact.value, type=kind)

    def values(self, prefix: str, kind: type[T]) -> dict[str, T]:
        named = {
            name[len(prefix) :]: self.value(name, kind)
            for name in sorted(self.facts)
            if name.startswith(prefix)
        }
        return {name: value for name, value in named.items() if value is not None}

    @cached_property
    def origins(self) -> tuple[str, ...]:
        """By the numbers that versions hold."""
        return self.home, *self.others

    @cached_property
    def members(self) -> dict[str, Membership]:
        return self.values(_MEMBER, Membership)

    @cached_property
    def peers(self) -> list[str]:
        return [region for region in self.members if region != self.home]

    @cached_property
    def replicas(self) -> dict[str, Replica]:
        """Of the members that have made one since they were added."""
        return {
            region: replica
            for region, replica in self.values(_REPLICA, Replica).items()
            if region in self.members and replica.membership_id == self.members[region].id
        }

    def echoed_by(self, region: str) -> dict[str, Any]:
        membership = self.members[region]
        return self.value(_ECHOED + membership.id.hex(), dict[str, Any]) or membership.echoed

    def is_seeded(self, region: str) -> bool:
        return region in self.replicas and self.replicas[region].is_seeded

    @property
    def is_seeding(self) -> bool:
        """Whether this region's copy is still incomplete."""
        return bool(self.peers) and not self.is_seeded(self.home)

    @cached_property
    def digest(self) -> bytes:
        return _digest(self.id, self.facts)

    @cached_property
    def epoch(self) -> bytes:
        return _digest(sorted(name for name in self.facts if name.startswith(_DEPARTURE)))

    @property
    def farewell(self) -> Facts:
        """What outlives this region's table. Others that it had removed must not hear of that later."""
        return {name: fact for name, fact in self.facts.items() if name == _MEMBER + self.home}

    def target_of(self, peer: str) -> bytes | None:
        """The table that the link to a peer feeds. There is none while neither end has the items."""
        if peer in self.replicas and (self.is_seeded(peer) or self.is_seeded(self.home)):
            return self.replicas[peer].table_id
        return None

    def link_id(self, peer: str) -> bytes:
        """A new id is a new consumer, which begins with a snapshot."""
        return _digest(self.replicas[self.home].table_id, peer, self.target_of(peer), self.epoch)

    # Changing.

    def merged(self, facts: Facts) -> "Replication":
        merged = self.facts | {name: max(fact, self.facts.get(name, fact)) for name, fact in facts.items()}
        named = (name.removeprefix(_MEMBER) for name in sorted(merged) if name.startswith(_MEMBER))
        others = (*self.others, *(region for region in named if region not in self.origins))
        return self if merged == self.facts else replace(self, facts=merged, others=others)

    def stated(self, name: str, value: object, now_micros: int) -> "Replication":
        """None withdraws a fact."""
        earlier = self.facts.get(name, Fact(0, "", b""))
        encoded = b"" if value is None else msgpack.encode(value)
        if encoded == earlier.value:
            return self
        return self.merged({name: Fact(max(now_micros, earlier.time_micros + 1), self.home, encoded)})

    def with_member(self, region: str, membership: Membership, now_micros: int) -> "Replication":
        return self.stated(_MEMBER + region, membership, now_micros)

    def with_echoed(self, region: str, echoed: dict[str, Any], now_micros: int) -> "Replication":
        return self.stated(
            _ECHOED + self.members[region].id.hex(), self.echoed_by(region) | echoed, now_micros
        )

    def without_member(self, region: str, now_micros: int) -> "Replication":
        departed = self.with_departure(self.members[region].id, now_micros)
        return departed.stated(_MEMBER + region, None, now_micros)

    def with_own_replica(self, table_id: bytes, is_seeded: bool, now_micros: int) -> "Replication":
        replica = Replica(self.members[self.home].id, table_id, is_seeded)
        return self.stated(_REPLICA + self.home, replica, now_micros)

    def with_departure(self, unique_id: bytes, now_micros: int) -> "Replication":
        return self.stated(_DEPARTURE + unique_id.hex(), True, now_micros)


def _digest(*values: object) -> bytes:
    return xxh3_128_digest(msgpack.encode(values, order="sorted"))

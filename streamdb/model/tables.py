"""What the catalog records about a table: its key, its settings, its partitions, streams and consumers."""

from typing import Literal

from msgspec import Struct

from streamdb.model.changes import ViewType
from streamdb.model.connectors import ConnectorSpec
from streamdb.model.replication import LINK_PREFIX, Replication
from streamdb.model.schema import IndexSchema, KeySchema
from streamdb.model.triggers import TriggerSpec

BillingMode = Literal["PROVISIONED", "PAY_PER_REQUEST"]
TableClass = Literal["STANDARD", "STANDARD_INFREQUENT_ACCESS"]
ProjectionType = Literal["ALL", "INCLUDE", "KEYS_ONLY"]
ConsumerKind = Literal["index", "ttl", "group", "trigger", "replica", "sink", "source"]

HASH_SPACE = 1 << 64
MICROS_PER_SECOND = 1_000_000


class Units(Struct, frozen=True):
    read: int | None = None
    write: int | None = None


class TableSettings(Struct, frozen=True):
    """Deletion protection is enforced. The rest mean something on AWS only, and are echoed."""

    deletion_protection: bool = False
    billing_mode: BillingMode = "PROVISIONED"
    on_demand_since_micros: int | None = None
    provisioned: Units | None = None
    increased_micros: int | None = None
    decreases_micros: tuple[int, ...] = ()
    """The last, and those before it on its day."""
    on_demand_maximum: Units | None = None
    warm: Units | None = None
    table_class: TableClass | None = None
    kms_key: str | None = None


class PartitionSpec(Struct, frozen=True):
    """A range of partition-key hashes. A split closes it, and its children count on from that position."""

    number: int
    first_hash: int = 0
    last_hash: int = HASH_SPACE - 1
    parent: int | None = None
    opened_at: int = 0
    closed_at: int | None = None
    closed_micros: int = 0

    def overlaps(self, other: "PartitionSpec") -> bool:
        return self.first_hash <= other.last_hash and other.first_hash <= self.last_hash


class Shard(Struct, frozen=True):
    """The changes of one partition after `opened_at` and up to `closed_at`, which are log positions."""

    id: str
    partition: int
    opened_at: int
    opened_micros: int
    parent_id: str | None = None
    closed_at: int | None = None
    closed_micros: int | None = None


class Stream(Struct, frozen=True):
    label: str
    view_type: ViewType
    created_micros: int
    shards: tuple[Shard, ...]
    disabled_micros: int | None = None


class IndexSpec(Struct, frozen=True):
    id: bytes
    """Names its entries and its checkpoint. A rebuild takes a new one."""
    name: str
    schema: IndexSchema
    projection_type: ProjectionType
    included: tuple[str, ...]
    settings: TableSettings


class TimeToLive(Struct, frozen=True):
    id: bytes
    attribute: str


class ConsumerSpec(Struct, frozen=True):
    id: bytes
    name: str
    kind: ConsumerKind

    @property
    def is_derived(self) -> bool:
        """Whether all that it does can be done again from a snapshot, unseen from outside."""
        return self.kind in ("index", "ttl", "replica")


class TableSpec(Struct, frozen=True):
    """A deleted table's spec stays for as long as one of its streams, triggers or sinks does."""

    id: bytes
    name: str
    schema: KeySchema
    created_micros: int
    settings: TableSettings
    partitions: tuple[PartitionSpec, ...]
    streams: tuple[Stream, ...] = ()
    indexes: tuple[IndexSpec, ...] = ()
    local_indexes: tuple[IndexSpec, ...] = ()
    time_to_live: TimeToLive | None = None
    tags: dict[str, str] = {}
    groups: tuple[ConsumerSpec, ...] = ()
    triggers: tuple[TriggerSpec, ...] = ()
    connectors: tuple[ConnectorSpec, ...] = ()
    replication: Replication | None = None
    """It stays after the last peer has gone, for a region that comes back to learn that from."""
    deleted: bool = False

    @property
    def consumers(self) -> list[ConsumerSpec]:
        """No group's name has a colon."""
        consumers = [ConsumerSpec(index.id, f"index:{index.name}", "index") for index in self.indexes]
        if self.time_to_live is not None:
            consumers.append(ConsumerSpec(self.time_to_live.id, "ttl:expiry", "ttl"))
        consumers += (ConsumerSpec(each.id, each.consumer_name, "trigger") for each in self.triggers)
        consumers += (
            ConsumerSpec(each.id, each.consumer_name, "source" if each.is_source else "sink")
            for each in self.connectors
        )
        if (replication := self.replication) is not None:
            links = (
                ConsumerSpec(replication.link_id(peer), LINK_PREFIX + peer, "replica")
                for peer in replication.peers
            )
            consumers += links
        return [*consumers, *self.groups]

    def trigger(self, trigger_id: bytes) -> TriggerSpec:
        return next(each for each in self.triggers if each.id == trigger_id)

    def connector(self, connector_id: bytes) -> ConnectorSpec:
        return next(each for each in self.connectors if each.id == connector_id)

    @property
    def is_spent(self) -> bool:
        """Whether it is deleted, and nothing reads its log any more."""
        return self.deleted and not (self.streams or self.triggers or self.connectors)

    @property
    def enabled_stream(self) -> Stream | None:
        if self.streams and self.streams[-1].disabled_micros is None:
            return self.streams[-1]
        return None

"""What the catalog records about a table: its key, its settings, its partitions and its streams."""

from typing import Literal

from msgspec import Struct

from streamdb.model.schema import KeySchema

BillingMode = Literal["PROVISIONED", "PAY_PER_REQUEST"]
TableClass = Literal["STANDARD", "STANDARD_INFREQUENT_ACCESS"]
ViewType = Literal["NEW_IMAGE", "OLD_IMAGE", "NEW_AND_OLD_IMAGES", "KEYS_ONLY"]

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
    on_demand_maximum: Units | None = None
    warm: Units | None = None
    table_class: TableClass | None = None
    kms_key: str | None = None


class PartitionSpec(Struct, frozen=True):
    """The partition-key hashes from `hash_start` up to the next partition's."""

    number: int
    hash_start: int


class Shard(Struct, frozen=True):
    """The changes of one partition after `opened_at` and up to `closed_at`, which are log positions."""

    id: str
    partition: int
    opened_at: int
    closed_at: int | None = None
    parent_id: str | None = None


class Stream(Struct, frozen=True):
    label: str
    view_type: ViewType
    created_micros: int
    shards: tuple[Shard, ...]
    disabled_micros: int | None = None


class TableSpec(Struct, frozen=True):
    """A deleted table's spec stays for as long as one of its streams does."""

    id: bytes
    name: str
    schema: KeySchema
    created_micros: int
    settings: TableSettings
    partitions: tuple[PartitionSpec, ...]
    streams: tuple[Stream, ...] = ()
    deleted: bool = False

    @property
    def enabled_stream(self) -> Stream | None:
        if self.streams and self.streams[-1].disabled_micros is None:
            return self.streams[-1]
        return None

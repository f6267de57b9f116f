"""Replicas in the table calls. Talking to other regions is left to the service's `regions`."""

from typing import Annotated, Any

from msgspec import Meta, field, to_builtins

from streamdb.api.replies import present
from streamdb.api.requests import Shape, TableName
from streamdb.api.service import Service
from streamdb.engine.table import Table
from streamdb.model.errors import InUse, Invalid
from streamdb.model.replication import LINK_PREFIX
from streamdb.model.tables import TableClass

_Units = Annotated[int, Meta(ge=1, le=2**63 - 1)]


class ProvisionedThroughputOverride(Shape, omit_defaults=True):
    read_capacity_units: _Units | None = None


class OnDemandThroughputOverride(Shape, omit_defaults=True):
    max_read_request_units: Annotated[int, Meta(ge=-1, le=2**63 - 1)] | None = None


class _Overrides(Shape, kw_only=True, omit_defaults=True):
    provisioned_throughput_override: ProvisionedThroughputOverride | None = None
    on_demand_throughput_override: OnDemandThroughputOverride | None = None


class ReplicaGlobalSecondaryIndex(_Overrides, kw_only=True):
    index_name: TableName


class ReplicaSettings(_Overrides, kw_only=True):
    region_name: str
    kms_key: Annotated[str, Meta(max_length=2048)] | None = field(default=None, name="KMSMasterKeyId")
    table_class_override: TableClass | None = None
    global_secondary_indexes: (
        Annotated[list[ReplicaGlobalSecondaryIndex], Meta(min_length=1, max_length=20)] | None
    ) = None

    def echoed(self) -> dict[str, Any]:
        members: dict[str, Any] = to_builtins(self)
        del members["RegionName"]
        if (table_class := members.pop("TableClassOverride", None)) is not None:
            members["ReplicaTableClassSummary"] = {"TableClass": table_class}
        return members


class NamedRegion(Shape):
    region_name: str


class ReplicationGroupUpdate(Shape):
    create: ReplicaSettings | None = None
    update: ReplicaSettings | None = None
    delete: NamedRegion | None = None


async def update(service: Service, table: Table, updates: list[ReplicationGroupUpdate]) -> None:
    first = updates[0]
    if len(updates) > 1 or sum(each is not None for each in (first.create, first.update, first.delete)) != 1:
        raise Invalid("ReplicaUpdates must hold exactly one Create, Update or Delete")
    if first.create is not None:
        await service.regions.add_replica(table, first.create.region_name, first.create.echoed())
    elif first.update is not None:
        await service.regions.update_replica(table, first.update.region_name, first.update.echoed())
    elif first.delete is not None:
        await service.regions.remove_replica(table, first.delete.region_name)


def check_none_is_seeding(table: Table) -> None:
    if (replication := table.spec.replication) is not None and table.is_global:
        for region in replication.members:
            if not replication.is_seeded(region):
                raise InUse(
                    "Attempt to change a resource which is still in use: "
                    f"The replica of {table.spec.name} in {region} is being created"
                )


def seeded_percent(table: Table, peer: str) -> int:
    if table.spec.replication is None or table.spec.replication.target_of(peer) is None:
        return 0
    return int(100 * table.share_scanned(table.consumers[LINK_PREFIX + peer].checkpoint.durable.cursors))


def describe(table: Table) -> dict[str, Any]:
    """The members that a global table's description has, or has otherwise."""
    replication = table.spec.replication
    if replication is None or not table.is_global:
        return {}
    replicas = []
    for peer in replication.peers:
        is_seeded = replication.is_seeded(peer)
        members = {
            "RegionName": peer,
            "ReplicaStatus": "ACTIVE" if is_seeded else "CREATING",
            "ReplicaStatusPercentProgress": None if is_seeded else str(seeded_percent(table, peer)),
            "ReplicaStatusDescription": table.consumers[LINK_PREFIX + peer].error,
        }
        replicas.append(present(members) | replication.echoed_by(peer))
    is_updating = not all(map(replication.is_seeded, replication.peers))
    return {
        "TableStatus": "CREATING" if replication.is_seeding else "UPDATING" if is_updating else "ACTIVE",
        "GlobalTableVersion": "2019.11.21",
        "MultiRegionConsistency": "EVENTUAL",
        "Replicas": replicas,
    }

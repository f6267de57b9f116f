"""The settings that a global table's regions share: from a table's spec to facts, and back."""

from msgspec import Struct
from msgspec.structs import replace

from streamdb.engine.ids import new_id
from streamdb.model.changes import ViewType
from streamdb.model.replication import Replication
from streamdb.model.schema import KeySchema
from streamdb.model.tables import IndexSpec, PartitionSpec, TableSettings, TableSpec, TimeToLive

_INDEX = "index:"


class _Definition(Struct):
    schema: KeySchema
    local_indexes: list[IndexSpec]
    view_type: ViewType


def with_facts_stated(spec: TableSpec, now_micros: int) -> TableSpec:
    """Whatever has changed here becomes a fact. Ids are each region's own, and are left out."""
    replication, stream = spec.replication, spec.enabled_stream
    if replication is None or not replication.peers or stream is None:
        return spec
    values: dict[str, object] = {
        **{_INDEX + name: None for name in replication.values(_INDEX, IndexSpec)},
        **{_INDEX + index.name: replace(index, id=b"") for index in spec.indexes},
        "definition": _Definition(
            spec.schema, [replace(each, id=b"") for each in spec.local_indexes], stream.view_type
        ),
        "settings": replace(spec.settings, deletion_protection=False),
        "ttl": spec.time_to_live and spec.time_to_live.attribute,
    }
    for name, value in values.items():
        replication = replication.stated(name, value, now_micros)
    return replace(spec, replication=replication)


def with_facts_adopted(spec: TableSpec, replication: Replication) -> TableSpec:
    """An index or a TTL setting keeps its id, and so its entries, unless it has been defined anew."""
    current = {replace(index, id=b"", settings=TableSettings()): index.id for index in spec.indexes}
    indexes = tuple(
        replace(index, id=current.get(replace(index, settings=TableSettings())) or new_id())
        for index in replication.values(_INDEX, IndexSpec).values()
    )
    attribute, time_to_live = replication.value("ttl", str), spec.time_to_live
    if attribute != (time_to_live and time_to_live.attribute):
        time_to_live = None if attribute is None else TimeToLive(new_id(), attribute)
    settings = replication.value("settings", TableSettings) or spec.settings
    settings = replace(settings, deletion_protection=spec.settings.deletion_protection)
    return replace(
        spec, replication=replication, indexes=indexes, time_to_live=time_to_live, settings=settings
    )


def new_replica(name: str, replication: Replication, now_micros: int) -> tuple[TableSpec, ViewType]:
    definition, table_id = replication.value("definition", _Definition), new_id()
    assert definition is not None
    if (lost := replication.replicas.get(replication.home)) is not None:  # This region has lost its data.
        replication = replication.with_departure(lost.table_id, now_micros)
    local_indexes = tuple(replace(index, id=new_id()) for index in definition.local_indexes)
    spec = TableSpec(
        table_id,
        name,
        definition.schema,
        now_micros,
        TableSettings(),
        (PartitionSpec(0),),
        local_indexes=local_indexes,
    )
    replication = replication.with_own_replica(table_id, False, now_micros)
    return with_facts_adopted(spec, replication), definition.view_type

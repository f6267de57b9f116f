"""UpdateTimeToLive and DescribeTimeToLive."""

from msgspec import json
from msgspec.structs import replace

from streamdb.api.key_schemas import KeyName
from streamdb.api.requests import Shape, TableReference
from streamdb.api.service import Service
from streamdb.api.tables import NamedTable, named_table
from streamdb.engine.ids import new_id
from streamdb.model.errors import Invalid
from streamdb.model.tables import TimeToLive


class TimeToLiveSpecification(Shape):
    enabled: bool
    attribute_name: KeyName


class UpdateTimeToLive(Shape):
    table_name: TableReference
    time_to_live_specification: TimeToLiveSpecification


async def update_time_to_live(service: Service, request: UpdateTimeToLive) -> bytes:
    table = await named_table(service, request.table_name)
    current, wanted = table.spec.time_to_live, request.time_to_live_specification
    if current is not None and current.attribute != wanted.attribute_name:
        raise Invalid(
            f"TimeToLive is active on a different AttributeName: current AttributeName is {current.attribute}"
        )
    if wanted.enabled == (current is not None):
        raise Invalid(f"TimeToLive is already {'enabled' if wanted.enabled else 'disabled'}")
    time_to_live = TimeToLive(new_id(), wanted.attribute_name) if wanted.enabled else None
    await service.catalog.change(table, replace(table.spec, time_to_live=time_to_live))
    return json.encode({"TimeToLiveSpecification": wanted})


async def describe_time_to_live(service: Service, request: NamedTable) -> bytes:
    current = (await named_table(service, request.table_name)).spec.time_to_live
    description = {"TimeToLiveStatus": "DISABLED"}
    if current is not None:
        description = {"TimeToLiveStatus": "ENABLED", "AttributeName": current.attribute}
    return json.encode({"TimeToLiveDescription": description})

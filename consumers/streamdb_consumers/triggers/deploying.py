"""Deploying: a function and its trigger in one step, which changes nothing unless the handler starts."""

import asyncio
from collections.abc import Awaitable

from msgspec import field
from msgspec.structs import replace

from streamdb.api.requests import Shape, TableName
from streamdb.api.service import ACCOUNT_ID
from streamdb.engine.ids import new_id
from streamdb.engine.table import Table
from streamdb.model.errors import InvalidParameter
from streamdb.model.triggers import Start, TriggerSpec
from streamdb_consumers.functions.registry import package_for
from streamdb_consumers.functions.specs import FunctionSpec, Launch
from streamdb_consumers.lambda_api.common import with_given
from streamdb_consumers.lambda_api.function_shapes import Configuration
from streamdb_consumers.lambda_api.mappings import MappingSettings
from streamdb_consumers.triggers.registry import Trigger, Triggers

# Lambda's own, 3 s and 128 MB, are too tight for a full batch through boto3.
_TIMEOUT_SECONDS = 30
_MEMORY_MB = 512
_ROLE = f"arn:aws:iam::{ACCOUNT_ID}:role/streamdb"


class Deployment(Shape, rename=None, kw_only=True):
    """What it leaves out stays as it was."""

    table: TableName
    code: bytes
    function: Configuration
    mapping: MappingSettings = field(default_factory=MappingSettings)
    start: Start | None = None
    local_only: bool | None = None


async def deploy(triggers: Triggers, name: str, request: Deployment) -> Trigger:
    functions, catalog = triggers.functions, triggers.service.catalog
    async with functions.changing:
        table = await catalog.table(request.table)
        triggers.check(table, _trigger_spec(triggers, table, name, request))
        function = _function_spec(triggers, name, request)
        async with functions.prepared(function, request.code) as pool:
            if (failure := await pool.try_start()) is not None:
                details = (failure.log_tail or failure.payload).decode(errors="replace").rstrip()
                raise InvalidParameter(f"The handler {function.launch.handler} failed to start:\n{details}")
            table = await catalog.table(request.table)
            spec = _trigger_spec(triggers, table, name, request)
            # One commit, with the trigger first, so that the new code never runs under the old settings.
            catalog.group.admit()
            await asyncio.gather(
                _stage_trigger(triggers, table, spec, request.mapping.paused),
                functions.stage(function, pool, request.code),
            )
        for earlier in _predecessors(triggers, table, name):
            if not earlier.consumer.checkpoint.durable.cursors:
                await triggers.remove(await triggers.find(earlier.uuid))
        return await triggers.find(Trigger(table, spec).uuid)


def _stage_trigger(
    triggers: Triggers, table: Table, spec: TriggerSpec, paused: bool | None
) -> Awaitable[None]:
    if (current := _current(table, spec.function)) is not None:
        return triggers.update(Trigger(table, current), spec, paused)
    stream = table.spec.enabled_stream
    if stream is None:
        stream = triggers.service.catalog.with_stream(table, table.spec, spec.view_type).streams[-1]
    return triggers.add(table, stream, replace(spec, stream_label=stream.label), bool(paused))


def _function_spec(triggers: Triggers, name: str, request: Deployment) -> FunctionSpec:
    package = package_for(request.code)
    if (current := triggers.functions.by_name.get(name)) is not None:
        spec = replace(current.spec, launch=replace(current.spec.launch, package=package))
    else:
        spec = FunctionSpec(name, Launch(package, "python3.x", "", _TIMEOUT_SECONDS, _MEMORY_MB), _ROLE)
    changed = request.function.applied_to(spec)
    environment = spec.launch.environment | changed.launch.environment
    return replace(changed, launch=replace(changed.launch, environment=environment))


def _current(table: Table, name: str) -> TriggerSpec | None:
    return next((each for each in table.spec.triggers if each.function == name and not each.ends), None)


def _predecessors(triggers: Triggers, table: Table, name: str) -> list[Trigger]:
    """On streams of a table of this name that have ended. The newest is last."""
    ended = (each for each in triggers if each.spec.function == name and each.spec.ends)
    same_table = (each for each in ended if each.table.spec.name == table.spec.name)
    return sorted(same_table, key=lambda each: each.spec.stream_label)


def _trigger_spec(triggers: Triggers, table: Table, name: str, request: Deployment) -> TriggerSpec:
    spec, stream = _current(table, name), table.spec.enabled_stream
    if spec is None:
        label, view_type = (stream.label, stream.view_type) if stream else ("", "NEW_AND_OLD_IMAGES")
        spec = TriggerSpec(
            new_id(), name, label, view_type, request.start or "latest", table.clock.now_micros()
        )
        for earlier in _predecessors(triggers, table, name)[-1:]:
            spec = replace(spec, settings=earlier.spec.settings)
    elif request.start not in (None, spec.start):
        raise InvalidParameter(
            f"The trigger {name} began at {spec.start}, and deploying does not move it. To do that: "
            f"streamdb consumer rewind {table.spec.name} {spec.consumer_name} --to {request.start}"
        )
    spec = replace(spec, settings=with_given(spec.settings, local_only=request.local_only))
    return request.mapping.applied_to(spec, table.clock.now_micros())

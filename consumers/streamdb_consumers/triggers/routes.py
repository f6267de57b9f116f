"""Triggers over REST. A trigger goes by its function's name."""

import platform
import sys
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from streamdb.api.requests import RequestDecoder, decode_json
from streamdb.gateway.rest.routing import Model, json_response, new_router
from streamdb.model import limits, plain
from streamdb.model.errors import Invalid, NotFound
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb_consumers.control import State, status_of
from streamdb_consumers.lambda_api.common import function_name
from streamdb_consumers.lambda_api.invoking import check_event
from streamdb_consumers.lambda_api.mappings import describe_settings
from streamdb_consumers.triggers.deploying import Deployment, deploy
from streamdb_consumers.triggers.registry import Trigger, Triggers
from streamdb_consumers.triggers.samples import sample_event

_ONE = "/triggers/{name}"
_decode_deployment = RequestDecoder(Deployment).decode


class TriggerStatus(Model):
    name: str
    table: str
    uuid: str
    consumer: str
    state: State
    lag_records: int
    lag_seconds: float
    error: str | None
    dead_letters: int
    local_only: bool
    settings: dict[str, Any]


class TriggerStatuses(Model):
    triggers: list[TriggerStatus]


class Platform(Model):
    python: str
    system: str
    machine: str


def trigger_routes(triggers: Triggers) -> APIRouter:
    router, functions = new_router("triggers", needs_admin=True), triggers.functions

    def named(name: str, table: str | None, may_be_none: bool = False) -> list[Trigger]:
        found = [
            each for each in triggers if each.spec.function == name and table in (None, each.table.spec.name)
        ]
        if not (found or may_be_none):
            raise NotFound(f"There is no trigger {name}" + (f" on the table {table}" if table else ""))
        return found

    @router.get("/triggers")
    async def list_triggers(table: str | None = None) -> TriggerStatuses:
        return _statuses(triggers, [each for each in triggers if table in (None, each.table.spec.name)])

    @router.get("/platform")
    async def describe_platform() -> Platform:
        """What a handler's packages must be built for."""
        return Platform(python=platform.python_version(), system=sys.platform, machine=platform.machine())

    @router.put(_ONE)
    async def deploy_trigger(http: Request, name: str) -> TriggerStatuses:
        """Takes `table`, `start`, `code` (a Base64 zip), and Lambda's `function` and `mapping` members."""
        request = _decode_deployment(await http.body())
        return _statuses(triggers, [await deploy(triggers, function_name(functions, name), request)])

    @router.post(_ONE + "/pause")
    async def pause_trigger(name: str, table: str | None = None) -> TriggerStatuses:
        return await set_paused(name, table, True)

    @router.post(_ONE + "/resume")
    async def resume_trigger(name: str, table: str | None = None) -> TriggerStatuses:
        return await set_paused(name, table, False)

    async def set_paused(name: str, table: str | None, paused: bool) -> TriggerStatuses:
        for each in named(name, table):
            await (await triggers.find(each.uuid)).consumer.set_paused(paused)
        return _statuses(triggers, named(name, table))

    @router.delete(_ONE, status_code=204)
    async def delete_trigger(name: str, table: str | None = None) -> Response:
        """The function goes with its last trigger, unless it has dead letters to be sent again."""
        async with functions.changing:
            for each in named(name, table, may_be_none=table is None and name in functions.by_name):
                await triggers.remove(await triggers.find(each.uuid))
            is_used = triggers.dead_letters.count(name) or any(
                each.spec.function == name for each in triggers
            )
            if name in functions.by_name and not is_used:
                await functions.delete(name)
        return Response(status_code=204)

    @router.get(_ONE + "/logs")
    async def read_logs(
        name: str, after: int = 0, wait_seconds: Annotated[float, Query(ge=0, le=60)] = 0
    ) -> Response:
        """The function's latest output. To follow it, ask again with the `after` of the reply."""
        entries = await functions.find(name).pool.program.log.after(after, wait_seconds)
        shown = [
            {
                "time": entry.time_micros / MICROS_PER_SECOND,
                "request_id": entry.request_id,
                "text": entry.text.decode(errors="replace"),
            }
            for entry in entries
        ]
        return json_response({"entries": shown, "after": entries[-1].time_micros if entries else after})

    @router.post(_ONE + "/test")
    async def test_trigger(
        http: Request, name: str, given: Literal["event", "item"] = "item", table: str | None = None
    ) -> Response:
        """Run the function once, on the body or else on the table's last change. No checkpoint moves."""
        event = await http.body()
        if given == "item":
            item = decode_json(event, plain.DECODER) if event else None
            if event and not isinstance(item, dict):
                raise Invalid("An item must be a JSON object")
            trigger = min(named(name, table), key=lambda each: each.spec.ends is not None)
            event = sample_event(triggers.service, trigger, None if item is None else plain.from_plain(item))
        check_event(event, limits.PAYLOAD_BYTES)
        result = await functions.invoke(name, event)
        payload, log = (text.decode(errors="replace") for text in (result.payload, result.log_tail))
        return json_response({"failed": result.failed, "payload": payload, "log": log})

    return router


def _statuses(triggers: Triggers, wanted: list[Trigger]) -> TriggerStatuses:
    statuses = []
    for trigger in sorted(wanted, key=lambda each: (each.spec.function, each.table.spec.name)):
        status, delivery = (
            status_of(trigger.table, trigger.consumer),
            triggers.deliveries.get(trigger.consumer),
        )
        problem = None if delivery is None or status.state == "failed" else delivery.problem
        statuses.append(
            TriggerStatus(
                **status.model_dump(exclude={"name", "kind", "error"}),
                name=trigger.spec.function,
                uuid=trigger.uuid,
                consumer=status.name,
                error=problem or status.error,
                dead_letters=triggers.dead_letters.count(trigger.spec.function),
                local_only=trigger.spec.settings.local_only,
                settings=describe_settings(trigger.spec.settings),
            )
        )
    return TriggerStatuses(triggers=statuses)

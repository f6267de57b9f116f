"""Event source mappings, which are triggers by Lambda's name."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from msgspec import Meta, field
from msgspec.structs import replace

from streamdb.api.replies import present
from streamdb.api.requests import RequestDecoder, Shape
from streamdb.api.service import ACCOUNT_ID
from streamdb.api.streams import find_stream
from streamdb.engine.ids import new_id
from streamdb.gateway.rest.routing import json_response
from streamdb.model.errors import Invalid, InvalidParameter, NotFound
from streamdb.model.tables import MICROS_PER_SECOND
from streamdb.model.triggers import Start, TriggerSettings, TriggerSpec
from streamdb_consumers.lambda_api.common import (
    Arn,
    Marker,
    MaxItems,
    Tags,
    function_name,
    given_members,
    lambda_router,
    page_of,
    with_given,
)
from streamdb_consumers.triggers.registry import Trigger, Triggers

_ALL = "/2015-03-31/event-source-mappings"
_ONE = _ALL + "/{uuid}"
_PAGE_MAPPINGS = 100
_NO_LIMIT = -1
_LEAST_MAX_AGE_SECONDS = 60
_REPORT_FAILURES = "ReportBatchItemFailures"


class Filter(Shape):
    pattern: str


class FilterCriteria(Shape):
    filters: list[Filter] | None = None


class Destination(Shape, omit_defaults=True):
    destination: Arn | None = None


class DestinationConfig(Shape, omit_defaults=True):
    on_failure: Destination | None = None


class MetricsConfig(Shape, omit_defaults=True):
    metrics: Annotated[list[Annotated[str, Meta(max_length=64)]], Meta(max_length=3)] | None = None


class _Echoed(Shape, kw_only=True):
    destination_config: DestinationConfig | None = None
    metrics_config: MetricsConfig | None = None
    kms_key_arn: Arn | None = field(default=None, name="KMSKeyArn")


class MappingSettings(_Echoed, kw_only=True):
    enabled: bool | None = None
    batch_size: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    maximum_batching_window_in_seconds: Annotated[int, Meta(ge=0, le=300)] | None = None
    parallelization_factor: Annotated[int, Meta(ge=1, le=10)] | None = None
    maximum_retry_attempts: Annotated[int, Meta(ge=-1, le=10_000)] | None = None
    maximum_record_age_in_seconds: Annotated[int, Meta(ge=-1, le=604_800)] | None = None
    bisect_batch_on_function_error: bool | None = None
    function_response_types: (
        Annotated[list[Literal["ReportBatchItemFailures"]], Meta(max_length=1)] | None
    ) = None
    tumbling_window_in_seconds: Annotated[int, Meta(ge=0, le=900)] | None = None
    filter_criteria: FilterCriteria | None = None

    @property
    def paused(self) -> bool | None:
        return None if self.enabled is None else not self.enabled

    def applied_to(self, spec: TriggerSpec, now_micros: int) -> TriggerSpec:
        retries, age = self.maximum_retry_attempts, self.maximum_record_age_in_seconds
        if age is not None and _NO_LIMIT < age < _LEAST_MAX_AGE_SECONDS:
            raise InvalidParameter(
                f"MaximumRecordAgeInSeconds must be -1, or at least {_LEAST_MAX_AGE_SECONDS}"
            )
        types, criteria = self.function_response_types, self.filter_criteria
        settings = with_given(
            spec.settings,
            batch_size=self.batch_size,
            batch_window_seconds=self.maximum_batching_window_in_seconds,
            lanes=self.parallelization_factor,
            bisects=self.bisect_batch_on_function_error,
            reports_failures=None if types is None else bool(types),
            tumbling_window_seconds=self.tumbling_window_in_seconds,
            filters=criteria and tuple(each.pattern for each in criteria.filters or ()),
        )
        if retries is not None:
            settings = replace(settings, max_retries=None if retries == _NO_LIMIT else retries)
        if age is not None:
            settings = replace(settings, max_age_seconds=None if age == _NO_LIMIT else age)
        echoed = spec.echoed | given_members(self, _Echoed)
        return replace(spec, settings=settings, echoed=echoed, modified_micros=now_micros)


class CreateEventSourceMapping(MappingSettings, kw_only=True):
    event_source_arn: Arn
    function_name: str
    starting_position: Literal["TRIM_HORIZON", "LATEST", "AT_TIMESTAMP"] | None = None
    tags: Tags | None = None


class UpdateEventSourceMapping(MappingSettings, kw_only=True):
    function_name: str | None = None


_decode_create = RequestDecoder(CreateEventSourceMapping).decode
_decode_update = RequestDecoder(UpdateEventSourceMapping).decode


def mapping_routes(triggers: Triggers) -> APIRouter:
    router, service, functions = lambda_router(), triggers.service, triggers.functions

    def existing_function(given: str) -> str:
        if (name := function_name(functions, given)) not in functions.by_name:
            raise InvalidParameter(f"Function does not exist: {name}")
        return name

    @router.post(_ALL)
    @router.post(_ALL + "/")
    async def create_event_source_mapping(http: Request) -> Response:
        request = _decode_create(await http.body())
        if request.starting_position in (None, "AT_TIMESTAMP"):
            raise InvalidParameter("StartingPosition must be TRIM_HORIZON or LATEST for a DynamoDB stream")
        try:
            await service.catalog.settled((find_stream(service, request.event_source_arn)[0].spec.name,))
            table, stream = find_stream(service, request.event_source_arn)
        except (Invalid, NotFound):
            raise InvalidParameter(f"Stream not found: {request.event_source_arn}") from None
        start: Start = "latest" if request.starting_position == "LATEST" else "oldest"
        name, now_micros = existing_function(request.function_name), service.clock.now_micros()
        spec = TriggerSpec(
            new_id(), name, stream.label, stream.view_type, start, now_micros, tags=request.tags or {}
        )
        spec = request.applied_to(spec, now_micros)
        await triggers.add(table, stream, spec, bool(request.paused))
        return json_response(describe(triggers, Trigger(table, spec)) | {"State": "Creating"}, 202)

    @router.get(_ALL)
    @router.get(_ALL + "/")
    async def list_event_source_mappings(
        source_arn: Annotated[str | None, Query(alias="EventSourceArn")] = None,
        function: Annotated[str | None, Query(alias="FunctionName")] = None,
        marker: Marker = "",
        max_items: MaxItems = None,
    ) -> Response:
        name = function and function_name(functions, function)
        matching = {
            each.uuid: each
            for each in triggers
            if name in (None, each.spec.function) and source_arn in (None, _source_arn(triggers, each))
        }
        page, next_marker = page_of(matching, marker, min(max_items or _PAGE_MAPPINGS, _PAGE_MAPPINGS))
        described = [describe(triggers, each) for each in page]
        return json_response(present({"EventSourceMappings": described, "NextMarker": next_marker}))

    @router.get(_ONE)
    async def get_event_source_mapping(uuid: str) -> Response:
        return json_response(describe(triggers, await triggers.find(uuid)))

    @router.put(_ONE)
    async def update_event_source_mapping(http: Request, uuid: str) -> Response:
        request = _decode_update(await http.body())
        trigger = await triggers.find(uuid)
        spec = request.applied_to(trigger.spec, service.clock.now_micros())
        was_paused = trigger.consumer.checkpoint.staged.paused
        if request.function_name is not None:
            spec = replace(spec, function=existing_function(request.function_name))
        await triggers.update(trigger, spec, request.paused)
        trigger = Trigger(trigger.table, spec)
        state = (
            "Updating" if request.paused in (None, was_paused) else "Enabling" if was_paused else "Disabling"
        )
        return json_response(describe(triggers, trigger) | {"State": state}, 202)

    @router.delete(_ONE)
    async def delete_event_source_mapping(uuid: str) -> Response:
        trigger = await triggers.find(uuid)
        description = describe(triggers, trigger) | {"State": "Deleting"}
        await triggers.remove(trigger)
        return json_response(description, 202)

    return router


def _source_arn(triggers: Triggers, trigger: Trigger) -> str:
    return triggers.service.stream_arn(trigger.table.spec.name, trigger.spec.stream_label)


def mapping_arn(triggers: Triggers, uuid: str) -> str:
    return f"arn:aws:lambda:{triggers.service.region}:{ACCOUNT_ID}:event-source-mapping:{uuid}"


def describe(triggers: Triggers, trigger: Trigger) -> dict[str, Any]:
    spec, checkpoint = trigger.spec, trigger.consumer.checkpoint.durable
    return {
        "UUID": trigger.uuid,
        "EventSourceMappingArn": mapping_arn(triggers, trigger.uuid),
        "EventSourceArn": _source_arn(triggers, trigger),
        "FunctionArn": triggers.functions.arn(spec.function),
        "StartingPosition": "LATEST" if spec.start == "latest" else "TRIM_HORIZON",
        "LastModified": spec.modified_micros / MICROS_PER_SECOND,
        "LastProcessingResult": _last_result(triggers, trigger),
        "State": "Disabled" if checkpoint.paused else "Enabled",
        "StateTransitionReason": "User action",
        "DestinationConfig": {"OnFailure": {}},
        **describe_settings(spec.settings),
        **spec.echoed,
    }


def _last_result(triggers: Triggers, trigger: Trigger) -> str:
    if failure := trigger.consumer.checkpoint.durable.failure:
        return f"PROBLEM: {failure}"
    delivery = triggers.deliveries.get(trigger.consumer)
    if delivery is not None and (delivery.problem or delivery.last_call_failed):
        return "PROBLEM: Function call failed"
    return "OK" if delivery is not None and delivery.has_called else "No records processed"


def describe_settings(settings: TriggerSettings) -> dict[str, Any]:
    filters = [{"Pattern": pattern} for pattern in settings.filters]
    return present(
        {
            "BatchSize": settings.batch_size,
            "MaximumBatchingWindowInSeconds": settings.batch_window_seconds,
            "ParallelizationFactor": settings.lanes,
            "MaximumRetryAttempts": _NO_LIMIT if settings.max_retries is None else settings.max_retries,
            "MaximumRecordAgeInSeconds": settings.max_age_seconds or _NO_LIMIT,
            "BisectBatchOnFunctionError": settings.bisects,
            "FunctionResponseTypes": [_REPORT_FAILURES] if settings.reports_failures else [],
            "TumblingWindowInSeconds": settings.tumbling_window_seconds,
            "FilterCriteria": {"Filters": filters} if filters else None,
        }
    )

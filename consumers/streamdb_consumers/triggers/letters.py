"""A trigger's dead letters: writing one, and sending one to its function again."""

from typing import Any

from msgspec import Raw, json
from msgspec.structs import replace

from streamdb.engine.table import Table
from streamdb.model.triggers import TriggerSpec
from streamdb_consumers.dead_letters import Condition, DeadLetters, Letter, Summary, new_letter_id
from streamdb_consumers.functions.failures import failure_document, iso_time
from streamdb_consumers.functions.processes import Result
from streamdb_consumers.functions.registry import Functions
from streamdb_consumers.triggers.calls import Call
from streamdb_consumers.triggers.feeds import Feed
from streamdb_consumers.triggers.lanes import Lane
from streamdb_consumers.triggers.responses import judge, sequence_number_of


def letter_for(
    table: Table,
    spec: TriggerSpec,
    function_arn: str,
    feed: Feed,
    lane: Lane,
    call: Call,
    last: Result | None,
) -> Letter:
    now_micros, records = table.clock.now_micros(), call.records
    condition: Condition = "RecordAgeExceeded" if call.is_too_old else "RetryAttemptsExhausted"
    error = lane.problem or f"The records were older than {spec.settings.max_age_seconds} seconds"
    failure = failure_document(function_arn, condition, lane.attempts, last, now_micros)
    if records:
        failure["DDBStreamBatchInfo"] = {
            "shardId": feed.shard_at(records[0].position).id,
            "startSequenceNumber": sequence_number_of(records[0].json),
            "endSequenceNumber": sequence_number_of(records[-1].json),
            "approximateArrivalOfFirstRecord": iso_time(records[0].time_micros, "seconds"),
            "approximateArrivalOfLastRecord": iso_time(records[-1].time_micros, "seconds"),
            "batchSize": len(records),
            "streamArn": feed.source_arn,
        }
    letter_id, name = new_letter_id(now_micros), table.spec.name
    summary = Summary(
        letter_id, spec.function, name, now_micros, condition, error, len(records), lane.attempts
    )
    return Letter(
        summary, call.event(feed.source_arn), failure, spec.settings.reports_failures and bool(records)
    )


async def redrive(functions: Functions, dead_letters: DeadLetters, letter: Letter) -> str | None:
    """The letter goes once it is handled. Otherwise what is left of it stays, and the error is returned."""
    summary = letter.summary
    result = await functions.invoke(summary.source, letter.event)
    members: dict[str, Any] = {}
    records: list[bytes] = []
    # The function may have begun to report failures since the letter was written.
    has_records = summary.table is not None and summary.record_count > 0
    reports_failures = letter.reports_failures or (has_records and b"atchItemFailures" in result.payload)
    if reports_failures:
        members = json.decode(letter.event, type=dict[str, Raw])
        records = list(map(bytes, json.decode(members["Records"], type=list[Raw])))
    verdict = judge(result, records, reports_failures, needs_state=False)
    if verdict.error is None:
        await dead_letters.delete(summary)
        return None
    if verdict.handled_count:
        left = list(map(Raw, records[verdict.handled_count :]))
        event = json.encode(members | {"Records": left})
        letter = replace(letter, event=event, summary=replace(summary, record_count=len(left)))
    return await dead_letters.note_failure(letter, verdict.error)

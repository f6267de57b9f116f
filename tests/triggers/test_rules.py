"""The pure parts: reading a response, and a lane's batches."""

import json
import random

import pytest

from streamdb.model.triggers import TriggerSettings
from streamdb_consumers.functions.processes import Result
from streamdb_consumers.triggers.lanes import Lane, Record
from streamdb_consumers.triggers.responses import judge

RECORDS = [json.dumps({"dynamodb": {"SequenceNumber": number}}).encode() for number in "123"]


def failures(*identifiers):
    return json.dumps({"batchItemFailures": [{"itemIdentifier": each} for each in identifiers]})


@pytest.mark.parametrize(
    ("response", "handled_count"),
    [
        *(
            (text, 3)
            for text in ("", "null", "{}", "[]", '{"batchItemFailures": null}', failures(), '{"a": 1}')
        ),
        (failures("3", "2", "3"), 1),
        (failures("1"), 0),
        ('{"BatchItemFailures": [{"ItemIdentifier": "3", "more": 1}]}', 2),
        *((failures(each), 0) for each in ("", None, 2, "4")),
        (failures("3", "4"), 0),
        ('{"batchItemFailures": [{"itemId": "3"}]}', 0),
        ('{"batchItemFailures": ["3"]}', 0),
        *((text, 0) for text in ('{"batchItemFailures": {}}', "{", '"ok"', "0", "false", "[1]", "[" * 10**5)),
    ],
    ids=lambda value: str(value)[:40],
)
def test_partial_responses(response, handled_count):
    result = Result("id", response.encode(), False, b"")
    verdict = judge(result, RECORDS, reports_failures=True, needs_state=False)
    assert (verdict.handled_count, verdict.error is None) == (handled_count, handled_count == 3)


def lane_of(count):
    lane = Lane()
    lane.add(Record(b"x" * 10, b"", 0, 0, n, n, None, n) for n in range(count))
    return lane


def test_backoff_doubles_from_100_ms_up_to_its_cap():
    lane, pauses = lane_of(1), []
    for _ in range(2000):
        assert not lane.fail(1, 0, "problem", TriggerSettings(), now=0)
        pauses.append(lane.retry_at_seconds)
    assert (pauses[:3], pauses[-1]) == ([0.1, 0.2, 0.4], 30)


def test_progress_resets_the_count_of_retries():
    lane, settings = lane_of(4), TriggerSettings(max_retries=1)
    assert [lane.fail(count, 1, "problem", settings, now=0) for count in (4, 3, 2)] == [False] * 3
    assert lane.fail(1, 0, "problem", settings, now=0)


@pytest.mark.parametrize("seed", range(200))
def test_each_record_is_finished_once_and_in_order(seed):
    generator = random.Random(seed)
    settings = TriggerSettings(max_retries=generator.randrange(3), bisects=generator.random() < 0.6)
    lane, poison, reports = lane_of(60), set(generator.sample(range(60), 5)), generator.random() < 0.5
    handled, given_up = [], []
    while lane.records:
        max_count, max_bytes = generator.randint(1, 20), generator.choice([5, 50, 1000])
        batch = [record.ordinal for record in lane.next_batch(max_count, max_bytes)]
        assert 1 <= len(batch) <= max(1, min(max_count, max_bytes // 11))
        assert batch[0] == len(handled) + len(given_up)
        if poison.isdisjoint(batch):
            handled += batch
            lane.finish(len(batch))
            continue
        good_count = batch.index(min(poison.intersection(batch))) if reports else 0
        handled += batch[:good_count]
        if lane.fail(len(batch), good_count, "problem", settings, now=0):
            given_up += batch[good_count:]
            lane.finish(len(batch) - good_count)
    assert (sorted(handled + given_up), lane.size_bytes) == (list(range(60)), 0)
    assert poison == set(given_up) if settings.bisects else poison <= set(given_up)

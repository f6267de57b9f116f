"""Lambda's rules of delivery, through boto3 and real handlers."""

import json

import pytest

from tests.support.functions import create_function, create_mapping, dead_letters, keys_in, wait_for, zipped
from tests.support.server import wait_until
from tests.support.tables import all_records, key, stream_arn, time_to_live

REPORTING = {"FunctionResponseTypes": ["ReportBatchItemFailures"]}


@pytest.fixture
def put(dynamodb, table):
    def put_each(keys, **attributes):
        for pk in keys:
            dynamodb.put_item(TableName=table, Item=key(pk) | attributes)

    return put_each


@pytest.fixture
def deliver(server, table, recorder):
    """Maps a handler onto what the table holds, and waits until it is through."""
    uuids = []

    def run(body="pass", wait=True, function=None, **settings):
        name = create_function(server, recorder.source(body), **function or {})
        uuids.append(create_mapping(server, table, name, **settings))
        if wait:
            wait_for(server, table)
        return name, uuids[-1]

    yield run
    for uuid in uuids:
        server.lambda_client.delete_event_source_mapping(UUID=uuid)


@pytest.mark.parametrize("view_type", ["NEW_AND_OLD_IMAGES", "KEYS_ONLY"])
def test_a_record_is_the_streams_with_its_source(server, dynamodb, make_table, recorder, view_type):
    table = make_table(view_type=view_type)
    dynamodb.update_time_to_live(**time_to_live(table))
    dynamodb.put_item(TableName=table, Item=key("a") | {"b": {"B": b"\x00\xff"}})
    dynamodb.put_item(TableName=table, Item=key("a") | {"expires": {"N": "1700000000"}})
    create_mapping(server, table, create_function(server, recorder.source()))
    wait_for(server, table)

    arn = stream_arn(dynamodb, table)
    shard = server.post("DescribeStream", {"StreamArn": arn}).json()["StreamDescription"]["Shards"][0]
    start = {"StreamArn": arn, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"}
    expected = server.post("GetRecords", server.post("GetShardIterator", start).json()).json()["Records"]
    expected[2]["userIdentity"] = {"type": "Service", "principalId": "dynamodb.amazonaws.com"}
    assert recorder.records == [record | {"eventSourceARN": arn} for record in expected]
    assert {tuple(event) for event in recorder.events} == {("Records",)}


def test_latest_skips_what_was_written_before(server, table, put, deliver, recorder):
    put("ab")
    deliver(StartingPosition="LATEST")
    put("c")
    wait_for(server, table)
    assert recorder.batches == ["c"]


def test_a_backlog_goes_in_full_batches(server, dynamodb, table, deliver, recorder):
    for start in range(0, 1100, 25):
        puts = [{"PutRequest": {"Item": key(str(n))}} for n in range(start, start + 25)]
        dynamodb.batch_write_item(RequestItems={table: puts})
    deliver(BatchSize=550, MaximumBatchingWindowInSeconds=300)
    assert [len(event["Records"]) for event in recorder.events] == [550, 550]


def test_a_batch_stays_under_six_megabytes(put, deliver, recorder):
    put("abcdefghijklmnopqrst", filling={"S": "x" * 400_000})
    deliver(function={"MemorySize": 512}, MaximumBatchingWindowInSeconds=2)
    assert recorder.batches == ["abcdefghijklmno", "pqrst"]


def test_filters(put, deliver, recorder):
    put("ab", colour={"S": "red"})
    put("cd", colour={"S": "green"})
    patterns = [
        {"dynamodb": {"NewImage": {"colour": {"S": [{"prefix": "gr"}]}}}},
        {"dynamodb": {"Keys": key(["a"])}},
    ]
    deliver(FilterCriteria={"Filters": [{"Pattern": json.dumps(each)} for each in patterns]})
    assert recorder.batches == ["acd"]


def test_n_retries_are_n_plus_one_calls_and_then_a_dead_letter(
    server, streams, dynamodb, table, put, deliver, recorder
):
    put("abc")
    name, _ = deliver("if 'a' in keys: raise KeyError('no a')", BatchSize=2, MaximumRetryAttempts=2)
    assert recorder.batches == ["ab", "ab", "ab", "c"]

    (letter,) = dead_letters(server, name)
    assert (letter["error"], letter["attempts"], letter["table"]) == ("KeyError: 'no a'", 3, table)
    assert letter["event"] == recorder.events[0]
    failure, arn = letter["failure"], stream_arn(dynamodb, table)
    numbers = [record["dynamodb"]["SequenceNumber"] for record in all_records(streams, arn)]
    assert failure["requestContext"]["condition"] == "RetryAttemptsExhausted"
    assert failure["responseContext"]["functionError"] == "Unhandled"
    info = failure["DDBStreamBatchInfo"]
    assert [info["startSequenceNumber"], info["endSequenceNumber"]] == numbers[:2]
    assert (info["batchSize"], info["streamArn"]) == (2, arn)


def test_bisecting_isolates_the_bad_record(server, put, deliver, recorder):
    put("abcdefgh")
    name, _ = deliver("assert 'c' not in keys", BisectBatchOnFunctionError=True, MaximumRetryAttempts=1)
    assert recorder.batches == ["abcdefgh", "abcd", "ab", "cd", "c", "c", "d", "efgh"]
    assert [keys_in(letter["event"]) for letter in dead_letters(server, name)] == [["c"]]


def test_a_partial_response_resends_from_the_lowest_failure(server, put, deliver, recorder):
    put("abcde")
    body = "return {'batchItemFailures': [{'itemIdentifier': numbers[keys.index(k)]} for k in 'ec']}"
    name, _ = deliver(body, MaximumRetryAttempts=1, **REPORTING)
    assert recorder.batches == ["abcde", "cde"]
    (letter,) = dead_letters(server, name)
    assert keys_in(letter["event"]) == list("cde")
    assert letter["failure"]["responseContext"]["functionError"] is None


def test_a_partial_response_means_nothing_unless_it_is_turned_on(put, deliver, recorder):
    put("ab")
    deliver("return {'batchItemFailures': [{'itemIdentifier': numbers[0]}]}")
    assert recorder.batches == ["ab"]


def test_a_failing_trigger_is_plain_to_see_and_a_new_version_frees_it(server, table, put, deliver, recorder):
    put("ab")
    name, uuid = deliver("raise ValueError('a secret')", wait=False)

    def status():
        return server.admin.get("/v1/triggers", params={"table": table}).json()["triggers"][0]

    wait_until(lambda: status()["state"] == "retrying")
    assert (status()["error"], status()["lag_records"]) == ("ValueError: a secret", 2)
    mapping = server.lambda_client.get_event_source_mapping(UUID=uuid)
    assert mapping["LastProcessingResult"] == "PROBLEM: Function call failed"
    assert "secret" not in server.http.get("/v1/consumers").text

    server.lambda_client.update_function_code(
        FunctionName=name, ZipFile=zipped({"app.py": recorder.source()})
    )
    wait_for(server, table)
    assert (status()["state"], status()["error"], set(recorder.batches)) == ("running", None, {"ab"})
    assert server.lambda_client.get_event_source_mapping(UUID=uuid)["LastProcessingResult"] == "OK"


def test_a_new_filter_can_skip_a_bad_record(server, table, put, deliver, recorder):
    put("abc")
    _, uuid = deliver("assert 'b' not in keys", wait=False)
    wait_until(lambda: recorder.batches)
    pattern = json.dumps({"dynamodb": {"Keys": key([{"anything-but": "b"}])}})
    server.lambda_client.update_event_source_mapping(
        UUID=uuid, FilterCriteria={"Filters": [{"Pattern": pattern}]}
    )
    wait_for(server, table)
    assert recorder.batches[-1] == "ac"


def test_a_function_that_cannot_be_reached_uses_no_retries(server, table, put, deliver, recorder):
    name, uuid = deliver(MaximumRetryAttempts=0)
    server.lambda_client.delete_function(FunctionName=name)
    put("a")
    get_mapping = server.lambda_client.get_event_source_mapping
    wait_until(lambda: "PROBLEM" in get_mapping(UUID=uuid)["LastProcessingResult"])
    create_function(server, recorder.source(), FunctionName=name)
    wait_for(server, table)
    assert (recorder.batches, dead_letters(server, name)) == (["a"], [])


def test_a_disabled_mapping_resumes_from_its_checkpoint(server, table, put, deliver, recorder):
    put("a")
    _, uuid = deliver()
    assert server.lambda_client.update_event_source_mapping(UUID=uuid, Enabled=False)["State"] == "Disabling"
    put("bc")
    assert server.lambda_client.get_event_source_mapping(UUID=uuid)["State"] == "Disabled"
    server.lambda_client.update_event_source_mapping(UUID=uuid, Enabled=True)
    wait_for(server, table)
    assert recorder.batches == ["a", "bc"]


def test_lanes_run_at_once(put, deliver, recorder, tmp_path):
    """No call returns until three are running."""
    put("abcdefghijklmnopqrstuvwxyz")
    body = f"""
        open({str(tmp_path)!r} + "/running-%d" % os.getpid(), "w").close()
        while sum(name.startswith("running-") for name in os.listdir({str(tmp_path)!r})) < 3:
            time.sleep(0.01)
    """
    deliver(body, ParallelizationFactor=3)
    assert len(recorder.batches) == 3
    assert sorted("".join(recorder.batches)) == list("abcdefghijklmnopqrstuvwxyz")


def test_a_trigger_finishes_its_own_stream_and_no_other(server, dynamodb, table, put, deliver, recorder):
    put("ab")
    _, uuid = deliver(Enabled=False)
    dynamodb.update_table(TableName=table, StreamSpecification={"StreamEnabled": False})
    put("c")
    server.http.post(f"/v1/tables/{table}/split")
    dynamodb.update_table(
        TableName=table, StreamSpecification={"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"}
    )
    put("d")
    dynamodb.delete_table(TableName=table)
    server.http.post("/v1/tables", json={"name": table, "partition_key": {"name": "pk"}}).raise_for_status()
    put("e")
    server.lambda_client.update_event_source_mapping(UUID=uuid, Enabled=True)
    wait_until(lambda: "ended" in server.admin.get("/v1/triggers", params={"table": table}).text)
    assert recorder.batches == ["ab"]


def test_redriving_keeps_what_still_fails(server, put, deliver, recorder, tmp_path):
    (bad := tmp_path / "bad").write_text("b")
    put("abcd")
    body = f"""
        bad = open({str(bad)!r}).read()
        return {{"batchItemFailures": [{{"itemIdentifier": n}} for k, n in zip(keys, numbers) if k in bad]}}
    """
    name, _ = deliver(body, MaximumRetryAttempts=0, **REPORTING)

    bad.write_text("d")
    assert server.run("dead-letters", "redrive", "--trigger", name).returncode == 1
    (letter,) = dead_letters(server, name)
    assert (keys_in(letter["event"]), letter["record_count"], letter["attempts"]) == (["d"], 1, 2)
    assert json.loads(server.run("dead-letters", "show", letter["id"]).stdout) == letter
    assert letter["id"] in server.run("dead-letters", "list").stdout

    bad.write_text("")
    assert server.run("dead-letters", "redrive", letter["id"]).stdout == "Redrove 1 of 1.\n"
    assert (recorder.batches, dead_letters(server, name)) == (["abcd", "bcd", "d"], [])


def test_purging_goes_through_every_page(server, dynamodb, table, deliver):
    for start in range(0, 300, 25):
        puts = [{"PutRequest": {"Item": key(str(n))}} for n in range(start, start + 25)]
        dynamodb.batch_write_item(RequestItems={table: puts})
    name, _ = deliver("raise ValueError", BatchSize=1, MaximumRetryAttempts=0)
    listed = json.loads(server.run("dead-letters", "list", "--trigger", name, "--json").stdout)[
        "dead_letters"
    ]
    assert len({letter["id"] for letter in listed}) == 300
    assert "Say which" in server.run("dead-letters", "purge").stderr
    assert server.run("dead-letters", "purge", listed[0]["id"]).stdout == "Purged 1.\n"
    assert (
        server.admin.get("/v1/triggers", params={"table": table}).json()["triggers"][0]["dead_letters"] == 299
    )
    assert server.run("dead-letters", "purge", "--trigger", name).stdout == "Purged 299.\n"
    assert dead_letters(server, name) == []


def test_redriving_heeds_failures_that_a_newer_version_reports(server, put, deliver, recorder):
    put("ab")
    name, _ = deliver("raise ValueError", MaximumRetryAttempts=0)
    newer = recorder.source("return {'batchItemFailures': [{'itemIdentifier': numbers[1]}]}")
    server.lambda_client.update_function_code(FunctionName=name, ZipFile=zipped({"app.py": newer}))
    assert server.run("dead-letters", "redrive", "--trigger", name).returncode == 1
    assert [keys_in(letter["event"]) for letter in dead_letters(server, name)] == [["b"]]

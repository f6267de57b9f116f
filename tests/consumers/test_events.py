"""Subscriptions over plain HTTP."""

import json
import time

import pytest

from tests.support.events import events_of, put
from tests.support.server import wait_until
from tests.support.sockets import connect
from tests.support.tables import all_records, stream_arn, table_request, time_to_live


def keys_in(events):
    return "".join(event["data"]["key"]["pk"] for event in events)


def ack(server, table, member, event_id, **more):
    body = {"member": member.greeting["data"]["member"], "id": int(event_id), **more}
    return server.http.post(f"/v1/tables/{table}/consumers/billing/ack", json=body)


def status(server, table):
    (found,) = server.http.get("/v1/consumers", params={"table": table}).json()["consumers"]
    return found


def test_an_event(server, dynamodb, streams, table):
    with (
        events_of(server, table) as plain,
        events_of(server, table, format="dynamodb", images=False) as typed,
    ):
        put(server, table, "a", n=1, text="two\n\nlines")
        put(server, table, "a", n=2)
        data = plain.take(2)[1]["data"]
        assert typed.take(1)[0]["data"].items() >= {"key": {"pk": {"S": "a"}}, "new": None}.items()
    assert abs(data.pop("time") - time.time()) < 300
    assert data == {
        "kind": "MODIFY",
        "key": {"pk": "a"},
        "old": {"pk": "a", "n": 1, "text": "two\n\nlines"},
        "new": {"pk": "a", "n": 2},
        "position": all_records(streams, stream_arn(dynamodb, table))[1]["dynamodb"]["SequenceNumber"],
        "cause": "user",
        "origin": "us-east-1",
        "snapshot": False,
        "transaction": None,
    }


def test_last_event_id_resumes_anywhere_in_a_snapshot_or_the_log(server, make_table):
    table = make_table(view_type=None)
    put(server, table, *"abcdef")
    seen, last_id = [], None
    for step in range(9):
        with events_of(server, table, last_id, start="snapshot") as events:
            seen += events.take(1)
        last_id = seen[-1]["id"]
        if step in (1, 6):
            server.http.post(f"/v1/tables/{table}/split").raise_for_status()
        if step == 5:
            put(server, table, *"xyz")
    assert sorted(keys_in(seen)) == list("abcdefxyz")
    assert [event["data"]["snapshot"] for event in seen[:6]] == [True] * 6


def test_the_greetings_id_leaves_no_gap(server, table):
    with events_of(server, table) as events:
        start = events.greeting["id"]
    put(server, table, "a")
    with events_of(server, table, start) as events:
        assert keys_in(events.take(1)) == "a"


def test_filters_see_lambdas_record(server, dynamodb, table):
    dynamodb.update_time_to_live(**time_to_live(table))
    patterns = [
        {"dynamodb": {"NewImage": {"state": {"S": ["paid"]}}}},
        {"userIdentity": {"type": ["Service"]}},
    ]
    with events_of(server, table, filter=list(map(json.dumps, patterns))) as events:
        put(server, table, "a", state="open")
        put(server, table, "b", state="paid")
        put(server, table, "c", expires=int(time.time()) - 5)
        found = events.take(2)
    assert [(keys_in([event]), event["data"]["cause"]) for event in found] == [("b", "user"), ("c", "expiry")]


def test_a_deleted_table_ends_its_subscriptions(server, dynamodb, table):
    with events_of(server, table) as lone, events_of(server, table, group="billing") as member:
        put(server, table, "a")
        member.take(1)
        dynamodb.delete_table(TableName=table)
        change, end = lone.take(2)
        assert end["data"]["error"] == member.take(1)[0]["data"]["error"] == "ResourceNotFoundException"
    dynamodb.create_table(**table_request(table))
    assert (
        server.http.get(f"/v1/tables/{table}/changes", headers={"Last-Event-ID": change["id"]}).status_code
        == 410
    )


@pytest.mark.parametrize(
    ("parameters", "problem"),
    [
        ({"start": "yesterday"}, "not latest, oldest, snapshot or a time"),
        ({"filter": "{"}, "Invalid filter pattern"),
        ({"group": "a:b"}, "group"),
        ({"prefetch": 5}, "members of a group"),
        ({"strat": "oldest"}, "strat"),
    ],
)
def test_a_bad_subscription_is_refused(server, table, parameters, problem):
    reply = server.http.get(f"/v1/tables/{table}/changes", params=parameters)
    assert reply.status_code == 400 and problem in reply.json()["message"]


def test_a_group_goes_on_after_what_was_acknowledged_and_no_further(server, table):
    put(server, table, *"abcde")
    with events_of(server, table, group="billing", start="oldest", prefetch=3) as member:
        first = member.until_heartbeat()
        assert keys_in(first) == "abc" and status(server, table)["lag_records"] == 5
        assert ack(server, table, member, 4).status_code == 400
        ack(server, table, member, first[1]["id"], leave=True).raise_for_status()
        assert ack(server, table, member, 3).status_code == 409
    assert status(server, table)["lag_records"] == 3
    with events_of(server, table, group="billing", start="latest") as member:
        assert keys_in(member.take(3)) == "cde"


def test_a_child_partition_waits_for_its_parents_acknowledgement(server, table):
    with events_of(server, table, group="billing") as member:
        put(server, table, "a", n=1)
        server.http.post(f"/v1/tables/{table}/split")
        put(server, table, "a", n=2)
        (parent,) = member.until_heartbeat()
        ack(server, table, member, parent["id"])
        assert member.take(1)[0]["data"]["new"]["n"] == 2


def test_a_partition_changes_hands_only_when_its_holder_is_done_or_silent(server, table):
    names = "abcdefghijkl"
    server.http.post(f"/v1/tables/{table}/split")
    with events_of(server, table, group="billing", lease_seconds=600) as first:
        put(server, table, *names, n=1)
        held = first.take(len(names))
        with events_of(server, table, group="billing", lease_seconds=6) as second:
            put(server, table, *names, n=2)
            assert second.until_heartbeat() == []
            ack(server, table, second, 0).raise_for_status()
            ack(server, table, first, held[-1]["id"])
            taken_over = second.take(1)
            assert taken_over[0]["data"]["new"]["n"] == 2
            # The second never acknowledges, so in the end the first gets everything.
            assert sorted(keys_in(first.take(len(names)))) == list(names)
            wait_until(lambda: ack(server, table, second, 0).status_code == 409)


def test_filtered_changes_advance_the_checkpoint(server, table):
    with events_of(server, table, group="billing", filter='{"eventName": ["REMOVE"]}') as member:
        put(server, table, *"abc")
        wait_until(lambda: status(server, table)["lag_records"] == 0)
        server.http.delete(f"/v1/tables/{table}/items/b")
        assert keys_in(member.take(1)) == "b"


def test_a_group_past_its_budget_fails_loudly_until_it_is_rewound(start_server):
    server = start_server("--stream-retention", "1s", "--consumer-log-budget", "1KB")
    server.client().create_table(**table_request("things"))
    with events_of(server, "things", group="billing"):
        pass
    put(server, "things", *"abc", text="x" * 1000)
    wait_until(lambda: status(server, "things")["state"] == "failed")
    reply = server.http.get("/v1/tables/things/changes", params={"group": "billing"})
    assert (
        reply.status_code == 410 and "rewind it" in reply.json()["message"] and "rewind it" in server.stderr
    )
    server.http.post("/v1/tables/things/consumers/billing/rewind", json={"to": "snapshot"}).raise_for_status()
    with events_of(server, "things", group="billing") as member:
        assert sorted(keys_in(member.take(3))) == list("abc")


def test_subscribers_do_not_hold_up_a_shutdown(start_server):
    server = start_server()
    server.client().create_table(**table_request("things"))
    with connect(server) as connection:
        connection.send(b"GET /v1/tables/things/changes HTTP/1.1\r\n\r\n")
        assert b"200" in connection.file.readline()
        assert (server.stop(), server.stderr) == (0, "")

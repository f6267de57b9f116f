"""Global tables through AWS's API, and what subscribers and triggers see of them."""

import gzip
from itertools import islice

import pytest

from streamdb_consumers import subscribe
from tests.support.events import events_of, put
from tests.support.functions import Recorder, wait_for
from tests.support.regions import AP, EU, US, add_replica, replica_update
from tests.support.server import wait_until
from tests.support.tables import (
    adding,
    all_items,
    all_records,
    index,
    invalid,
    key,
    refused,
    stream_arn,
    table_request,
    time_to_live,
)


def describe(server, table):
    return server.client().describe_table(TableName=table)["Table"]


def test_a_filled_table_is_copied_with_its_definition(pair, table_name):
    us, eu = pair
    indexes = {
        "indexes": [index("global", ["s_group"])],
        "local_indexes": [index("local", ["pk"], ["n_rank"])],
    }
    us.client().create_table(**table_request(table_name, "N", view_type="KEYS_ONLY", **indexes))
    us.client().update_time_to_live(**time_to_live(table_name))
    items = [
        key("é") | {"sk": {"N": str(n)}, "s_group": {"S": "g"}, "n_rank": {"N": str(-n)}} for n in range(30)
    ]
    items[0]["large"] = {"B": b"x" * 190_000}
    for item in items:
        us.client().put_item(TableName=table_name, Item=item)

    reply = us.client().update_table(**replica_update(table_name, "Create", EU))["TableDescription"]
    assert (reply["TableStatus"], reply["Replicas"][0]["ReplicaStatus"]) == ("UPDATING", "CREATING")
    wait_until(lambda: describe(us, table_name)["TableStatus"] == "ACTIVE")
    wait_for(eu, table_name)

    there = describe(eu, table_name)
    assert there["Replicas"] == [{"RegionName": US, "ReplicaStatus": "ACTIVE"}]
    assert (there["GlobalTableVersion"], there["TableArn"].split(":")[3]) == ("2019.11.21", EU)
    for member in ("KeySchema", "AttributeDefinitions", "StreamSpecification", "ItemCount", "TableSizeBytes"):
        assert there[member] == describe(us, table_name)[member]
    assert eu.client().describe_time_to_live(TableName=table_name)["TimeToLiveDescription"] == {
        "TimeToLiveStatus": "ENABLED",
        "AttributeName": "expires",
    }
    assert all_items(eu.client().scan, TableName=table_name) == items
    assert all_items(eu.client().scan, TableName=table_name, IndexName="local") == items[::-1]
    assert len(all_items(eu.client().scan, TableName=table_name, IndexName="global")) == 30


def test_a_table_gets_a_stream_and_keeps_it_while_it_has_replicas(pair, table_name):
    us, eu = pair
    us.client().create_table(**table_request(table_name, view_type=None))
    add_replica(us, table_name, EU)
    assert describe(us, table_name)["StreamSpecification"]["StreamViewType"] == "NEW_AND_OLD_IMAGES"
    disabling = {"TableName": table_name, "StreamSpecification": {"StreamEnabled": False}}
    with invalid("has replicas"):
        eu.client().update_table(**disabling)

    us.client().update_table(**replica_update(table_name, "Delete", EU))
    assert not {"Replicas", "GlobalTableVersion"} & describe(us, table_name).keys()
    with refused("ResourceNotFoundException"):
        describe(eu, table_name)
    us.client().update_table(**disabling)


def test_each_stream_has_every_write_once(pair, shared):
    for server, pk in zip(pair, "ab", strict=True):
        server.client().put_item(TableName=shared, Item=key(pk))
        wait_for(server, shared)
    for server, region in zip(pair, (US, EU), strict=True):
        records = all_records(server.client("dynamodbstreams"), stream_arn(server.client(), shared))
        assert [(each["dynamodb"]["Keys"], each["awsRegion"]) for each in records] == [
            (key("a"), region),
            (key("b"), region),
        ]


def test_a_later_index_follows(pair, shared):
    us, eu = pair
    eu.client().update_table(**adding(shared, index("late", ["s_group"])))
    assert wait_until(lambda: describe(us, shared).get("GlobalSecondaryIndexes"))[0]["IndexName"] == "late"


def test_overrides_are_echoed(pair, shared):
    update = replica_update(shared, "Update", EU, TableClassOverride="STANDARD_INFREQUENT_ACCESS")
    (replica,) = pair[0].client().update_table(**update)["TableDescription"]["Replicas"]
    assert replica["ReplicaTableClassSummary"] == {"TableClass": "STANDARD_INFREQUENT_ACCESS"}


@pytest.mark.parametrize(
    ("action", "region", "more", "message"),
    [
        ("Create", AP, {}, f"streamdb region add {AP} URL"),
        ("Create", EU, {}, "already has a replica"),
        ("Create", US, {}, "the local region"),
        ("Delete", US, {}, "the local region"),
        ("Delete", AP, {}, "has no replica"),
        ("Update", AP, {}, "has no replica"),
        ("Create", AP, {"MultiRegionConsistency": "STRONG"}, "cannot be STRONG"),
        ("Delete", EU, {"DeletionProtectionEnabled": True}, "the only operation"),
        ("Delete", EU, {"ReplicaUpdates": [{}]}, "exactly one"),
    ],
)
def test_refusals(pair, shared, action, region, more, message):
    with invalid(message):
        pair[0].client().update_table(**replica_update(shared, action, region) | more)


def test_a_table_of_the_same_name_is_left_alone(pair, table_name):
    for server in pair:
        server.client().create_table(**table_request(table_name))
    with invalid("already has a table"):
        add_replica(pair[0], table_name, EU)
    assert "Replicas" not in describe(pair[0], table_name)


def test_subscribers_see_the_origin_and_can_skip_other_regions(pair, shared):
    us, eu = pair
    with subscribe(us.url, shared) as changes, events_of(us, shared, local_only=True) as local:
        put(eu, shared, "theirs")
        wait_for(eu, shared)
        put(us, shared, "ours")
        assert [change.origin for change in islice(changes, 2)] == [EU, US]
        assert local.take(1)[0]["data"]["key"] == {"pk": "ours"}


def test_one_order_sends_one_email(pair, shared, tmp_path):
    emails, everything = Recorder(tmp_path), Recorder(tmp_path)
    (tmp_path / "emails.py").write_text(emails.source())
    (tmp_path / "everything.py").write_text(everything.source())
    for server in pair:
        for arguments in (["emails.py", "--local-only"], ["everything.py"]):
            assert (
                server.run("trigger", "deploy", *arguments, "--table", shared, cwd=tmp_path).returncode == 0
            )
    for server, pk in zip(pair, "ab", strict=True):
        put(server, shared, pk)
    for server in pair * 2:
        wait_for(server, shared)
    assert sorted("".join(emails.batches)) == ["a", "b"]
    assert sorted("".join(everything.batches)) == ["a", "a", "b", "b"]


def test_a_connector_can_skip_other_regions(pair, shared, tmp_path):
    us, eu = pair
    creating = "connector", "create", shared, "--table", shared, "--to", tmp_path.as_uri(), "--format", "flat"
    assert us.run(*creating, "--local-only").returncode == 0
    for server, pk in ((eu, "theirs"), (us, "ours")):
        put(server, shared, pk)
        wait_for(server, shared)
    assert [gzip.decompress(file.read_bytes()) for file in tmp_path.glob("*/*.gz")] == [b'{"pk":"ours"}\n']

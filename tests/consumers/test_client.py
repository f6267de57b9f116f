import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice

import pytest

from streamdb_consumers import StreamdbError, subscribe
from tests.support.events import events_of, put
from tests.support.server import wait_until
from tests.support.tables import key, table_request


def keys_of(changes, count):
    return "".join(change.key["pk"] for change in islice(changes, count))


def test_importing_the_client_does_not_load_the_server():
    script = "import sys, streamdb_consumers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"fastapi", "uvicorn", "pydantic", "rocksdict", "streamdb.engine"}.isdisjoint(loaded)


async def test_changes_have_plain_values(server, dynamodb, table):
    typed = {
        "n": {"N": "1" + "0" * 37},
        "d": {"N": "0.1"},
        "b": {"B": b"\xff"},
        "l": {"L": [{"NULL": True}, {"BOOL": False}, {"S": "x"}, {"M": {"ss": {"SS": ["a"]}}}]},
        "ns": {"NS": ["1", "2.5"]},
        "bs": {"BS": [b"\x00"]},
    }
    async with subscribe(server.url, table) as changes:
        asyncio.get_running_loop().call_soon(
            lambda: dynamodb.put_item(TableName=table, Item=key("a") | typed)
        )
        change = await anext(aiter(changes))
    assert (change.kind, change.key, change.old, change.cause) == ("INSERT", {"pk": "a"}, None, "user")
    assert change.new == {
        "pk": "a",
        "n": 10**37,
        "d": Decimal("0.1"),
        "b": b"\xff",
        "l": [None, False, "x", {"ss": {"a"}}],
        "ns": {1, Decimal("2.5")},
        "bs": {b"\x00"},
    }


def test_starts_and_filters(server, table):
    put(server, table, "a")
    between = datetime.now(UTC)
    put(server, table, "b", "c")
    assert keys_of(subscribe(server.url, table, start="oldest"), 3) == "abc"
    assert keys_of(subscribe(server.url, table, start=between), 2) == "bc"
    only_c = {"dynamodb": {"Keys": {"pk": {"S": ["c"]}}}}
    assert keys_of(subscribe(server.url, table, start="snapshot", filter=only_c), 1) == "c"


def test_errors_come_at_once_or_end_the_loop(server, dynamodb, table):
    with pytest.raises(StreamdbError, match="missing not found"):
        subscribe(server.url, "missing")
    with pytest.raises(StreamdbError, match="not a URL"):
        subscribe("localhost:8000", table)
    changes = subscribe(server.url, table, group="billing")
    dynamodb.delete_table(TableName=table)
    with pytest.raises(StreamdbError, match="deleted"):
        list(changes)


def test_a_change_is_handled_only_once_the_loop_is_past_it(server, table):
    put(server, table, *"abcde")
    options = {"group": "billing", "start": "oldest"}
    with pytest.raises(ZeroDivisionError), subscribe(server.url, table, **options) as changes:
        for change in changes:
            if change.key["pk"] == "b":
                raise ZeroDivisionError
    with subscribe(server.url, table, **options) as changes:
        assert keys_of(changes, 2) == "bc"
    with subscribe(server.url, table, **options) as changes:
        assert keys_of(changes, 2) == "de"


def test_members_share_the_work_in_order_through_splits(server, table):
    handled, names, rounds = [], "abcdefghijklmnop", 12

    def work(member, changes):
        for change in changes:
            handled.append((member, change.key["pk"], change.new["n"]))

    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        for n in range(rounds):
            if n in (0, 3, 6):
                pool.submit(work, n, stack.enter_context(subscribe(server.url, table, group="billing")))
            if n in (1, 4):
                server.http.post(f"/v1/tables/{table}/split")
            put(server, table, *names, n=n)
            if n == 9:
                wait_until(lambda: len(handled) >= len(names) * 10)
        wait_until(lambda: len(handled) >= len(names) * rounds)
    for name in names:
        assert [n for _, pk, n in handled if pk == name] == list(range(rounds))
    assert len({member for member, _, _ in handled}) > 1


def test_a_slow_handler_keeps_its_lease(server, table):
    with subscribe(server.url, table, group="billing", lease_seconds=1.5) as slow:
        put(server, table, "a", "b")
        loop = iter(slow)
        next(loop)
        with events_of(server, table, group="billing") as rival:
            assert rival.until_heartbeat() == []
        assert next(loop).key == {"pk": "b"}


@pytest.mark.parametrize("group", [None, "billing"])
def test_it_resumes_by_itself_when_the_server_is_killed(start_server, group):
    server = start_server("--auth", "required")
    admin_key, seen = server.admin_key, []
    server.client(key=admin_key).create_table(**table_request("things"))
    with pytest.raises(StreamdbError, match="Authentication"):
        subscribe(server.url, "things")
    with subscribe(server.url, "things", group=group, key=":".join(admin_key)) as changes:
        thread = threading.Thread(target=lambda: seen.extend(change.key["pk"] for change in changes))
        thread.start()
        for names in ("abc", "def", "ghi"):
            server.http.auth = admin_key
            put(server, "things", *names)
            server.kill()
            server = start_server("--auth", "required", port=server.port)
        wait_until(lambda: "i" in seen)
    thread.join()
    assert "".join(dict.fromkeys(seen) if group else seen) == "abcdefghi"


def test_pause_resume_and_rewind_reach_a_running_member(server, table):
    control = f"/v1/tables/{table}/consumers/billing"
    with subscribe(server.url, table, group="billing") as changes, events_of(server, table) as timer:
        seen = []
        thread = threading.Thread(target=lambda: seen.extend(change.key["pk"] for change in changes))
        thread.start()
        server.http.post(f"{control}/pause").raise_for_status()
        put(server, table, "a", "b")
        assert len(timer.until_heartbeat()) == 2 and seen == []
        server.http.post(f"{control}/resume").raise_for_status()
        wait_until(lambda: len(seen) == 2)
        server.http.post(f"{control}/rewind", json={"to": "1h ago"}).raise_for_status()
        wait_until(lambda: len(seen) == 4)
    thread.join()
    assert seen == list("abab")


def test_a_dropped_connection_keeps_the_key_until_the_change_in_hand_is_done(server, table):
    with subscribe(server.url, table, group="billing") as changes:
        put(server, table, "a", n=1)
        put(server, table, "a", n=2)
        loop = iter(changes)
        assert next(loop).new["n"] == 1
        with events_of(server, table, group="billing") as rival:
            changes._inbox._feed.hang_up()
            assert rival.until_heartbeat() == []
        assert next(loop).new["n"] == 2

from decimal import Decimal

import pytest

from streamdb_consumers import ItemCache, StreamdbError
from streamdb_consumers.client.api import Api
from tests.support.events import put
from tests.support.server import wait_until
from tests.support.tables import table_request

A = {"pk": "a"}


def test_hits_are_private_copies_and_follow_the_table(server, table):
    with ItemCache(server.url, table) as cache:
        assert cache.get(A) is cache.get(A) is None
        assert (cache.hits, cache.misses) == (1, 1)
        put(server, table, "a", tags=["x"])
        wait_until(lambda: cache.get(A))["tags"].append("mine")
        assert cache.get(A) == {"pk": "a", "tags": ["x"]}
        server.http.delete(f"/v1/tables/{table}/items/a")
        wait_until(lambda: cache.get(A) is None)


def test_any_spelling_of_a_number_key_is_kept_coherent(server, make_table):
    table = make_table(partition_type="N")
    with ItemCache(server.url, table) as cache:
        assert cache.get({"pk": Decimal("1.0")}) is None
        put(server, table, "1")
        wait_until(lambda: cache.get({"pk": Decimal("1.0")}))
        with pytest.raises(TypeError, match="not float"):
            cache.get({"pk": 2.5})


def test_a_fill_that_a_change_overtook_is_dropped(server, table, monkeypatch):
    real_call = Api.call

    def overtaken_call(*arguments, **options):
        reply = real_call(*arguments, **options)
        monkeypatch.undo()
        put(server, table, "a", "marker", n=2)
        wait_until(lambda: cache.get({"pk": "marker"}))
        return reply

    with ItemCache(server.url, table) as cache:
        assert cache.get({"pk": "marker"}) is None
        monkeypatch.setattr(Api, "call", overtaken_call)
        assert cache.get(A) is None
        assert cache.get(A) == {"pk": "a", "n": 2}


def test_it_is_bounded_and_keeps_what_is_in_use(server, table):
    put(server, table, *"abcdefgh", text="x" * 10_000)
    with ItemCache(server.url, table, max_bytes=35_000) as cache:
        for name in "abacadaeab":
            cache.get({"pk": name})
        assert (cache.hits, cache.misses) == (4, 6)


def test_it_is_empty_while_its_subscription_is_down(start_server):
    def is_refused():
        try:
            cache.get(A)
        except StreamdbError:
            return True

    server = start_server()
    server.client().create_table(**table_request("things"))
    with ItemCache(server.url, "things") as cache:
        assert cache.get(A) is None
        server.kill()
        wait_until(is_refused)
        elsewhere = start_server()
        put(elsewhere, "things", "a")
        elsewhere.kill()
        start_server(port=server.port)
        hits = cache.hits
        wait_until(lambda: cache.get(A) == A and cache.hits > hits)

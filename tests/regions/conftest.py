import pytest

from streamdb_consumers.replication import links
from tests.support.regions import EU, PEER_KEY, US, add_replica, introduce, running_world
from tests.support.server import Server
from tests.support.tables import table_request


@pytest.fixture
def impatient_links(monkeypatch):
    """They try again at once, and send many small deliveries side by side."""
    monkeypatch.setattr(links, "FIRST_BACKOFF_SECONDS", 0.002)
    monkeypatch.setattr(links, "MAX_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(links, "DELIVERY_BYTES", 1)


@pytest.fixture
async def world(tmp_path, impatient_links):
    async with running_world(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two real servers that know each other."""
    folder = tmp_path_factory.mktemp("pair")
    us, eu = (Server(folder / region, "--region", region, env=PEER_KEY) for region in (US, EU))
    try:
        introduce(us, EU, eu.url)
        introduce(eu, US, us.url)
        yield us, eu
    finally:
        statuses = us.stop(), eu.stop()
    assert statuses == (0, 0)
    assert "ERROR" not in us.stderr + eu.stderr


@pytest.fixture
def shared(pair, table_name):
    """A table in both."""
    pair[0].client().create_table(**table_request(table_name))
    add_replica(pair[0], table_name, EU)
    return table_name

import itertools

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.node import running_node  # noqa: E402
from tests.support.server import Server  # noqa: E402
from tests.support.tables import table_request  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")

_table_numbers = itertools.count()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by most tests. None of them may make it log an error."""
    running = Server(tmp_path_factory.mktemp("shared") / "data")
    yield running
    assert (running.stop(), running.stderr) == (0, "")


@pytest.fixture(scope="session")
def dynamodb(server):
    return server.client()


@pytest.fixture(scope="session")
def streams(server):
    return server.client("dynamodbstreams")


@pytest.fixture
def table_name():
    return f"table-{next(_table_numbers)}"


@pytest.fixture
def make_table(dynamodb):
    def make(**options):
        name = f"table-{next(_table_numbers)}"
        dynamodb.create_table(**table_request(name, **options))
        return name

    return make


@pytest.fixture
def table(make_table):
    return make_table()


@pytest.fixture
def start_server(tmp_path):
    """Starts servers of the test's own, by default all on one data folder."""
    started = []

    def start(*options, data=tmp_path / "data", **more):
        started.append(Server(data, *options, **more))
        return started[-1]

    yield start
    for running in started:
        running.kill()


@pytest.fixture
async def node(tmp_path):
    async with running_node(tmp_path / "data") as running:
        yield running

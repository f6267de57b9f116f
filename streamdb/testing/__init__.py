"""A pytest plugin. Its `streamdb` fixture is an empty server, with a clock that a test can move.

Every pytest run loads this module, so it imports nothing more until a test asks for the fixture.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from streamdb.testing.handle import Streamdb


@pytest.fixture(scope="session")
def _streamdb_process(tmp_path_factory: pytest.TempPathFactory) -> Iterator["Streamdb"]:
    from streamdb.testing.handle import started

    with started(tmp_path_factory.mktemp("streamdb")) as server:
        yield server


@pytest.fixture
def streamdb(_streamdb_process: "Streamdb", monkeypatch: pytest.MonkeyPatch) -> "Streamdb":
    """An empty streamdb server. AWS's SDKs and the `streamdb` command are pointed at it."""
    _streamdb_process.reset()
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name, value in _streamdb_process.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)  # It keeps the first credentials that it found.
    return _streamdb_process

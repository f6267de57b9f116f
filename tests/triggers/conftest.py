import pytest

from tests.support.functions import Recorder


@pytest.fixture
def recorder(tmp_path):
    return Recorder(tmp_path)

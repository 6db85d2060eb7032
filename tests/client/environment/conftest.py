import pytest

from tests.support.environments import Caller


@pytest.fixture
def caller(tmp_path):
    return Caller(tmp_path)

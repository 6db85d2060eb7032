"""These tests run under `tests/support/kube-testbed exec`, and skip elsewhere."""

import pytest

from tests.support.kube import HOST, Kube, require_testbed
from tests.support.shared import SharedServer


@pytest.fixture(scope="session")
def kube_server(tmp_path_factory):
    """A shared server that pods can reach."""
    require_testbed()
    with SharedServer(tmp_path_factory.mktemp("kube"), host=HOST) as server:
        yield server


@pytest.fixture
def kube(kube_server):
    """A cluster in a namespace of its own, and a member for whom it is the only one."""
    with Kube(kube_server) as cluster:
        yield cluster

"""What a test does when something that it needs is not on this machine."""

import os

import pytest


def missing(what, how_to_get_it):
    """Skip the test, or fail it where everything is meant to be installed."""
    message = f"needs {what}: {how_to_get_it}"
    if os.environ.get("GRID_TEST_REQUIRE_ALL"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)

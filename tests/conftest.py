import os

import pytest

from benchmarks.simulator import Simulator
from tests.lab import Lab


@pytest.hookimpl(tryfirst=True)  # Before -m selects tests, and xdist reads their groups.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("engine"):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.xdist_group("engine"))  # One at a time.


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    """A developer's own keys must never let a test reach a real provider."""
    for name in list(os.environ):
        if name.endswith("_API_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture
def lab(tmp_path):
    with Simulator().running() as server, Simulator(judge=True).running() as judge:
        yield Lab(tmp_path, server, judge)

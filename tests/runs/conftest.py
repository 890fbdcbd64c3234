import pytest

from benchmarks.simulator import Simulator
from tests.runs.lab import Lab


@pytest.fixture
def lab(tmp_path):
    with Simulator().running() as server, Simulator(judge=True).running() as judge:
        yield Lab(tmp_path, server, judge)

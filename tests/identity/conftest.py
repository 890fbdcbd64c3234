import sys
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from benchmarks.simulator import Simulator
from mtbench.cli import main
from tests.identity.quirks import Quirks
from tests.lab import Finished, Lab


@dataclass
class QuickLab(Lab):
    """These tests run the command many times each, so they spare it Python's start."""

    capture: pytest.CaptureFixture

    def command(self, *arguments):
        self.capture.readouterr()
        with patch.object(sys, "argv", ["mtbench", *map(str, arguments)]):
            done = Finished(main(), *self.capture.readouterr())
        assert "Traceback" not in done.err, done.err
        return done


@pytest.fixture
def lab(tmp_path, capfd):
    with Simulator().running() as server, Simulator(judge=True).running() as judge:
        yield QuickLab(tmp_path, server, judge, capfd)


@pytest.fixture
def server(lab):
    return Quirks(lab.server)


@pytest.fixture
def judge(lab):
    return Quirks(lab.judge)

"""Format 1 made a service tier part of every key. Such a folder must still resume for free.

The sample was written by commit 66c7487, with `python test_service_tiers.py` and that commit on
the path. Never change it.
"""

import json
import os
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

import mtbench
from benchmarks.simulator import Simulator

SAMPLE = Path(__file__).with_name("tiers-in-format-1")
# The extra fields that each candidate was asked with, and each judge.
CANDIDATES = {"a": {"service_tier": "priority", "user": "me"}, "b": {"service_tier": "flex"}}
JUDGES = {"flex": {"service_tier": "flex"}, "scale": {"service_tier": "scale"}}


@contextmanager
def providers(home):
    """Yields the candidates' server and the judges' provider, in a copy of the sample."""
    shutil.copytree(SAMPLE, home, dirs_exist_ok=True)
    with (
        Simulator().running() as server,
        Simulator(provider="openai", judge=True).running() as provider,
        patch.dict(os.environ, provider.environment),
        chdir(home),
    ):
        yield server, provider


def run(server, judge, candidates=CANDIDATES, *, tiers=True):
    tables = {
        name: {"extra": {k: v for k, v in extra.items() if tiers or k != "service_tier"}}
        for name, extra in (candidates | {judge: JUDGES[judge]}).items()
    }
    report = mtbench.run(
        [f"{name}@{server.url}#1" for name in candidates],
        judge=f"openai:{judge}",
        questions="inputs/questions.jsonl",
        references="none",
        out="run",
        max_tokens=24,
        model=tables,
    )
    assert report.complete
    return {label: model.score for label, model in report.models.items()}


def answers_asked(server):
    """A model whose every answer was cut off is also asked a sum, to see whether it thinks."""
    return [seen.body for seen in server.requests if "Describe" in json.dumps(seen.body)]


@pytest.mark.parametrize("tiers", [True, False], ids=["tiers still set", "tiers left out"])
@pytest.mark.parametrize("judge", JUDGES)
def test_replies_that_a_release_stored_with_a_tier_are_not_paid_for_again(tmp_path, judge, tiers):
    expected = json.loads((SAMPLE / "expected.json").read_text())
    with providers(tmp_path) as (server, provider):
        assert run(server, judge, tiers=tiers) == expected[judge]
    assert (answers_asked(server), provider.requests) == ([], [])


@pytest.mark.parametrize("judge", JUDGES)
def test_a_result_that_was_judged_with_a_tier_stays_comparable_for_free(tmp_path, judge):
    with providers(tmp_path) as (server, provider):
        run(server, judge, {"a": CANDIDATES["a"]})
        mtbench.compare("run", "a", "b", judge=judge)
    assert (answers_asked(server), provider.requests) == ([], [])


if __name__ == "__main__":
    shutil.copytree(SAMPLE.with_name("format-1") / "inputs", SAMPLE / "inputs")
    (SAMPLE / "inputs" / "answers.jsonl").unlink()
    with TemporaryDirectory() as home, providers(home) as (server, _):
        scores = {judge: run(server, judge) for judge in JUDGES}
        shutil.copytree("run", SAMPLE / "run", ignore=shutil.ignore_patterns("logs"))
    (SAMPLE / "expected.json").write_text(json.dumps(scores) + "\n")

"""Run folders that releases wrote must open, whole, and resume with no new call.

Never change a sample. For a new format, add one with `python -m tests.released.test_formats NAME`.
"""

import json
import os
import shutil
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

import mtbench
from benchmarks.serving.machine import Machine, save_checkpoint
from benchmarks.simulator import Simulator
from tests.lab import work, write_benchmark

HERE = Path(__file__).parent


@contextmanager
def user_of(home, sample):
    """Yields the servers, and a function that makes every kind of run in a copy of the sample."""
    machine = Machine(home / "machine")
    save_checkpoint(home / "sft" / "checkpoint-10", "sample weights")
    shutil.copytree(sample, home, dirs_exist_ok=True)
    with (
        Simulator().running() as server,
        Simulator(provider="openai", judge=True).running() as judge,
        patch.dict(os.environ, machine.environment | judge.environment),
        chdir(home),
    ):
        probed, stated = f"probed@{server.url}", f"stated@{server.url}#1"
        options = {
            "questions": "inputs/questions.jsonl",
            "references": "none",
            "out": "run",
            "judge": "openai:judge",
            "max_tokens": 24,
            "model": {
                "cope": {"small": probed, "large": stated},
                "stated": {"extra": {"top_k": 5}},
                "judge": {"price": [1, 5]},
            },
        }

        def run_everything():
            models = [probed, stated, "cope", "sft/checkpoint-10"]
            assert mtbench.run(models, **options).complete
            assert mtbench.run([probed], baseline=stated, **options).complete
            assert mtbench.run("inputs/answers.jsonl", **options | {"max_tokens": 1024}).complete

        yield server, judge, machine, run_everything


def numbers(folder):
    models = mtbench.report(folder).models
    return {label: [m.state, m.score, m.judged, m.wins, m.ties] for label, m in models.items()}


@pytest.mark.parametrize("sample", sorted(HERE.glob("format-*")), ids=lambda path: path.name)
def test_a_released_folder_opens_and_resumes_for_free(sample, tmp_path):
    expected = json.loads((sample / "expected.json").read_text())
    with user_of(tmp_path, sample) as (server, judge, machine, run_everything):
        assert numbers("run") == expected
        assert all(mtbench.show("run", 1, label) for label in expected)
        run_everything()
        assert numbers("run") == expected
    assert (work(server), judge.requests, machine.events("start")) == ([], [], [])


def make(sample):
    sample.mkdir()
    write_benchmark(sample / "inputs", count=2)
    answers = [{"question_id": n, "choices": [{"turns": ["Long.", "Short."]}]} for n in (1, 2)]
    (sample / "inputs" / "answers.jsonl").write_text("".join(json.dumps(a) + "\n" for a in answers))
    with TemporaryDirectory() as home, user_of(Path(home), sample) as (*_, run_everything):
        run_everything()
        shutil.copytree("run", sample / "run", ignore=shutil.ignore_patterns("logs"))
    (sample / "expected.json").write_text(json.dumps(numbers(sample / "run")) + "\n")


if __name__ == "__main__":
    make(HERE / sys.argv[1])

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mtbench
from benchmarks.simulator import Simulator
from tests.runs.lab import write_benchmark

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "trainer_callback.py"


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs the local extra")
def test_a_real_training_run_is_scored_as_it_saves(tmp_path):
    with Simulator().running() as judge:
        (tmp_path / "mtbench.toml").write_text(f"""
            judge = "judge@{judge.url}"
            questions = "{write_benchmark(tmp_path, count=2)}"
            references = "none"
            engine = "transformers"
            max_tokens = 8
        """)
        command = [sys.executable, EXAMPLE, "tiny", "mtbench.toml"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    models = list(mtbench.report(tmp_path / "tiny" / "mtbench").models.values())
    assert [(model.step, model.judged) for model in models] == [(1, 4), (2, 4)]
    assert models[0].identity != models[1].identity
    (events,) = (tmp_path / "tiny").glob("runs/*")  # The trainer's own tracker.
    logged = EventAccumulator(str(events)).Reload().Scalars("eval/mtbench_score")
    assert [(each.step, each.value) for each in logged] == [(m.step, m.score) for m in models]

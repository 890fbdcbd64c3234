"""Each tracker's own reader reads back what was sent. W&B stays offline."""

import json
import os
import struct
import subprocess
import sys
from importlib.metadata import PackageNotFoundError

import msgspec
import pytest

from mtbench.reports import trackers
from mtbench.reports.trackers import curves
from mtbench_backends.errors import UsageError
from tests.reports.runs import training

SCORES = [(500, 4), (1000, 8), (1500, pytest.approx(73 / 12))]


def test_partial_scores_are_not_sent_and_other_judges_get_another_line(run):
    training(run)
    run.rate(run.answer("sft/checkpoint-2000", step=2000), lambda n, turn: 10 if n < 11 else None)
    run.rate(run.answer("sft/checkpoint-2500", step=2500), 9, judge="kinder")
    run.rate(run.answer("api-model"), 9)
    steps = {name: list(curve) for name, curve in curves(run.report()).items()}
    assert steps == {"api-model": [0], "sft": [500, 1000, 1500], "sft-protocol-2": [2500]}


def test_tensorboard_shows_each_point_once_however_often_it_is_sent(run, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run.rate(training(run).answer("../../out/side"), 5)
    for _ in range(2):
        trackers.to_tensorboard(tmp_path / "logs", run.report())
    events = reader.EventAccumulator(str(tmp_path / "logs/mtbench/sft")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("mtbench/score")] == SCORES
    assert {"mtbench/score_low", "mtbench/category/math"} <= set(events.Tags()["scalars"])
    assert {path.name for path in tmp_path.iterdir()} == {"run", "logs"}


@pytest.fixture
def offline(tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    return tmp_path


def stored_runs(folder):
    """Each offline run's id and history, by project. The files are in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs = {}
    for path in folder.glob("wandb/offline-run-*/*.wandb"):
        data, at, pending, records = path.read_bytes(), 7, b"", []
        while at + 7 <= len(data):
            if (left := 32768 - at % 32768) < 7:
                at += left
            _, size, kind = struct.unpack_from("<IHB", data, at)
            pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):  # A whole record, or the last part of one.
                records.append(Record.FromString(pending))
                pending = b""
        run = next(record.run for record in records if record.HasField("run"))
        runs[run.project] = (
            run.run_id,
            [
                {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}
                for record in records
                if (items := record.history.item)
            ],
        )
    return runs


TRAINING = """
import sys, msgspec, wandb
from mtbench.reports.trackers import to_wandb
from mtbench.statistics.types import Report

with wandb.init(project="training") as run:
    run.log({"loss": 2})
    to_wandb("evaluations", msgspec.json.decode(sys.stdin.read(), type=Report))
    assert wandb.run is run
    wandb.log({"loss": 1})
"""


def test_wandb_gets_the_curve_and_a_training_run_is_left_alone(run, offline, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "trial7")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    monkeypatch.setenv("WANDB_PROJECT", "training")
    report = msgspec.json.encode(training(run).report())
    subprocess.run([sys.executable, "-c", TRAINING], input=report, check=True, cwd=offline)
    runs = stored_runs(offline)
    (their_id, theirs), (our_id, ours) = runs["training"], runs["evaluations"]
    assert their_id == "trial7" != our_id
    assert [row["loss"] for row in theirs] == [2, 1]
    assert [(row["step"], row["sft/score"]) for row in ours] == SCORES


def test_wandb_s_refusal_is_one_line(run, offline):
    with pytest.raises(UsageError, match=r"^cannot send .*Invalid project name.*$"):
        trackers.to_wandb("a/b#c", training(run).report())


def test_a_missing_extra_says_what_to_install(run, tmp_path, monkeypatch):
    def absent(package):
        raise PackageNotFoundError(package)

    monkeypatch.setattr(trackers, "version", absent)
    with pytest.raises(UsageError, match="pip install wandb"):
        trackers.to_wandb("project", run.report())
    with pytest.raises(UsageError, match="pip install tensorboardX"):
        trackers.to_tensorboard(tmp_path, run.report())

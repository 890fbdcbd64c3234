"""`mtbench run` on a training run, with simulated GPUs."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.processes import ROOT
from benchmarks.serving.machine import save_checkpoint
from tests.serving.using import left_running, save_run, until


def test_a_run_is_scored_by_step_and_a_rerun_starts_nothing(lab, machine):
    machine.set_memory_used([0, 0])
    save_run(lab.home / "sft", *"abcd")
    for name in ("runner", "backends", "aiohttp"):
        (lab.home / f"{name}.py").write_text("raise SystemExit('shadowed')")
    first = lab.run("sft")
    assert first.status == 0, first.err
    assert {label: (row["step"], row["judged"]) for label, row in first.models.items()} == {
        f"sft/checkpoint-{step}": (step, 16) for step in (1, 2, 3, 4)
    }
    assert len(list((lab.out / "logs").iterdir())) == len(machine.events("start")) == 2

    command = [sys.executable, "-P", "-X", "importtime", "-m", "mtbench", *lab.arguments("sft")]
    again = subprocess.run(command, cwd=lab.home, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert not imported & {"torch", "transformers", "huggingface_hub", "ray"}
    assert len(machine.events("start")) == 2

    save_checkpoint(lab.home / "sft/checkpoint-4", "retrained")
    assert lab.run("sft").status == 0
    assert [start["weights"] for start in machine.events("start")[2:]] == ["retrained"]


def test_one_unusable_checkpoint_is_named_and_the_rest_are_scored(lab, machine):
    (save_run(lab.home / "sft", *"abc") / "checkpoint-2/chat_template.jinja").unlink()
    finished = lab.run("sft")
    assert finished.status == 2
    assert "checkpoint-2 has no chat template" in finished.err
    assert not finished.json["complete"]
    assert [finished.models[f"sft/checkpoint-{step}"]["judged"] for step in (1, 3)] == [16, 16]


def test_answers_from_a_job_array_are_judged_with_no_checkpoint_or_gpu(lab, machine):
    run = save_run(lab.home / "sft", *"ab")
    jobs = [lab.start(*lab.arguments(folder, judge=False)) for folder in run.iterdir()]
    assert [lab.finish(job).status for job in jobs] == [0, 0]
    shutil.rmtree(run)
    judged = lab.command("run", "--out", lab.out, "--judge", lab.options["judge"], "--json")
    assert judged.status == 0, judged.err
    assert [row["judged"] for row in judged.models.values()] == [16, 16]
    assert len(machine.events("start")) == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("moment", ["start", "ready"])
@pytest.mark.slow
async def test_nothing_outlives_the_command(lab, machine, number, moment):
    memory = Path(f"/dev/shm/psm_{os.urandom(8).hex()}")
    seconds = 600 * (moment == "start")
    machine.behave(start_seconds=seconds, time_scale=1000, shared_memory=memory.name)
    command = lab.start(*lab.arguments(save_run(lab.home / "sft", "a", "b")))
    await until(lambda: machine.events(moment))
    assert memory.exists()
    os.kill(command.pid, number)
    assert lab.finish(command).status != 0
    assert not left_running(machine)
    assert not memory.exists()
    arguments = machine.events("start")[0]["arguments"]
    assert not Path(arguments[arguments.index("--uds") + 1]).parent.exists()


@pytest.mark.slow
async def test_watch_follows_a_trainer_that_deletes_old_checkpoints(lab, machine):
    run = save_run(lab.home / "sft", "a")
    command = lab.start(*lab.arguments("sft", "--watch", "--watch-idle", "8"))
    await until(lambda: lab.judge.stats.judgments > 1)
    save_checkpoint(run / "checkpoint-2", "b")
    shutil.rmtree(run / "checkpoint-1")
    finished = lab.finish(command)
    assert finished.status == 0, finished.err
    assert [row["judged"] for row in finished.models.values()] == [16, 16]
    assert len(machine.events("start")) == 1


@pytest.mark.parametrize(
    ("behaviour", "status", "word"),
    [({}, 0, "Passed"), ({"reload": "stale"}, 1, "**diff"), ({"kernels": "abcde"}, 1, "**unknown")],
)
def test_the_gpu_check_tells_a_good_swap_from_a_bad_one(tmp_path, machine, behaviour, status, word):
    machine.behave(**behaviour)
    options = ["--run", save_run(tmp_path / "run", *"ab"), "--logs", tmp_path / "logs"]
    command = [sys.executable, "-m", "benchmarks.gpu", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert word in done.stdout and "| Under load | 0.0000 |" in done.stdout

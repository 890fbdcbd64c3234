"""A wheel and a git URL each install into an empty environment, and run the main job there."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.serving.machine import save_checkpoint
from benchmarks.simulator import Simulator
from tests.lab import write_benchmark

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_the_base_install_runs_from_a_training_repo(source, tmp_path):
    if call(sys.executable, "-m", "pip", "index", "versions", "orjson", "--retries=0").returncode:
        pytest.skip("needs a package index")
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT, check=True)
        (requirement,) = tmp_path.glob("mtbench_runner-*.whl")
    programs = tmp_path / "venv" / "bin"
    call(sys.executable, "-m", "venv", programs.parent, check=True)
    call(programs / "pip", "install", requirement, check=True)
    installed = json.loads(call(programs / "pip", "list", "--format=json").stdout)
    assert not {"torch", "vllm", "transformers", "ray"} & {row["name"] for row in installed}

    repo = tmp_path / "training"
    questions = write_benchmark(repo)
    for name in ("runner", "backends"):
        (repo / f"{name}.py").write_text("raise SystemExit('the training repo was imported')")
    there = {"cwd": repo, "env": os.environ | {"PATH": str(programs), "PYTHONPATH": ""}}
    assert call(programs / "python", "-c", "import mtbench", **there).returncode == 0
    run = [programs / "mtbench", "run", "--questions", questions, "--references=none", "--json"]
    with Simulator().running() as server:
        done = call(*run, f"a@{server.url}", f"--judge=judge@{server.url}", **there)
    assert json.loads(done.stdout)["models"]["a"]["judged"] == 16
    call(programs / "mtbench", "report", "mtbench-run", "--html=page.html", check=True, **there)

    save_checkpoint(repo / "checkpoint-1", "any weights")
    done = call(*run, "checkpoint-1", **there)
    assert done.returncode == 2
    assert "[local]" in done.stderr

"""A real Ray cluster of two nodes, whose `vllm` is the simulated one."""

import importlib.util
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.serving.machine import save_checkpoint
from tests.lab import rows
from tests.serving.using import left_running, save_run, until

pytestmark = [
    pytest.mark.engine,
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra"),
]


@pytest.fixture
def cluster(machine, monkeypatch, request):
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short_path:
        monkeypatch.setenv("RAY_TMPDIR", short_path)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Despite its name, on every system this keeps Ray from looking for an outside address.
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        monkeypatch.setenv("RAY_AUTH_MODE", "token")
        monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        command, pipe = [sys.executable, Path(__file__).with_name("ray_nodes.py")], subprocess.PIPE
        command.append(str(getattr(request, "param", 1)))  # GPUs on each node.
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as nodes:
            nodes.address = nodes.stdout.readline().strip()
            assert nodes.address.startswith("127.0.0.1:")
            yield nodes


@pytest.mark.parametrize("cluster", [4], indirect=True)
def test_a_large_judge_gets_a_whole_node_beside_small_candidates(lab, machine, cluster):
    machine.behave(reload_seconds=1)
    run = save_run(lab.home / "sft", *"abcdefghi")
    judge = save_checkpoint(lab.home / "large", "judge")
    done = lab.run(run, "--judge", judge, "--judge-tensor-parallel=4", "--ray", cluster.address)
    assert done.status == 0, done.err
    assert [row["judged"] for row in done.models.values()] == [16] * 9
    starts = machine.events("start")
    sizes = {(row["weights"] == "judge", len(row["gpus"].split(","))) for row in starts}
    assert sizes == {(True, 4), (False, 1)}


async def test_a_cluster_gives_the_local_scores_and_survives_losing_a_node(lab, machine, cluster):
    run = save_run(lab.home / "sft", *"abcd", "too-large")
    local = lab.run(run)
    earlier, lab.out = len(machine.events("ready")), lab.home / "on-ray"
    machine.behave(time_scale=1)

    command = lab.start(*lab.arguments(run, "--ray", cluster.address))
    await until(lambda: len(machine.events("ready")) == earlier + 2 and rows(lab.out, "calls"), 120)
    print("kill the second node", file=cluster.stdin, flush=True)
    on_ray = lab.finish(command)

    assert "Restarting the server" in on_ray.err
    assert "did not start: torch.OutOfMemoryError" in on_ray.err
    for step in (1, 2, 3, 4):
        label = f"sft/checkpoint-{step}"
        assert on_ray.models[label]["judged"] == 16
        assert on_ray.models[label]["score"] == local.models[label]["score"]
    keys = [row["key"] for row in rows(lab.out, "calls")]
    assert len(keys) == len(set(keys))
    assert not left_running(machine)

    # The driver's death frees the cluster's GPUs too.
    machine.behave(time_scale=1000)
    earlier, lab.out = len(machine.events("ready")), lab.home / "killed"
    command = lab.start(*lab.arguments(run, "--ray", cluster.address))
    await until(lambda: len(machine.events("ready")) > earlier, 120)
    command.kill()
    lab.finish(command)
    assert not left_running(machine, 30)

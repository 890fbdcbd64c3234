"""Time `mtbench run` on whole training runs, against a new server for each checkpoint."""

import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.processes import MTBENCH, timed
from benchmarks.serving.machine import Machine, save_adapter, save_checkpoint, save_experts
from benchmarks.suites import Options
from benchmarks.tables import Table, seconds

# Published for vLLM: a start with a warm compile cache, and the reload of an 8B model.
START_SECONDS, RELOAD_SECONDS = 44.0, 3.7
SLOW_RELOAD_SECONDS = 20.0  # Published for Qwen3-30B-A3B in FP8.
EXPERTS_SCALE = 0.5  # Of all simulated times, since one GPU works through the checkpoints alone.
NEARLY_IDLE = 8  # Sequences.
HEADER = ["Work", "A new server for each", "mtbench", "Speed-up"]


def answer(models: Sequence[object], out: Path, *flags: str, **environment: str) -> float:
    """Seconds for the command, which only answers: judging needs no GPU of ours."""
    command = [MTBENCH, "run", *map(str, models), "--out", str(out), "--json", *flags]
    if environment:  # A simulated machine's GPUs are not limited by this one's setting.
        command = ["env", "-u", "CUDA_VISIBLE_DEVICES", *command]
    timing = timed([command], environment)
    if not json.loads(timing.outputs[0])["complete"]:
        sys.exit(f"{command} left answers missing")
    return timing.seconds


def row(work: str, baseline: float, ours: float) -> list[str]:
    return [work, seconds(baseline), seconds(ours), f"{baseline / ours:.2f}x"]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def real(options: Options) -> Table:
    from benchmarks.serving.real_models import save_perturbed  # It needs PyTorch.

    flags = ["--limit=8", "--max-tokens=128", "--vllm-args=--enforce-eager"]
    with scratch() as home:
        run = [save_perturbed(home / f"run/checkpoint-{step}", step) for step in range(1, 9)]
        ours = answer([home / "run"], home / "ours", *flags)
        baseline = sum(answer([each], home / "baseline", *flags) for each in run)
    return HEADER, [row("8 checkpoints", baseline, ours)]


def sweep(options: Options, scale: float = 1.0) -> Table:
    times = {"start_seconds": START_SECONDS * scale, "reload_seconds": RELOAD_SECONDS * scale}
    with scratch() as home, ThreadPoolExecutor() as threads:  # Simulated GPUs mostly wait.
        run = [save_checkpoint(home / f"run/checkpoint-{n}", f"step {n}") for n in range(64)]
        other = Machine(home / "baseline", 4, time_scale=scale, **times)
        baseline = threads.submit(restarting, run, other, 4)
        machine = Machine(home / "ours", 4, time_scale=scale, record_load=True, **times)
        ours = answer([home / "run"], home / "out", **machine.environment)
        shares = time_shares(machine, 4 * ours)
        again = answer([home / "run"], home / "again", **machine.environment)
        rows = [
            [*row("64 checkpoints on 4 GPUs, the first time", baseline.result(), ours), *shares],
            [*row("The same, with the swap already verified", baseline.result(), again), "", ""],
        ]
    return [*HEADER, "GPUs generating", f"With {NEARLY_IDLE} sequences or fewer"], rows


def experts(options: Options, scale: float = EXPERTS_SCALE) -> Table:
    times, start = {}, {"start_seconds": START_SECONDS * scale, "time_scale": scale}
    with scratch() as home, ThreadPoolExecutor() as threads:  # Simulated GPUs mostly wait.
        run = [save_experts(home / f"run/checkpoint-{n}", f"step {n}") for n in range(32)]
        baseline = threads.submit(restarting, run, Machine(home / "baseline", **start), 1)
        machine = Machine(home / "ours")
        for work, reload in (
            ("32 checkpoints on 1 GPU, the first time", RELOAD_SECONDS),
            ("The same, with the swap already verified", RELOAD_SECONDS),
            (f"The same, with {SLOW_RELOAD_SECONDS:g} s reloads", SLOW_RELOAD_SECONDS),
        ):
            machine.behave(reload_seconds=reload * scale, **start)
            times[work] = answer([home / "run"], home / f"out-{len(times)}", **machine.environment)
        return HEADER, [row(work, baseline.result(), ours) for work, ours in times.items()]


def restarting(run: list[Path], machine: Machine, gpus: int) -> float:
    """Seconds for one command for each checkpoint, on all GPUs at once."""

    def one_by_one(gpu: int) -> None:
        for each in run[gpu::gpus]:
            answer([each], machine.folder / each.name, f"--gpus={gpu}", **machine.environment)

    began = time.perf_counter()
    with ThreadPoolExecutor(gpus) as threads:
        list(threads.map(one_by_one, range(gpus)))
    return time.perf_counter() - began


def time_shares(machine: Machine, gpu_seconds: float) -> list[str]:
    """Of the GPUs' time: spent generating, and spent so with the batch nearly empty."""
    changes = defaultdict(list)
    for sequence in machine.events("sequence"):
        if sequence["tokens"] > 8:  # Not a fingerprint.
            changes[sequence["pid"]] += [(sequence["began"], 1), (sequence["time"], -1)]
    seconds_at: dict[int, float] = defaultdict(float)  # By the number of sequences running.
    for steps in changes.values():
        running, since = 0, 0.0
        for moment, change in sorted(steps):
            seconds_at[running] += moment - since if running else 0
            running, since = running + change, moment
    generating = sum(seconds_at.values())
    tail = sum(spent for running, spent in seconds_at.items() if running <= NEARLY_IDLE)
    return [f"{spent / gpu_seconds:.0%}" for spent in (generating, tail)]


def adapters(options: Options, scale: float = 1.0) -> Table:
    with scratch() as home:
        base = save_checkpoint(home / "base", "base")
        for n in range(16):
            save_adapter(home / f"run/checkpoint-{n}", f"adapter {n}", base)
        machine = Machine(home / "machine", time_scale=scale, record_load=True)
        ours = answer([home / "run"], home / "ours", **machine.environment)
        # Only the engine's own time counts against the baseline: no start, no command.
        baseline = 0.0
        for adapter in (home / "run").iterdir():
            earlier = len(machine.events("sequence"))
            answer([adapter], home / f"out-{adapter.name}", **machine.environment)
            sequences = machine.events("sequence")[earlier:]
            baseline += max(s["time"] for s in sequences) - min(s["began"] for s in sequences)
    header = ["Work", "One at a time on a running server", "mtbench", "Speed-up"]
    return header, [row("16 adapters on 1 GPU", baseline, ours)]

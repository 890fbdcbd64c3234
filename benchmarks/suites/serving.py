"""Time `mtbench run` on whole training runs, against a new server for each checkpoint."""

import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.processes import MTBENCH, timed
from benchmarks.serving.machine import Machine, save_adapter, save_checkpoint, save_experts
from benchmarks.suites import Options, side_by_side
from benchmarks.tables import Table, seconds

# Published for vLLM: a start with a warm compile cache, and the reload of an 8B model.
START_SECONDS, RELOAD_SECONDS = 44.0, 3.7
SLOW_RELOAD_SECONDS = 20.0  # Published for Qwen3-30B-A3B in FP8.
EXPERTS_SCALE = 0.5  # Of all simulated times, since one GPU works through the checkpoints alone.
NEARLY_IDLE = 8  # Sequences.
# The baseline runs one command for each checkpoint. They are alike, so a sample of them is timed.
SAMPLED, SAMPLED_REAL = 6, 3
FEWEST_TO_VERIFY = 10  # Checkpoints. A shorter run of a dense model does not verify its swap.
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
        baseline = len(run) * fmean(
            answer([each], home / "baseline", *flags) for each in run[:SAMPLED_REAL]
        )
    return HEADER, [row("8 checkpoints", baseline, ours)]


def sweep(options: Options, scale: float = 1.0) -> Table:
    times = simulated_times(scale)
    with scratch() as home:
        run = [save_checkpoint(home / f"run/checkpoint-{n}", f"step {n}") for n in range(64)]
        machine = Machine(home / "first", 4, record_load=True, **times)
        first, again, each = side_by_side(
            [
                partial(whole_run, run, machine),
                partial(whole_run, run, verified(run, home / "again", 4, times)),
                partial(restarting, run, Machine(home / "baseline", **times)),
            ]
        )
        shares, baseline = time_shares(machine, 4 * first), each * len(run) / 4
    rows = [
        [*row("64 checkpoints on 4 GPUs, the first time", baseline, first), *shares],
        [*row("The same, with the swap already verified", baseline, again), "", ""],
    ]
    return [*HEADER, "GPUs generating", f"With {NEARLY_IDLE} sequences or fewer"], rows


def experts(options: Options, scale: float = EXPERTS_SCALE) -> Table:
    times, slow = simulated_times(scale), simulated_times(scale, SLOW_RELOAD_SECONDS)
    with scratch() as home:
        run = [save_experts(home / f"run/checkpoint-{n}", f"step {n}") for n in range(32)]
        machines = {
            "32 checkpoints on 1 GPU, the first time": Machine(home / "first", **times),
            "The same, with the swap already verified": verified(run, home / "again", 1, times),
            f"The same, with {SLOW_RELOAD_SECONDS:g} s reloads": verified(
                run, home / "slow", 1, slow
            ),
        }
        runs = [partial(whole_run, run, machine) for machine in machines.values()]
        *ours, each = side_by_side(
            [*runs, partial(restarting, run, Machine(home / "baseline", **times))]
        )
    return HEADER, [row(work, each * len(run), t) for work, t in zip(machines, ours, strict=True)]


def simulated_times(scale: float, reload_seconds: float = RELOAD_SECONDS) -> dict[str, float]:
    start, reload = START_SECONDS * scale, reload_seconds * scale
    return {"start_seconds": start, "reload_seconds": reload, "time_scale": scale}


def verified(run: list[Path], folder: Path, gpus: int, times: dict[str, float]) -> Machine:
    """A machine on which an earlier run, which is not timed, has verified the swap."""
    machine = Machine(folder, gpus)
    answer(
        run[:FEWEST_TO_VERIFY], folder / "earlier", "--gpus=0", "--limit=4", **machine.environment
    )
    machine.behave(**times)
    return machine


def whole_run(run: list[Path], machine: Machine) -> float:
    return answer([run[0].parent], machine.folder / "out", **machine.environment)


def restarting(run: list[Path], machine: Machine) -> float:
    """The mean seconds of a command that starts a server for one checkpoint."""
    return fmean(
        answer([each], machine.folder / each.name, **machine.environment) for each in run[:SAMPLED]
    )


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
        run = [save_adapter(home / f"run/checkpoint-{n}", f"adapter {n}", base) for n in range(16)]
        machine = Machine(home / "machine", time_scale=scale, record_load=True)
        ours = answer([home / "run"], home / "ours", **machine.environment)
        # Only the engine's own time counts against the baseline: no start, no command.
        times = []
        for adapter in run[:SAMPLED]:
            earlier = len(machine.events("sequence"))
            answer([adapter], home / f"out-{adapter.name}", **machine.environment)
            sequences = machine.events("sequence")[earlier:]
            times.append(max(s["time"] for s in sequences) - min(s["began"] for s in sequences))
    header = ["Work", "One at a time on a running server", "mtbench", "Speed-up"]
    return header, [row("16 adapters on 1 GPU", len(run) * fmean(times), ours)]

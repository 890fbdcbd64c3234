"""Time `mtbench run` on whole training runs, against a new server for each checkpoint."""

import argparse
import json
import shutil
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
from benchmarks.serving.real_models import save_perturbed
from benchmarks.tables import seconds, table, target

# Published for vLLM: a start with a warm compile cache, and the reload of an 8B model.
START_SECONDS, RELOAD_SECONDS = 44.0, 3.7
SLOW_RELOAD_SECONDS = 20.0  # Published for Qwen3-30B-A3B in FP8.
FULL_BATCH, NEARLY_IDLE = 80, 8
HEADER = ["Work", "Baseline", "mtbench", "Ratio", "Target"]


def answer(models: Sequence[object], out: Path, *flags: str, **environment: str) -> float:
    """Seconds for the command, which only answers: judging needs no GPU of ours."""
    command = [MTBENCH, "run", *map(str, models), "--out", str(out), "--json", *flags]
    if environment:  # A simulated machine's GPUs are not limited by this one's setting.
        command = ["env", "-u", "CUDA_VISIBLE_DEVICES", *command]
    timing = timed([command], environment)
    if not json.loads(timing.outputs[0])["complete"]:
        sys.exit(f"{command} left answers missing")
    return timing.seconds


def row(work: str, baseline: float, ours: float, goal: float) -> list[str]:
    ratio = baseline / ours
    return [
        work,
        seconds(baseline),
        seconds(ours),
        f"{ratio:.2f}x",
        target(f"{goal}x", ratio >= goal),
    ]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def real(scale: float) -> None:
    """8 checkpoints on a real vLLM (the `vllm` on PATH)."""
    if not shutil.which("vllm"):
        print("\nSkipping the real vLLM: `vllm` is not on PATH.")
        return
    flags = ["--limit=8", "--max-tokens=128", "--vllm-args=--enforce-eager"]
    with scratch() as home:
        run = [save_perturbed(home / f"run/checkpoint-{step}", step) for step in range(1, 9)]
        ours = answer([home / "run"], home / "ours", *flags)
        baseline = sum(answer([each], home / "baseline", *flags) for each in run)
    table("Real vLLM", HEADER, [row("8 checkpoints, 8 questions, 128 tokens", baseline, ours, 3)])


def sweep(scale: float) -> None:
    """64 checkpoints on 4 simulated GPUs, and where the GPUs' time goes."""
    times = {"start_seconds": START_SECONDS * scale, "reload_seconds": RELOAD_SECONDS * scale}
    with scratch() as home:
        run = [save_checkpoint(home / f"run/checkpoint-{n}", f"step {n}") for n in range(64)]
        machine = Machine(home / "ours", 4, time_scale=scale, record_load=True, **times)
        ours = answer([home / "run"], home / "out", **machine.environment)
        shares = list(time_shares(machine, 4 * ours))
        again = answer([home / "run"], home / "again", **machine.environment)
        baseline = restarting(run, Machine(home / "baseline", 4, time_scale=scale, **times), 4)
    title = f"Simulated GPUs, times scaled by {scale:g}"
    table(
        title,
        HEADER,
        [
            row("64 checkpoints on 4 GPUs, with the proof", baseline, ours, 2.5),
            row("The same, once proved", baseline, again, 2.5),
        ],
    )
    table("Where the GPU time of that run went", ["Part", "Share"], shares)


def experts(scale: float) -> None:
    """32 checkpoints of a mixture of experts on one simulated GPU."""
    rows, start = [], {"start_seconds": START_SECONDS * scale, "time_scale": scale}
    with scratch() as home:
        run = [save_experts(home / f"run/checkpoint-{n}", f"step {n}") for n in range(32)]
        baseline = restarting(run, Machine(home / "baseline", **start), 1)
        machine = Machine(home / "ours")
        for work, reload in (
            ("with the proof", RELOAD_SECONDS),
            ("once proved", RELOAD_SECONDS),
            ("once proved", SLOW_RELOAD_SECONDS),
        ):
            machine.behave(reload_seconds=reload * scale, **start)
            ours = answer([home / "run"], home / f"out-{len(rows)}", **machine.environment)
            rows.append(row(f"32 checkpoints, {reload:g} s reloads, {work}", baseline, ours, 2.5))
    table(f"Simulated experts, times scaled by {scale:g}", HEADER, rows)


def restarting(run: list[Path], machine: Machine, gpus: int) -> float:
    """Seconds for one command for each checkpoint, on all GPUs at once."""

    def one_by_one(gpu: int) -> None:
        for each in run[gpu::gpus]:
            answer([each], machine.folder / each.name, f"--gpus={gpu}", **machine.environment)

    began = time.perf_counter()
    with ThreadPoolExecutor(gpus) as threads:
        list(threads.map(one_by_one, range(gpus)))
    return time.perf_counter() - began


def time_shares(machine: Machine, gpu_seconds: float) -> Iterator[list[str]]:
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

    def rate(running: int) -> float:
        return running / (0.007 + 0.00004 * running)

    at_full_batch = sum(spent * rate(n) for n, spent in seconds_at.items()) / rate(FULL_BATCH)
    for part, spent in (
        ("Generating", generating),
        (f"of which with {NEARLY_IDLE} sequences or fewer", tail),
        (f"of which lost to batches of under {FULL_BATCH}", generating - at_full_batch),
        ("Starting, swapping and all else", gpu_seconds - generating),
    ):
        yield [part, f"{spent / gpu_seconds:.0%}"]


def adapters(scale: float) -> None:
    """16 LoRA adapters on one simulated GPU, whose server is already up."""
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
    title = f"Simulated adapters, times scaled by {scale:g}"
    table(title, HEADER, [row("16 adapters on 1 GPU", baseline, ours, 2)])


SUITES = {"sweep": sweep, "experts": experts, "adapters": adapters, "real": real}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--scale", type=float, default=1.0, help="of all simulated times")
    options = parser.parse_args()
    for name in options.only:
        SUITES[name](options.scale)


if __name__ == "__main__":
    main()

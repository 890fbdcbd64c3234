"""Scores by training run and step, sent to TensorBoard and Weights & Biases."""

import json
import os
import re
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from mtbench.questions.types import MT_BENCH
from mtbench.reports.view import reports_in, run_of
from mtbench.statistics.types import Group, ModelSummary, Report
from mtbench_backends.errors import Unavailable, UsageError

Curve = dict[int, dict[str, float]]  # By step, and then by metric.

# The columns of `ModelSummary.row` that each kind of group measures.
_ANSWERS = r"check:.*|empty|truncated"
_METRICS = {
    "answers": _ANSWERS,
    "single": rf"score.*|turn_.*|category:.*|criterion:.*|{_ANSWERS}",
    "pairwise": rf"\w*win_rate.*|(style_controlled_)?rating.*|{_ANSWERS}",
}
# These tell a process which W&B run it is, and are the training job's.
_RUN_VARIABLES = re.compile(
    r"_?WANDB_(RUN_ID|RESUME.*|FORK_FROM|SWEEP.*|LAUNCH.*|NAME|NOTES|CONFIG.*|SERVICE)"
)


def curves(report: Report) -> dict[str, Curve]:
    """One curve for each training run. A model with no step is a curve of one point, at 0."""
    found: dict[str, Curve] = {}
    protocols: dict[tuple[str, bool], list[Group]] = {}
    for own, group in [(r, g) for r in reports_in(report) for g in r.groups]:
        # A tracker cannot show that a number is partial, so it gets none.
        for model in own.members(group):
            if model.state not in ("complete", "unscorable"):
                continue
            name = run_of(model) or "checkpoints"
            name += "" if own.benchmark == MT_BENCH else f"-{own.benchmark}"
            name += "-held-out" if group.held_out else ""
            # Scores that cannot be compared never share a line.
            seen = protocols.setdefault((name, group.mode == "pairwise"), [])
            if not seen or seen[-1] is not group:
                seen.append(group)
            name += f"-protocol-{len(seen)}" if len(seen) > 1 else ""
            found.setdefault(name, {}).setdefault(model.step or 0, {}).update(
                metrics_of(model, group)
            )
    return {name: dict(sorted(curve.items())) for name, curve in found.items()}


def metrics_of(model: ModelSummary, group: Group) -> dict[str, float]:
    return {
        metric.replace(":", "/", 1): value
        for metric, value in model.row().items()
        if value is not None and re.fullmatch(_METRICS[group.mode], metric, re.DOTALL)
    }


def to_tensorboard(log_dir: Path, report: Report) -> None:
    _require("tensorboardX", extra="tensorboard")
    from tensorboardX import SummaryWriter  # type: ignore[import-untyped]

    for name, curve in curves(report).items():
        # A folder of our own, since `purge_step` hides what was sent before from that step on.
        folder = log_dir.joinpath("mtbench", *map(_folder_name, name.split("/"))).absolute()
        try:
            with SummaryWriter(
                str(folder), purge_step=min(curve), filename_suffix=f".{time.time_ns()}"
            ) as writer:
                for step, metrics in curve.items():
                    for metric, value in metrics.items():
                        writer.add_scalar(f"mtbench/{metric}", value, step)
        except OSError as error:
            raise UsageError(f"cannot write {folder}: {error.strerror}") from error


def to_wandb(project: str, report: Report) -> None:
    """Send one new W&B run, from a process of its own.

    In the caller's process, even `reinit="create_new"` takes over the id of a sweep's active run.
    """
    _require("wandb", extra="wandb")
    environment = {k: v for k, v in os.environ.items() if not _RUN_VARIABLES.fullmatch(k)}
    # A training job that keeps its own run off the network means that for ours too.
    active = getattr(sys.modules.get("wandb"), "run", None)
    if active and (active.offline or active.disabled):
        environment["WANDB_MODE"] = "disabled" if active.disabled else "offline"
    sender = subprocess.run(
        [sys.executable, "-P", str(Path(__file__).with_name("wandb_sender.py"))],
        input=json.dumps({"project": project, "curves": curves(report)}),
        env=environment,
        capture_output=True,
        text=True,
    )
    if sender.returncode:
        cause = sender.stderr.strip().rpartition("\n")[2]
        kind = UsageError if sender.returncode == 2 else Unavailable
        raise kind(f"cannot send the scores to Weights & Biases: {cause}")


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]|^\.|^$", "_", name)


def _require(package: str, extra: str) -> None:
    # Not `find_spec`: W&B leaves a folder named "wandb" in the working directory.
    try:
        version(package)
    except PackageNotFoundError:
        raise UsageError(f"--{extra} needs: pip install {package}") from None

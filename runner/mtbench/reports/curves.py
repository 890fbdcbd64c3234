"""A report's numbers by training run and step."""

import re

from mtbench.questions.types import MT_BENCH
from mtbench.reports.view import reports_in
from mtbench.statistics.types import Group, ModelSummary, Report

Curve = dict[int, dict[str, float]]  # By step, and then by metric.

# The columns of `ModelSummary.row` that each kind of group measures.
_ANSWERS = r"check:.*|empty|truncated"
_METRICS = {
    "answers": _ANSWERS,
    "single": rf"score.*|turn_.*|category:.*|{_ANSWERS}",
    "pairwise": rf"\w*win_rate.*|(style_controlled_)?rating.*|{_ANSWERS}",
}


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


def run_of(model: ModelSummary) -> str:
    """The label without its step: "sft" for "sft/checkpoint-500", and "ckpt" for "ckpt-500"."""
    if model.step is None:
        return model.label
    return model.label.rpartition("/")[0] or re.sub(r"[-_ ]?\d+$", "", model.label)

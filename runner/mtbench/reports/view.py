"""One group of comparable results as a reader meets it: its order, its measure and its links."""

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.types import MT_BENCH
from mtbench.statistics.types import Estimate, Group, Interval, ModelSummary, Report


class Measure(NamedTuple):
    title: str
    format: str
    of: Callable[[ModelSummary], Estimate | None]
    unit: str = ""  # Of a difference.

    def show(self, value: float, sign: str = "") -> str:
        return format(value, sign + self.format)

    def between(self, interval: Interval | None, sign: str = "") -> str:
        return " to ".join(self.show(end, sign) for end in interval or ())


def _estimate(value: float | None, interval: Interval | None = None) -> Estimate | None:
    return None if value is None else Estimate(value, interval)


def _share(title: str, field: str) -> Measure:
    return Measure(
        title, ".1%", lambda m: _estimate(getattr(m, field), getattr(m, f"{field}_interval"))
    )


def _passed(model: ModelSummary) -> Estimate | None:
    return _estimate(model.checks["all"].share) if "all" in model.checks else None


MEASURES = {
    "score": Measure("Score", ".2f", lambda m: _estimate(m.score, m.interval), " points"),
    "pass_rate": Measure("Criteria met", ".1%", lambda m: _estimate(m.score, m.interval)),
    "rating": Measure("Rating", ".0f", lambda m: m.rating, " rating points"),
    "style": Measure("Style-controlled", ".0f", lambda m: m.style_controlled_rating),
    "checks": Measure("Checks passed", ".1%", _passed),
    "win_rate": _share("Win rate", "win_rate"),
    "adjusted": _share("Adjusted win rate", "adjusted_win_rate"),
    "benchmark_win_rate": _share("Win rate", "benchmark_win_rate"),
    "controlled_win_rate": _share("Controlled win rate", "controlled_win_rate"),
}
_BY_DEFAULT = {"single": "score", "pairwise": "rating", "answers": "checks"}


class View:
    def __init__(
        self, report: Report, group: Group, *, by_step: bool = False, most: int | None = None
    ) -> None:
        """Models go from the best down, or with `by_step`, checkpoints stay in their order."""
        self.group, self.benchmark = group, BENCHMARKS[report.benchmark]
        self.measure = MEASURES[group.measure or _BY_DEFAULT[group.mode]]
        self.ranks = {label: rank for rank, label in enumerate(group.ranking, 1)}
        members = report.members(group)
        self.models = sorted(members, key=self._place)[:most]
        if by_step and sum(model.step is not None for model in members) > 1:
            kept = {model.label for model in self.models}
            self.models = [model for model in members if model.label in kept]
        self._set = set_of(report.benchmark, group.held_out)

    def _place(self, model: ModelSummary) -> tuple[int, float]:
        """Those that have no rank come last."""
        found = self.measure.of(model)
        return self.ranks.get(model.label, len(self.ranks) + 1), -found.value if found else 0

    def played(self, label: str, other: str | None) -> bool:
        return other in self.group.matrix.get(label, {})

    def link(self, label: str, beside: str | None = None, **filters: object) -> str:
        """The address of a model's conversations.

        Unless `beside` names another, the best model's stand beside them. Games are those against
        all its opponents.
        """
        address = {"model": label, "set": self._set}
        if self.group.mode == "pairwise":
            address["by"] = "games"
            beside = beside if self.played(label, beside) else None
        elif beside is None:
            beside = next((other for other in self.group.ranking[:2] if other != label), None)
        given = (address | {"vs": beside} | filters).items()
        return "#" + urlencode({key: value for key, value in given if value}, safe="/")


def set_of(benchmark: str, held_out: bool) -> str:
    """The name that tells a label's results apart on one page. It is empty for plain MT-Bench."""
    parts = [benchmark] * (benchmark != MT_BENCH) + ["held out"] * held_out
    return ", ".join(parts)


def reports_in(report: Report) -> list[Report]:
    """One for each benchmark."""
    return list(report.benchmarks.values()) or [report]


def run_of(model: ModelSummary) -> str:
    """The label without its step: "sft" for "sft/checkpoint-500", and "ckpt" for "ckpt-500"."""
    if model.step is None:
        return model.label
    return model.label.rpartition("/")[0] or re.sub(r"[-_ ]?\d+$", "", model.label)

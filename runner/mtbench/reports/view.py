"""One group of comparable results as a reader meets it: its order, its measure and its links."""

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.types import MT_BENCH
from mtbench.statistics.types import Estimate, Group, Interval, ModelSummary, RankedBy, Report
from mtbench.words import in_points, set_title


class Measure(NamedTuple):
    title: str
    format: str
    of: Callable[[ModelSummary], Estimate | None]
    unit: str = " points"  # Of a difference.

    def show(self, value: float) -> str:
        return format(value, self.format)

    def between(self, interval: Interval | None) -> str:
        return " to ".join(map(self.show, interval or ()))

    def points(self, difference: float, sign: str = "") -> str:
        return in_points(difference, self.format, sign)


def _ranking(name: RankedBy, title: str, format: str = ".1%") -> Measure:
    return Measure(title, format, lambda model: model.figure(name))


def _games_won(model: ModelSummary) -> Estimate | None:
    return None if model.win_rate is None else Estimate(model.win_rate, model.win_rate_interval)


MEASURES = {
    "score": _ranking("score", "Score", ".2f"),
    "pass_rate": _ranking("pass_rate", "Criteria met"),
    "rating": _ranking("rating", "Rating", ".0f")._replace(unit=" rating points"),
    "style": Measure("Style-controlled", ".0f", lambda m: m.style_controlled_rating),
    "checks": _ranking("checks", "Checks passed"),
    "win_rate": Measure("Win rate", ".1%", _games_won),
    "adjusted_win_rate": _ranking("adjusted_win_rate", "Adjusted win rate"),
    "benchmark_win_rate": _ranking("benchmark_win_rate", "Win rate"),
    "controlled_win_rate": _ranking("controlled_win_rate", "Controlled win rate"),
}
_BY_DEFAULT = {"single": "score", "pairwise": "rating", "answers": "checks"}


class View:
    def __init__(
        self, report: Report, group: Group, *, by_step: bool = False, most: int | None = None
    ) -> None:
        """Models go from the best down, or with `by_step`, checkpoints stay in their order."""
        self.group, self.benchmark = group, BENCHMARKS[report.benchmark]
        self.measure = MEASURES[group.measure or _BY_DEFAULT[group.mode]]
        # Of its benchmark, or of the user's own questions.
        questions, title = group.names.get("questions", ""), self.benchmark.title
        self.questions = set_title(questions)
        self.name = title if f"{questions or title},".startswith(f"{title},") else self.questions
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

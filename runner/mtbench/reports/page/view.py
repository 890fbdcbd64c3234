"""One group of comparable results as the page shows it: its order, its measure and its links."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

from mtbench.folder.results import Result
from mtbench.statistics.types import Estimate, Group, Interval, ModelSummary, Report


class Measure(NamedTuple):
    title: str
    format: str
    unit: str  # Of a difference.
    of: Callable[[ModelSummary], Estimate | None]

    def show(self, value: float, sign: str = "") -> str:
        return format(value, sign + self.format).replace("-", "\N{MINUS SIGN}")

    def between(self, interval: Interval | None, sign: str = "") -> str:
        return " to ".join(self.show(end, sign) for end in interval or ())


def estimate(value: float | None, interval: Interval | None = None) -> Estimate | None:
    return None if value is None else Estimate(value, interval)


def _passed(model: ModelSummary) -> Estimate | None:
    return estimate(model.checks["all"].share) if "all" in model.checks else None


SCORE = Measure("Score", ".2f", " points", lambda m: estimate(m.score, m.interval))
RATING = Measure("Rating", ".0f", " rating points", lambda m: m.rating)
STYLE = Measure("Controlled for style", ".0f", "", lambda m: m.style_controlled_rating)
CHECKS = Measure("Checks passed", ".1%", "", _passed)
WIN_RATE = Measure("Win rate", ".1%", "", lambda m: estimate(m.win_rate, m.win_rate_interval))
ADJUSTED = Measure(
    "Adjusted win rate",
    ".1%",
    "",
    lambda m: estimate(m.adjusted_win_rate, m.adjusted_win_rate_interval),
)
_MEASURES = {"single": SCORE, "pairwise": RATING, "answers": CHECKS}


class View:
    def __init__(self, report: Report, group: Group, results: list[Result]) -> None:
        self.group = group
        self.measure = _MEASURES[group.mode]
        self.ranks = {label: rank for rank, label in enumerate(group.ranking, 1)}
        self.models = sorted(report.members(group), key=self._place)
        self.by_label = {model.label: model for model in self.models}
        self._numbers = {
            result.label: number
            for number, result in enumerate(results)
            if result.plan.held_out == group.held_out
        }

    def _place(self, model: ModelSummary) -> tuple[int, float]:
        """The best first, and last those that have no rank."""
        found = self.measure.of(model)
        return self.ranks.get(model.label, len(self.ranks) + 1), -found.value if found else 0

    def played(self, label: str, other: str | None) -> bool:
        return other in self.group.matrix.get(label, {})

    def link(self, label: str, beside: str | None = None, **filters: object) -> str:
        """The address of a model's conversations.

        Unless `beside` names another, the best model's stand beside them. Games are those against
        all its opponents.
        """
        address: dict[str, object] = {"model": self._numbers[label]}
        if self.group.mode == "pairwise":
            address["by"] = "games"
            beside = beside if self.played(label, beside) else None
        elif beside is None:
            beside = next((other for other in self.group.ranking[:2] if other != label), None)
        if beside in self._numbers:
            address["vs"] = self._numbers[beside]
        return "#" + urlencode(address | filters)

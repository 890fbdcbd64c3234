"""What can be measured of a result, as a number for each item."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS, Answer, Grading, Verdict
from mtbench.grading.mode import Mode
from mtbench.grading.modes import MODES
from mtbench.statistics.intervals import Mean, Values, mean_of
from mtbench.statistics.types import Interval
from mtbench_backends.errors import UsageError


class Measured(Struct, frozen=True):
    values: Values
    weights: Values = {}  # Only those other than 1.

    def mean(self) -> Mean:
        return mean_of(self.values, self.weights)

    def shared_with(self, other: "Measured") -> "Measured":
        """Only the items that both have."""
        return Measured({i: v for i, v in self.values.items() if i in other.values}, self.weights)


def answered(result: Result) -> list[Answer]:
    """The answers that count. Those in doubt give no number at all."""
    return [] if result.doubt else [row for row in result.answers if row.state == "answered"]


def answer_pairs(a: Result, b: Result) -> list[tuple[Answer, Answer]]:
    """Each of B's answers, after the one of A's that it meets."""
    theirs = {row.item: row for row in answered(a)}
    met = [(theirs.get((*row.item[:2], row.sample % a.plan.samples)), row) for row in answered(b)]
    return [(other, row) for other, row in met if other]


def out_of_room(result: Result) -> bool:
    """Whether its numbers say more about the cap than about the model."""
    answers = answered(result)
    return 2 * sum(row.empty and row.truncated for row in answers) > len(answers)


def scored(gradings: Iterable[Graded]) -> list[Verdict]:
    return [row for graded in gradings for row in graded.verdicts if row.state == "scored"]


def verdict_values(*gradings: Graded) -> Measured:
    """Scores, or the model's shares of games. An item ends with the place of its grading."""
    values: Values = {}
    weights: Values = {}
    for place, graded in enumerate(gradings):
        for row in graded.verdicts:
            if (value := row.value) is not None:
                values[*row.item, place] = value
                if row.weight != 1:
                    weights[*row.item, place] = row.weight
    return Measured(values, weights)


def games_won(*gradings: Graded) -> Measured:
    """A tie is half a win, however sure the judge was: a timid one gives a sure loser 46%."""
    return Measured(
        {
            (*row.item, place): POINTS[row.winner]
            for place, graded in enumerate(gradings)
            for row in graded.verdicts
            if row.winner
        }
    )


def mode_of(grading: Grading) -> Mode:
    if (name := grading.protocol["mode"]) not in MODES:
        raise UsageError(
            f"{grading.label} was graded in the {name} mode, which needs a newer mtbench"
        )
    return MODES[name]


def scale_of(graded: Graded) -> Interval:
    """Its mode's, unless imported scores follow another."""
    low, high = mode_of(graded.grading).scale
    found = [value for row in graded.verdicts if (value := row.value) is not None] or [low]
    return min(low, *found), high if max(found) <= high else max(100.0, *found)


def checks(result: Result) -> dict[str, Values]:
    """By check. "all" is whether an answer passed all of its checks."""
    passed: dict[str, Values] = defaultdict(dict)
    for row in answered(result):
        if row.checks:
            for name, ok in {"all": all(row.checks.values()), **row.checks}.items():
                passed[name][row.item] = float(ok)
    return dict(passed)


def lead_of(a: Measured, b: Measured) -> Mean | None:
    """How far A is ahead on the items that both have, if there are any."""
    a, b = a.shared_with(b), b.shared_with(a)
    return a.mean() - b.mean() if a.values else None

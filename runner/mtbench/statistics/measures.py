"""What can be measured of a result, as a number for each item."""

from collections import defaultdict
from collections.abc import Iterable

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS, Answer
from mtbench.statistics.intervals import Values
from mtbench.statistics.types import Interval


def answered(result: Result) -> list[Answer]:
    """The answers that count. Those in doubt give no number at all."""
    return [] if result.doubt else [row for row in result.answers if row.state == "answered"]


def scores(result: Result) -> Values:
    verdicts = result.single.verdicts if result.single else []
    return {row.item: row.score for row in verdicts if row.score is not None}


def scale_of(values: Values) -> Interval:
    """1 to 10, unless imported scores follow another scale."""
    low, high = min(values.values(), default=1.0), max(values.values(), default=10.0)
    return min(low, 1.0), 10.0 if high <= 10 else max(high, 100.0)


def points(pairs: Iterable[Graded]) -> Values:
    """1 for a win, a half for a tie and 0 for a loss."""
    return {
        (*row.item, pair.grading.opponent): POINTS[row.winner]
        for pair in pairs
        for row in pair.verdicts
        if row.winner
    }


def checks(result: Result) -> dict[str, Values]:
    """By check. "all" is whether an answer passed all of its checks."""
    passed: dict[str, Values] = defaultdict(dict)
    for row in answered(result):
        if row.checks:
            for name, ok in {"all": all(row.checks.values()), **row.checks}.items():
                passed[name][row.item] = float(ok)
    return dict(passed)

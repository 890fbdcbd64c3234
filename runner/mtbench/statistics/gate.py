"""Is B worse than A? A night that cannot be measured is an error, and never a pass."""

import math
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Grading, Plan
from mtbench.statistics.advice import on_served_judges
from mtbench.statistics.gaps import doubt_of, gradings_of
from mtbench.statistics.intervals import Values, by_question, differences, mean_of, t_quantile
from mtbench.statistics.measures import answered, checks, points, scores
from mtbench.words import counted
from mtbench_backends.errors import UsageError

# The chance of a false alarm that the main test may spend, and that all the others share.
MAIN_RISK = 0.025
OTHER_RISK = 0.02
POWER = 0.8
FALLS_SHOWN = 5
# A check that fewer questions state fails by chance too often. It still counts in "all".
FEWEST_FOR_ONE_CHECK = 5


class Test(Struct, frozen=True):
    # "score", "win_rate" (adjusted), "empty", "truncated", or "check:" and a check's name.
    name: str
    a: float
    b: float
    difference: float  # B minus A, item by item.
    interval: tuple[float, float]
    confidence: float  # Of the interval.
    # The smallest worsening that would fail this test four times in five.
    detectable: float
    tolerance: float
    items: int
    questions: int
    passed: bool


class Reason(Struct, frozen=True):
    side: Literal["a", "b"]
    verdict: str
    text: str  # The judge's words; or the answer itself, where only checks graded it.


class Fall(Struct, frozen=True):
    """A question on which B did worse, by the main test's measure."""

    question: str
    category: str
    a: float
    b: float
    turn: int  # The one that fell most.
    text: str = ""  # What that turn asked.
    reasons: list[Reason] = []
    sample: int = 0


class Comparison(Struct, frozen=True, kw_only=True):
    a: str
    b: str
    passed: bool
    judge: str
    tests: list[Test]  # The main one first.
    missing: int  # Items that either side lacks, and that were left out of both.
    falls: list[Fall]
    advice: list[str]
    differences: list[str] = []  # In words, each setting in which the two sides differ.
    scale: tuple[float, float] = (0.0, 1.0)  # Of the main test.

    def rows(self) -> list[dict[str, Any]]:
        """One flat row for each test."""
        rows = [asdict(test) for test in self.tests]
        for row in rows:
            row["low"], row["high"] = row.pop("interval")
        return rows


class _Measure(Struct, frozen=True):
    name: str
    a: Values
    b: Values
    missing: int
    sign: int = 1  # -1 where less is better.


def compare(a: Result, b: Result, *, tolerance: float = 0.0, allow_missing: int = 0) -> Comparison:
    """`tolerance` is in the main test's unit: points of score, or else a share from 0 to 1."""
    if not 0 <= tolerance < math.inf or allow_missing < 0:
        raise UsageError("--tolerance and --allow-missing must be zero or more")
    _check_sides(a, b)
    measures = [*_judged(a, b), *_checked(a, b)]
    if not measures:
        raise UsageError(f"neither {a.label} nor {b.label} is judged; run them with --judge")
    main, *others = measures
    if main.name != "score" and tolerance >= 1:
        raise UsageError("with no score to compare, --tolerance is a share: 0.05 allows 5 in 100")
    missing = max(measure.missing for measure in measures)
    if missing > allow_missing:
        raise UsageError(
            f"{counted(missing, 'item')} cannot be compared ({_progress(a)}; {_progress(b)}). "
            f"Finish the run, or leave them out with --allow-missing {missing}"
        )
    if (first := _test(main, MAIN_RISK, tolerance)) is None:
        raise UsageError("a comparison needs at least two questions that both sides have")
    # Tests in the same unit share the tolerance. Broken answers are never tolerated.
    allowed = [(measure, 0.0 if main.name == "score" else tolerance) for measure in others]
    allowed += [(measure, 0.0) for measure in _broken_answers(a, b)]
    more = [_test(measure, OTHER_RISK / len(allowed), room) for measure, room in allowed]
    tests = [first, *(test for test in more if test)]
    graded = [graded for side in (a, b) for graded in gradings_of(side)]
    served = (name for g in graded for row in g.verdicts for name in row.served_as if name)
    return Comparison(
        a=a.label,
        b=b.label,
        passed=all(test.passed for test in tests),
        judge=graded[0].grading.judge if graded else "",
        tests=tests,
        missing=missing,
        falls=_falls(main, b),
        advice=on_served_judges(served),
    )


def _check_sides(a: Result, b: Result) -> None:
    for side in (a, b):
        if doubt := doubt_of(side):
            raise UsageError(f"{side.label} is in doubt, and has no score: {doubt}")
    if a.single and b.single:
        _check_protocols(a, b, a.single.grading, b.single.grading)
    _check_protocols(a, b, a.plan, b.plan)
    if (a.plan.identity, a.plan.settings) == (b.plan.identity, b.plan.settings):
        raise UsageError(
            f"{a.label} and {b.label} are the same weights ({a.plan.identity}), "
            "so there is nothing to compare. Was the new checkpoint really loaded?"
        )


def _check_protocols(a: Result, b: Result, one: Plan | Grading, other: Plan | Grading) -> None:
    def named(row: Plan | Grading, part: str) -> str:
        names = row.names | {"judge": row.judge} if isinstance(row, Grading) else {}
        return names.get(part, "")

    differing = []
    for part in one.protocol | other.protocol:
        values = [row.protocol.get(part, "none") for row in (one, other)]
        names = [named(row, part) for row in (one, other)]
        if values[0] != values[1]:
            shown = names if names[0] != names[1] else values
            differing.append(f"{part.replace('_', ' ')} ({shown[0]} against {shown[1]})")
    if differing:
        raise UsageError(
            f"{a.label} and {b.label} cannot be compared, since these differ: "
            f"{'; '.join(differing)}. Run both with the same settings"
        )


def _measure(name: str, a: Values, b: Values, expected: int) -> _Measure:
    return _Measure(name, a, b, expected - len(a.keys() & b.keys()))


def _judged(a: Result, b: Result) -> list[_Measure]:
    measures = []
    if a.single and b.single:
        expected = max(a.single.grading.expected, b.single.grading.expected)
        measures.append(_measure("score", scores(a), scores(b), expected))
    a_pairs, b_pairs = games_in_common(a, b)
    if a_pairs and not measures:
        _check_protocols(a, b, a_pairs[0].grading, b_pairs[0].grading)
    if b_pairs and all(p.grading.protocol == b_pairs[0].grading.protocol for p in a_pairs):
        b_points = points(b_pairs)
        # Against itself, A would win half.
        a_points = points(a_pairs) if a_pairs else dict.fromkeys(b_points, 0.5)
        expected = sum(pair.grading.expected for pair in b_pairs)
        measures.append(_measure("win_rate", a_points, b_points, expected))
    if not measures and (gradings_of(a) or gradings_of(b)):
        raise UsageError(
            f"{a.label} ({_how_judged(a)}) and {b.label} ({_how_judged(b)}) cannot be compared; "
            "run both with the same --judge and --baseline"
        )
    return measures


def games_in_common(a: Result, b: Result) -> tuple[list[Graded], list[Graded]]:
    """B's games against A if there are any, or else each side's against shared opponents."""
    a_met, b_met = ({pair.grading.opponent: pair for pair in side.pairs} for side in (a, b))
    if a.plan.id in b_met:
        return [], [b_met[a.plan.id]]
    shared = [opponent for opponent in b_met if opponent in a_met]
    return [a_met[opponent] for opponent in shared], [b_met[opponent] for opponent in shared]


def _checked(a: Result, b: Result) -> list[_Measure]:
    a_checks, b_checks = checks(a), checks(b)
    both = {row.item for row in answered(a)} & {row.item for row in answered(b)}
    missing = b.plan.expected - len(both)
    if len(a_checks | b_checks) == 2:  # The one check would only repeat "all".
        a_checks, b_checks = ({"all": found.get("all", {})} for found in (a_checks, b_checks))
    return [
        _Measure(f"check:{name}", a_checks.get(name, {}), b_checks.get(name, {}), missing)
        for name, passed in (a_checks | b_checks).items()
        if name == "all" or len(by_question(passed)) >= FEWEST_FOR_ONE_CHECK
    ]


def _broken_answers(a: Result, b: Result) -> list[_Measure]:
    def flags(result: Result, name: str) -> Values:
        # An imported answer made no call of ours, so nothing says whether it was truncated.
        known = [row for row in answered(result) if name == "empty" or row.usage.calls]
        return {row.item: float(getattr(row, name)) for row in known}

    return [_Measure(n, flags(a, n), flags(b, n), 0, sign=-1) for n in ("empty", "truncated")]


def _test(measure: _Measure, risk: float, tolerance: float) -> Test | None:
    changes = differences(measure.a, measure.b)
    if not changes or (change := mean_of(changes)).questions < 2:
        return None
    margin = change.margin(1 - risk)
    bar = max(margin, tolerance)
    # With no noise in sight, a drop still has to strike this share of the questions to be seen.
    needed = sum(t_quantile(chance, change.questions - 1) for chance in (1 - risk, POWER)) ** 2
    floor = needed / (needed + change.questions - 1)
    return Test(
        name=measure.name,
        a=sum(measure.a[item] for item in changes) / len(changes),
        b=sum(measure.b[item] for item in changes) / len(changes),
        difference=change.value,
        interval=(change.value - margin, change.value + margin),
        confidence=1 - 2 * risk,
        detectable=max(floor, bar + change.margin(POWER)),
        tolerance=tolerance,
        items=len(changes),
        questions=change.questions,
        passed=-measure.sign * change.value <= bar + 1e-9,
    )


def _falls(measure: _Measure, b: Result) -> list[Fall]:
    changes = differences(measure.a, measure.b)
    was, now = (by_question({i: side[i] for i in changes}) for side in (measure.a, measure.b))
    fallen = sorted((q for q in was if now[q] < was[q]), key=lambda q: now[q] - was[q])
    categories = {row.question: row.category for row in b.answers}
    categories |= {row.question: row.category for g in gradings_of(b) for row in g.verdicts}
    falls = []
    for question in fallen[:FALLS_SHOWN]:
        _, turn = min((change, item[1]) for item, change in changes.items() if item[0] == question)
        falls.append(Fall(question, categories[question], was[question], now[question], turn))
    return falls


def _progress(result: Result) -> str:
    if not (gradings := gradings_of(result)):
        return f"{result.label} has {len(answered(result))} of {result.plan.expected} answers"
    judged = sum(row.state == "scored" for graded in gradings for row in graded.verdicts)
    expected = sum(graded.grading.expected for graded in gradings)
    return f"{result.label} has {judged} of {expected} verdicts"


def _how_judged(result: Result) -> str:
    ways = [graded.grading.opponent_label for graded in gradings_of(result)]
    described = [f"against {opponent}" if opponent else "alone" for opponent in ways]
    return f"judged {' and '.join(described[:3])}" if ways else "not judged"

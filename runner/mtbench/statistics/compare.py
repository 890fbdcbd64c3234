"""`mtbench compare`: is B worse than A? What cannot be measured is an error, and never a pass.

The gate's decision extends `Comparison`, and shares the tests that need no judge.
"""

import math
from itertools import chain, zip_longest
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import same_model
from mtbench.notebook import DrawnInNotebooks
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.statistics import comparable
from mtbench.statistics.intervals import Mean, by_question, least_noise, t_quantile
from mtbench.statistics.measures import (
    Measured,
    answer_pairs,
    answered,
    checks,
    countable,
    criterion_values,
    games_won,
    ran_out_of_tokens,
    scale_of,
    scored,
    verdict_values,
)
from mtbench.statistics.pairwise import win_rates
from mtbench.statistics.types import SCORES
from mtbench.words import counted
from mtbench_backends.calls import CallRef
from mtbench_backends.errors import UsageError

# The chance of a false alarm that the main test may spend, and that all the others share.
MAIN_ALPHA = 0.025
OTHER_ALPHA = 0.02
POWER = 0.8
WORSE_QUESTIONS_SHOWN = 5
# A check or criterion that fewer questions state fails by chance too often to be tested alone.
FEWEST_FOR_ONE_CHECK = 5


class Test(Struct, frozen=True):
    # "score", "pass_rate", "win_rate" (games won, with a tie as half), "controlled_win_rate",
    # "empty", "truncated", or "check:", "criterion:", "category:" or "benchmark:" with one's name.
    name: str
    a: float
    b: float
    difference: float  # B minus A, item by item.
    interval: tuple[float, float]
    confidence: float  # Of the interval.
    # The smallest worsening that would fail this test 80% of the time.
    detectable: float
    tolerance: float
    items: int
    questions: int
    passed: bool


class Reason(Struct, frozen=True):
    side: Literal["a", "b"]
    verdict: str
    text: str  # The judge's words; or the answer itself, where only checks graded it.
    call: CallRef | None = None  # Of the gate's explanation of a game.


class WorseQuestion(Struct, frozen=True):
    """A question on which B did worse, by the measure of `test`."""

    question: str
    category: str
    a: float
    b: float
    turn: int  # The one with the largest drop.
    text: str = ""  # What that turn asked.
    reasons: list[Reason] = []
    sample: int = 0
    test: str = ""  # Its name.
    answers: tuple[str, str] | None = None  # A's and B's.


class Comparison(Struct, DrawnInNotebooks, frozen=True, kw_only=True):
    a: str
    b: str
    passed: bool
    judge: str
    benchmark: str
    tests: list[Test]  # The main one first.
    missing: int  # Items that either side lacks, and that were left out of both.
    falls: list[WorseQuestion]
    advice: list[str]
    differences: list[str] = []  # In words, each setting in which the two sides differ.
    scale: tuple[float, float] = (0.0, 1.0)  # Of the main test.
    question_set: str = ""  # Its name, unless it is a whole benchmark or several.

    def rows(self) -> list[dict[str, Any]]:
        """One flat row for each test."""
        rows = [asdict(test) for test in self.tests]
        for row in rows:
            row["low"], row["high"] = row.pop("interval")
        return rows


class Paired(Struct, frozen=True):
    """One measure of both sides, on the items that both have."""

    name: str
    a: Measured
    b: Measured
    missing: int = 0
    sign: int = 1  # -1 where less is better.
    fitted: tuple[Mean, Mean] | None = None  # Where the measure is no plain mean of the items.


def compare(a: Result, b: Result, *, tolerance: float = 0.0, allow_missing: int = 0) -> Comparison:
    """`tolerance` is in the main test's unit: points of score, or else a share from 0 to 1."""
    if not 0 <= tolerance < math.inf or allow_missing < 0:
        raise UsageError("--tolerance and --allow-missing must be zero or more")
    a, b = countable(a), countable(b)
    comparable.check_answers(a, b)
    measures = [*_judged_measures(a, b), *check_measures(a, b)]
    if not measures:
        raise UsageError(f"neither {a.label} nor {b.label} is judged; run them with --judge")
    main, *others = measures
    scale = scale_of(b.single) if b.single and main.name == "score" else (0.0, 1.0)
    in_points = scale != (0.0, 1.0)
    if tolerance >= 1 and not in_points:
        raise UsageError(
            "these results are rates and not scores, so --tolerance is a fraction below 1: 0.05 "
            "allows a drop of 5 percentage points"
        )
    missing = max(measure.missing for measure in measures)
    if missing > allow_missing:
        advice = "Finish the run"
        if any(graded.dropped for graded in (*a.gradings, *b.gradings)):
            advice = "The gate or --best stopped judging early. Judge the rest with `mtbench run`"
        progress = "; ".join(_progress(side, main.name in SCORES) for side in (a, b))
        raise UsageError(
            f"{counted(missing, 'item')} cannot be compared ({progress}). "
            f"{advice}, or leave them out with --allow-missing {missing}"
        )
    if (first := paired_test(main, MAIN_ALPHA, tolerance, scale)) is None:
        raise UsageError(
            "a comparison needs at least two questions for which both models have a result"
        )
    tests = [first, *secondary_tests(a, b, others, OTHER_ALPHA, 0.0 if in_points else tolerance)]
    failed = [test.name for test in tests if not test.passed]
    shown = [m for m in others if m.name.startswith(("check:", "criterion:"))]
    judged = [b.single] if b.single and main.name in SCORES else b.pairs
    return Comparison(
        a=a.label,
        b=b.label,
        passed=all(test.passed for test in tests),
        judge=judged[0].grading.judge if judged else "",
        benchmark=b.plan.benchmark,
        tests=tests,
        missing=missing,
        falls=questions_behind_failure(failed, _worse_questions(main, b), a, b, shown),
        advice=token_limit_advice(b),
        differences=list(comparable.differences_in_words(a, b)),
        scale=scale,
        question_set=question_set_of(b),
    )


def secondary_tests(
    a: Result, b: Result, measures: list[Paired], alpha: float, tolerance: float
) -> list[Test]:
    """All share `alpha`."""
    allowed = secondary_measures(a, b, measures, tolerance)
    tests = [paired_test(measure, alpha / len(allowed), limit) for measure, limit in allowed]
    return [test for test in tests if test]


def secondary_measures(
    a: Result, b: Result, measures: list[Paired], tolerance: float
) -> list[tuple[Paired, float]]:
    """With their tolerances: `measures`, and broken answers, which are never tolerated."""

    def flags(result: Result, name: str) -> Measured:
        # An imported answer made no call of ours, so nothing says whether it was truncated.
        known = [row for row in answered(result) if name == "empty" or row.usage.calls]
        return Measured({row.item: float(getattr(row, name)) for row in known})

    allowed = [(measure, tolerance) for measure in measures]
    for name in ("empty", "truncated"):
        allowed.append((replace(_paired(name, flags(a, name), flags(b, name), 0), sign=-1), 0.0))
    return allowed


def question_set_of(result: Result) -> str:
    plan = result.plan
    return "" if plan.questions == BENCHMARKS[plan.benchmark].title else plan.questions


def token_limit_advice(result: Result) -> list[str]:
    advice = (
        f"Most answers from {result.label} were still empty at the token limit, so this result "
        "says little about the model. If it thinks, raise --max-thinking-tokens."
    )
    return [advice] if ran_out_of_tokens(result) else []


def _paired(name: str, a: Measured, b: Measured, expected: int) -> Paired:
    a, b = a.shared_with(b), b.shared_with(a)
    return Paired(name, a, b, max(0, expected - len(a.values)))


def _judged_measures(a: Result, b: Result) -> list[Paired]:
    """The measures that rest on a judge: scores, then games."""
    measures = []
    if a.single and b.single:
        comparable.check_verdicts(a, b, [a.single], [b.single])
        expected = max(a.single.grading.expected, b.single.grading.expected)
        values = verdict_values(a.single), verdict_values(b.single)
        measures.append(_paired("pass_rate" if b.single.criteria else "score", *values, expected))
        measures += _criterion_measures(a.single, b.single)
    a_pairs, b_pairs = games_in_common(a, b)
    # Beside scores, games are only left out if they have two protocols or were stopped early.
    apart = a_pairs and comparable.differing_parts(a_pairs[0].grading, b_pairs[0].grading)
    stopped = any(pair.dropped for pair in [*a_pairs, *b_pairs])
    if b_pairs and not (measures and (apart or stopped)):
        measures += _game_measures(a, b, a_pairs, b_pairs)
    if not measures and (a.gradings or b.gradings):
        raise UsageError(
            f"{a.label} ({_how_judged(a)}) and {b.label} ({_how_judged(b)}) cannot be compared; "
            "run both with the same --judge and --baseline"
        )
    return measures


def _criterion_measures(a: Graded, b: Graded) -> list[Paired]:
    was, now = criterion_values(a), criterion_values(b)
    return [
        _paired(f"criterion:{name}", Measured(was.get(name, {})), Measured(met), 0)
        for name, met in now.items()
        if len(now) > 1 and len(by_question(met)) >= FEWEST_FOR_ONE_CHECK
    ]


def games_in_common(a: Result, b: Result) -> tuple[list[Graded], list[Graded]]:
    """B's games against A if there are any, or else each side's against shared opponents."""
    for pair in b.pairs:
        if pair.grading.opponent == a.plan.id or pair.opponent_player == a.plan.player:
            return [], [pair]
    for pair in a.pairs:  # A baseline keeps only its latest gate's games.
        if pair.grading.opponent == b.plan.id:
            answers = {row.item: row for row in a.answers}
            return [], [replace(pair.from_other_side(), opponent=a.plan, opponent_answers=answers)]

    def same_opponent(one: Graded, other: Graded) -> bool:
        if one.opponent and other.opponent:
            return same_model(one.opponent, other.opponent)
        return one.grading.opponent == other.grading.opponent

    shared = [(one, other) for other in b.pairs for one in a.pairs if same_opponent(one, other)]
    return [one for one, _ in shared], [other for _, other in shared]


def _game_measures(
    a: Result, b: Result, a_pairs: list[Graded], b_pairs: list[Graded]
) -> list[Paired]:
    comparable.check_verdicts(a, b, a_pairs, b_pairs)
    for pairs in zip(a_pairs, b_pairs, strict=False):
        opponents = [
            (pair.grading.opponent_label, pair.opponent, pair.opponent_answers.values())
            for pair in pairs
            if pair.opponent
        ]
        if len(opponents) == 2:
            comparable.check_token_limits(*opponents)
    theirs = games_won(*b_pairs)
    # Against itself, A would win half.
    ours = games_won(*a_pairs) if a_pairs else Measured(dict.fromkeys(theirs.values, 0.5))
    plain = _paired("win_rate", ours, theirs, sum(pair.grading.expected for pair in b_pairs))
    if len(b_pairs) > 1:
        return [plain]
    if not a_pairs and b_pairs[0].grading.baseline == b.plan.id:
        # A benchmark's fit takes the side of the model that met the baseline.
        mirrored = _controlled(b, a, *games_in_common(b, a), plain)
        fitted = mirrored and (mirrored[0], Mean.of(1.0, {}) - mirrored[1])
    else:
        fitted = _controlled(a, b, a_pairs, b_pairs, plain)
    return [plain, replace(plain, name="controlled_win_rate", fitted=fitted)] if fitted else [plain]


def _controlled(
    a: Result, b: Result, a_pairs: list[Graded], b_pairs: list[Graded], plain: Paired
) -> tuple[Mean, Mean] | None:
    """Both sides' figures against one baseline, on the games that the plain test has."""
    meetings = [
        (side, replace(pair, verdicts=[r for r in pair.verdicts if (*r.item, 0) in plain.a.values]))
        for side, pairs in ((a, a_pairs), (b, b_pairs))
        for pair in pairs
    ]
    fitted = win_rates(meetings, b_pairs[0].opponent_player).controlled if b_pairs else {}
    if a.plan.player in fitted and b.plan.player in fitted:
        return fitted[a.plan.player], fitted[b.plan.player]
    return None


def check_measures(a: Result, b: Result) -> list[Paired]:
    """The shares of answers that pass their questions' checks."""
    a_checks, b_checks = checks(a), checks(b)
    found = a_checks | b_checks
    names = [
        name
        for name, passed in found.items()
        # One check alone would only repeat "all".
        if name == "all" or (len(found) > 2 and len(by_question(passed)) >= FEWEST_FOR_ONE_CHECK)
    ]
    measures = [
        _paired(f"check:{n}", Measured(a_checks.get(n, {})), Measured(b_checks.get(n, {})), 0)
        for n in names
    ]
    missing = b.plan.expected - len(answer_pairs(a, b))
    return [replace(measure, missing=missing) for measure in measures]


def paired_test(
    measure: Paired, alpha: float, tolerance: float, scale: tuple[float, float] = (0.0, 1.0)
) -> Test | None:
    if not measure.a.values:
        return None
    a, b = measure.fitted or (measure.a.mean(), measure.b.mean())
    if (change := b - a).questions < 2:
        return None
    margin = change.margin(1 - alpha)
    allowed_drop = max(margin, tolerance)
    # With no noise in sight, a drop still has to strike this share of the questions to be seen.
    needed = sum(t_quantile(chance, change.questions - 1) for chance in (1 - alpha, POWER)) ** 2
    floor = needed / (needed + change.questions - 1)
    low, high = (end - a.value for end in scale)  # A plus the change stays on the scale.
    if margin < 1e-9 and abs(change.value) < 1e-9:
        margin = t_quantile(1 - alpha, change.questions - 1) * least_noise(change.questions)
        margin *= high - low
    return Test(
        name=measure.name,
        a=a.value,
        b=b.value,
        difference=change.value,
        interval=(max(change.value - margin, low), min(change.value + margin, high)),
        confidence=1 - 2 * alpha,
        detectable=min(max(floor, allowed_drop + change.margin(POWER)), high - low),
        tolerance=tolerance,
        items=len(measure.a.values),
        questions=change.questions,
        passed=-measure.sign * change.value <= allowed_drop + 1e-9,
    )


def questions_behind_failure(
    failed: list[str], judged: list[WorseQuestion], a: Result, b: Result, measures: list[Paired]
) -> list[WorseQuestion]:
    """What shows why these tests failed: the main test's `judged`, and each other test's own."""
    others = {m.name: m for m, _ in secondary_measures(a, b, measures, 0.0) if m.name in failed}
    lists = [_worse_questions(each, b) for each in others.values()]
    if not others or set(failed) - others.keys():
        lists.insert(0, judged)
    distinct: dict[tuple[str, int], WorseQuestion] = {}
    for worse in filter(None, chain(*zip_longest(*lists))):
        distinct.setdefault((worse.question, worse.turn), worse)
    order = [worse.test for each in lists for worse in each[:1]]
    return sorted([*distinct.values()][:WORSE_QUESTIONS_SHOWN], key=lambda f: order.index(f.test))


def _worse_questions(measure: Paired, b: Result) -> list[WorseQuestion]:
    before, after = measure.a.values, measure.b.values
    was, now = by_question(before), by_question(after)
    change = {q: measure.sign * (now[q] - was[q]) for q in now}
    dropped = sorted((q for q in now if change[q] < 0), key=change.__getitem__)
    categories = {row.question: row.category for row in b.answers}
    categories |= {row.question: row.category for row in scored(b.gradings)}
    falls = []
    for question in dropped[:WORSE_QUESTIONS_SHOWN]:
        own = (item for item in after if item[0] == question)
        _, turn, sample = min((measure.sign * (after[i] - before[i]), i[1], i[2]) for i in own)
        worse = WorseQuestion(question, categories[question], was[question], now[question], turn)
        falls.append(replace(worse, sample=sample, test=measure.name))
    return falls


def _progress(result: Result, of_scores: bool) -> str:
    if not result.gradings:
        return f"{result.label} has {len(answered(result))} of {result.plan.expected} answers"
    gradings = [result.single] if result.single and of_scores else result.pairs or result.gradings
    expected = sum(graded.grading.expected for graded in gradings)
    return f"{result.label} has {len(scored(gradings))} of {expected} verdicts"


def _how_judged(result: Result) -> str:
    ways = [graded.grading.opponent_label for graded in result.gradings]
    described = [f"against {opponent}" if opponent else "alone" for opponent in ways]
    return f"judged {' and '.join(described[:3])}" if ways else "not judged"

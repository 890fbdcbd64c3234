"""The gate: two models play each other in rounds, until the result is clear either way.

docs/numbers.md explains the rule, and benchmarks/statistics measures it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS, winner_by
from mtbench.statistics import comparable, gate
from mtbench.statistics.gaps import sides_of
from mtbench.statistics.gate import Comparison, Fall, Test
from mtbench.statistics.intervals import Mean, by_question, on_scale
from mtbench.statistics.measures import answered, mode_of, scored, verdict_values
from mtbench.statistics.pairwise import styles_of
from mtbench.statistics.race import rounds as race_rounds
from mtbench.statistics.screening import on_questions, screened
from mtbench.statistics.types import Estimate, Interval, Spending
from mtbench.words import counted
from mtbench_backends.errors import Status, Unavailable, UsageError

# With a share f of the questions judged, a test fails if its z exceeds its bar / sqrt(f). Over
# all looks, these bars raise false alarms on about 2.5% and 1.5% of nights.
BARS = {"win_rate": 2.0, "controlled_win_rate": 2.2}
FREE_RISK = 0.01  # What is left of 5%, for the tests that need no judge.
# It passes early if z is below this line in f.
PASSES_BELOW = (-1.1, 3.0)
# A drop this many standard errors beyond the bar is caught four nights in five.
FOR_POWER = 0.95
# The first look waits for this share of the questions, and for this many.
FIRST_LOOK = (0.2, 16)
FEWEST_QUESTIONS = 5  # With fewer, losing them all would still be within noise.
# Of a question's share between near equals. Real games gave from 0.31 to 0.44.
_TYPICAL_SPREAD = 0.38
_NOTABLE_LENGTH = 0.1
# A judge says nothing if it went by position alone in this share of at least so many games.
_BY_POSITION = (0.95, 10)


class Decision(Comparison, Struct, frozen=True, kw_only=True):
    """A is the baseline and B the candidate. `falls` are the candidate's worst games.

    The tests are "win_rate", then "controlled_win_rate", and then those that need no judge.
    """

    status: int  # 0 or 1.
    mode: str
    win_rate: Estimate  # The games that the candidate won, with a tie as half.
    controlled_win_rate: Estimate | None  # Had both answers had the same length and Markdown.
    length_change: float | None  # 0.2 means that the candidate writes a fifth more.
    # It failed only because it is terser, or failed although its length made up for the drop.
    length_explains: bool
    questions_judged: int
    questions: int
    detectable: float  # The drop in win rate that the rule catches four nights in five.

    # Of the command.
    problems: list[str] = []
    notices: list[str] = []
    spending: dict[str, Spending] = {}


class _Look(NamedTuple):
    """One test, after some rounds."""

    name: str
    share: Mean  # Of games won, which people read and the tolerance bounds.
    evidence: Mean  # What is tested. It is zero between equals.
    progress: float
    tolerance: float

    @property
    def z(self) -> float:
        """Of the drop. Its noise is taken as between equals, so a few games prove little."""
        value, n = self.evidence.value, self.evidence.questions
        noise = math.sqrt(self.evidence.error**2 * (n - 1) / n + value**2 / n)
        return -value / noise if noise > 1e-9 else 0.0

    @property
    def interval(self) -> Interval:
        return on_scale(self.share).interval or (0.0, 1.0)

    @property
    def worse(self) -> bool:
        """Beyond noise and the tolerance. Before the end, clearly beyond the tolerance."""
        drop = 0.5 - (self.interval[1] if self.progress < 1 else self.share.value)
        tolerated = self.tolerance > 0 and drop <= self.tolerance + 1e-9
        return self.z * math.sqrt(self.progress) > BARS[self.name] and not tolerated

    @property
    def fine(self) -> bool:
        """So good that the other questions would hardly make it fail."""
        most = 0.5 - self.interval[0] if self.tolerance else math.inf
        return self.z < PASSES_BELOW[0] + PASSES_BELOW[1] * self.progress or most < self.tolerance


def gate_rounds(questions: list[tuple[str, str]], seed: str, *, few: bool) -> list[list[str]]:
    """Those of --best, in an order of the seed's own, and joined until a first look makes sense."""
    if len(questions) < FEWEST_QUESTIONS:
        raise UsageError(
            f"the gate needs at least {FEWEST_QUESTIONS} questions: on {len(questions)}, "
            "even losing every game would be within noise"
        )
    first, *later = race_rounds(questions, few=few, seed=seed)
    while later and len(first) < max(round(FIRST_LOOK[0] * len(questions)), FIRST_LOOK[1]):
        first += later.pop(0)
    return [first, *later]


def goes_on(
    baseline: Result, candidate: Result, rounds: list[list[str]], done: int, *, tolerance: float
) -> bool:
    """Whether another round is needed after the first `done`, by their verdicts alone."""
    if done >= len(rounds):
        return False
    _, pairs = gate.games_in_common(baseline, _so_far(candidate, rounds, done))
    looks = _looks(candidate, pairs[0], rounds, done, tolerance) if pairs else []
    return bool(looks) and not _is_clear(looks)


def decide(
    baseline: Result,
    candidate: Result,
    rounds: list[list[str]],
    done: int,
    *,
    tolerance: float,
    allow_missing: int,
) -> Decision:
    """Raises UsageError if the two cannot be compared, and Unavailable if they cannot be yet."""
    if not 0 <= tolerance < 0.5 or allow_missing < 0:
        raise UsageError(
            "--win-rate-tolerance is a share below 0.5 (0.05 allows a win rate of 45%), and "
            "--allow-missing is zero or more"
        )
    done = min(done, len(rounds))
    comparable.check_answers(baseline, candidate)
    through_others, pairs = gate.games_in_common(baseline, _so_far(candidate, rounds, done))
    if through_others or not pairs:
        raise Unavailable(f"{candidate.label} has not played {baseline.label} yet")
    comparable.check_verdicts(baseline, candidate, [], pairs)
    (pair,) = pairs
    missing = _missing(baseline, candidate, pair, rounds[:done], allow_missing)
    looks = _looks(candidate, pair, rounds, done, tolerance)
    if not looks:
        raise UsageError(f"fewer than {FEWEST_QUESTIONS} questions have a verdict")
    _refuse_a_blind_judge(pair)
    if done < len(rounds) and not _is_clear(looks):
        raise Unavailable("the result is not clear yet; the same command judges more questions")
    tests = [_test(look, len(scored(pairs))) for look in looks]
    checks = gate.checked(baseline, candidate)
    tests += gate.side_tests(baseline, candidate, checks, FREE_RISK, tolerance)
    passed = all(test.passed for test in tests)
    change = _length_change(baseline, candidate)
    plain, *controlled = looks
    # The one test fails and the other is far from it, in the direction that length would push.
    explains = any(
        (plain.worse and not look.worse and look.z < plain.z / 2 and (change or 0) < 0)
        or (look.worse and not plain.worse and plain.z < look.z / 2 and (change or 0) > 0)
        for look in controlled
    )
    decision = Decision(
        a=baseline.label,
        b=candidate.label,
        passed=passed,
        judge=pair.grading.judge,
        tests=tests,
        missing=missing,
        falls=_worst_games(pair),
        advice=gate.on_room(candidate),
        differences=list(comparable.differences_in_words(baseline, candidate)),
        status=int(Status.DONE if passed else Status.WORSE),
        mode=pair.grading.protocol["mode"],
        win_rate=on_scale(plain.share),
        controlled_win_rate=next((on_scale(look.share) for look in controlled), None),
        length_change=change,
        length_explains=explains,
        questions_judged=plain.share.questions,
        questions=sum(map(len, rounds)),
        detectable=tests[0].detectable,
    )
    return replace(decision, advice=[*decision.advice, *_advice(decision)])


def catchable_drop(questions: int) -> float:
    """Before any game: the drop in win rate that would be caught between typical near equals."""
    error = _TYPICAL_SPREAD / math.sqrt(max(questions, 1))
    return _catchable(error, questions, BARS["win_rate"], 0.0)


def _catchable(error: float, questions: int, bar: float, tolerance: float) -> float:
    """`error` is the win rate's standard error on all the questions."""
    if questions <= bar**2:
        return 0.5
    errors = bar / math.sqrt(1 - bar**2 / questions)
    # With no noise in sight, a drop still has to strike this many questions to be seen.
    floor = 0.5 * (bar + FOR_POWER) ** 2 / questions
    return min(0.5, max(floor, max(errors * error, tolerance) + FOR_POWER * error))


def _so_far(candidate: Result, rounds: list[list[str]], done: int) -> Result:
    return screened(on_questions(candidate, {id for ids in rounds[:done] for id in ids}))


def _looks(
    candidate: Result, pair: Graded, rounds: list[list[str]], done: int, tolerance: float
) -> list[_Look]:
    from mtbench.statistics.style import at_equal_style, style_features

    sure, evidence_of = verdict_values(pair), mode_of(pair.grading).evidence
    if (judged := len(by_question(sure.values))) < FEWEST_QUESTIONS:
        return []
    progress = judged / sum(map(len, rounds)) if done < len(rounds) else 1.0
    level = evidence_of(0.5)
    evidence = replace(sure, values={i: evidence_of(v) - level for i, v in sure.values.items()})
    # A timid judge gives 45% to a model that loses every game, and no tolerance should admit that.
    shares = replace(sure, values={i: POINTS[winner_by(v)] for i, v in sure.values.items()})
    looks = [_Look("win_rate", shares.mean(), evidence.mean(), progress, tolerance)]
    if styles := styles_of(candidate, pair):
        features = style_features(styles)
        share, fitted = at_equal_style(shares, features), at_equal_style(evidence, features)
        share = replace(share, value=min(max(share.value, 0.0), 1.0))
        looks.append(_Look("controlled_win_rate", share, fitted, progress, tolerance))
    return looks


def _is_clear(looks: list[_Look]) -> bool:
    return any(look.worse for look in looks) or all(look.fine for look in looks)


def _refuse_a_blind_judge(pair: Graded) -> None:
    """Its two orders cancel, which would read as a win rate of exactly a half."""
    games = [row for row in scored([pair]) if row.orders]
    blind = sum(row.value == 0.5 and len(set(row.orders)) > 1 for row in games)
    share, fewest = _BY_POSITION
    if len(games) >= fewest and blind >= share * len(games):
        raise UsageError(
            f"{pair.grading.judge} chose by position alone in {blind} of {len(games)} games, so it "
            "cannot tell these models apart; use a stronger judge"
        )


def _missing(
    baseline: Result, candidate: Result, pair: Graded, rounds: list[list[str]], allowed: int
) -> int:
    """Answers in any round, and verdicts in those that were played."""
    asked = {id for ids in rounds for id in ids}
    verdicts = {row.item: row for row in pair.verdicts}
    waiting = pair.grading.expected - len(items := list(sides_of(candidate, pair)))
    hopeless = []  # Why each game that will never be scored is so.
    for item, sides in items:
        verdict = verdicts.get(item)
        if refused := next((row for row in sides if row and row.state == "refused"), None):
            hopeless.append(f"question {item[0]}: {refused.error}")
        elif not all(row and row.state == "answered" for row in sides):
            waiting += 1
        elif item[0] not in asked:
            continue
        elif not verdict or verdict.state == "failed":
            waiting += 1
        elif verdict.state != "scored":
            hopeless.append(f"question {item[0]}: {verdict.error or f'verdict {verdict.state}'}")
    if len(hopeless) > allowed:
        raise UsageError(
            f"{counted(len(hopeless), 'game')} of {candidate.label} against {baseline.label} "
            f"cannot be scored ({hopeless[0]}). To leave them out, add --allow-missing "
            f"{len(hopeless)}"
        )
    if (missing := waiting + len(hopeless)) > allowed:
        raise Unavailable(
            f"no verdict yet on {counted(missing, 'game')} of {candidate.label} against "
            f"{baseline.label}; the same command tries again"
        )
    return missing


def _test(look: _Look, items: int) -> Test:
    share, bar = look.share, BARS[look.name]
    low, high = look.interval
    at_the_end = share.error * math.sqrt(look.progress)
    return Test(
        name=look.name,
        a=0.5,
        b=share.value,
        difference=share.value - 0.5,
        interval=(low - 0.5, high - 0.5),
        confidence=0.95,
        detectable=_catchable(
            at_the_end, round(share.questions / look.progress), bar, look.tolerance
        ),
        tolerance=look.tolerance,
        items=items,
        questions=share.questions,
        passed=not look.worse,
    )


def _length_change(baseline: Result, candidate: Result) -> float | None:
    """On all the turns that both have answered."""
    was, now = (
        {row.item[:2]: row.style[0] for row in answered(side) if row.sample == 0}
        for side in (baseline, candidate)
    )
    before, after = (sum(side[turn] for turn in was.keys() & now.keys()) for side in (was, now))
    return after / before - 1 if before else None


def _worst_games(pair: Graded) -> list[Fall]:
    """Each of another turn."""
    falls: dict[tuple[str, int], Fall] = {}
    for row in sorted(scored([pair]), key=lambda row: (row.value, -row.weight)):
        if row.value is not None and row.value < 0.5:
            fall = Fall(row.question, row.category, 0.5, row.value, row.turn, sample=row.sample)
            falls.setdefault((row.question, row.turn), fall)
    return list(falls.values())[: gate.FALLS_SHOWN]


def _advice(decision: Decision) -> Iterator[str]:
    change, controlled = decision.length_change or 0.0, decision.controlled_win_rate
    if controlled and (decision.length_explains or abs(change) >= _NOTABLE_LENGTH):
        fact = (
            f"{decision.b} writes {abs(change):.0%} {'more' if change > 0 else 'less'}, and at "
            f"equal length and formatting it would win {controlled.value:.0%} of games"
        )
        if decision.passed and change > 0:
            caught = decision.tests[1].detectable
            yield f"{fact}. That test is less sharp: it reliably catches a drop of {caught:.0%}."
        elif not decision.length_explains:
            yield f"{fact}."
        elif change > 0:
            yield f"{fact}. Judges favour length, which hid this drop."
        else:
            yield f"{fact}. Judges favour length, so being terser may be all that failed it."
    main = decision.tests[0]
    if decision.mode == "one-token" and not main.passed and main.interval[1] > 0:
        yield "The test also weighs how sure the judge was, so it sees more than the win rate does."

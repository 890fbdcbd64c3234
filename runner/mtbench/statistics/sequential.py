"""The gate's tests of the win rate, and when a test may pass or fail before the last round.

`decision.py` applies them. docs/numbers.md explains them, and `python -m benchmarks.gate` measures
them.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from statistics import NormalDist
from typing import NamedTuple

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.statistics.compare import Paired, Test
from mtbench.statistics.gate_rounds import FEWEST_QUESTIONS, GateRounds
from mtbench.statistics.intervals import Mean, Values, least_noise, mean_of, t_quantile
from mtbench.statistics.measures import games_won, lengths_of
from mtbench.statistics.pairwise import styles_of
from mtbench.statistics.types import Estimate, Interval

# A test fails if the win rate is this many standard errors below a half. Over all rounds, the
# first raises a false alarm in about 2.5% of runs, and the second adds about 0.3%.
WIN_RATE_Z, CONTROLLED_Z = 2.0, 2.5
# The chance of a false alarm that all categories share, and that the tests with no judge share.
CATEGORY_ALPHA, JUDGE_FREE_ALPHA = 0.0125, 0.01
# With a share f of the questions judged, a test may pass early if its drop is below its
# critical z by this many standard errors: the first, and the second times 1 - f.
EARLY_PASS = (0.1, 3.0)
# A drop this many standard errors beyond the critical z is caught 80% of the time.
POWER_Z = 0.95
# No test passes before this share of the questions, so earlier rounds only find a broken model.
_FIRST_PASS = 0.15
# On that many questions or more, a z this far beyond the critical one fails at once.
_BROKEN = (48, 1.5)
FEWEST_IN_A_CATEGORY = 8  # With fewer, losing them all would be within noise.
# Of a question's share between near equals, by the mode. One-token games have no ties, so each is
# 0 or 1. Real explained games gave from 0.31 to 0.44.
SPREADS = {"one-token": 0.5, "pairwise": 0.4}
# Of a change in pass rate, halved: the most that equals can have, with one criterion to a question.
_PASS_FAIL_SPREAD = math.sqrt(0.5) / 2
_NORMAL = NormalDist()


class WinRateTest(NamedTuple):
    """One test of the games that have been judged so far."""

    name: str
    share: Mean  # Of the games won.
    games: int
    progress: float  # The share of its questions that has been judged.
    critical_z: float  # It fails if `z` is above this.
    tolerance: float
    # For criteria: the baseline's pass rate, and how many an answer has. See `gate_criteria.py`.
    baseline: float | None = None
    parts: float = 1.0

    @property
    def noise(self) -> float:
        """The standard error as it would be between equals, so that a few games prove little."""
        drop, n = 0.5 - self.share.value, self.share.questions
        spread = self.share.error**2 * (n - 1) / n if n > 1 else 0.0
        return max(math.sqrt(spread + drop**2 / n), least_noise(n) / self.parts)

    @property
    def z(self) -> float:
        """By how many standard errors the win rate lies below a half."""
        return (0.5 - self.share.value) / self.noise

    @property
    def interval(self) -> Interval:
        """It lies below a half exactly when the drop is beyond noise."""
        value, margin = self.share.value, self.critical_z * self.noise
        return max(value - margin, 0.0), min(value + margin, 1.0)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.share.value, self.interval)

    @property
    def failed(self) -> bool:
        # Of many groups, one would often fall beyond the tolerance by chance alone.
        return self.z > self.critical_z and self._beyond_tolerance(clearly=":" in self.name)

    @property
    def fails_early(self) -> bool:
        clear = _fails_early(self.z, self.critical_z, self.progress, self.share.questions)
        return clear and self._beyond_tolerance(True)

    @property
    def passes_early(self) -> bool:
        within_tolerance = self.tolerance > 0 and self.interval[0] > 0.5 - self.tolerance
        return _passes_early(self.z, self.critical_z, self.progress) or within_tolerance

    def reported(self) -> Test:
        share, (low, high) = self.share, self.interval
        a, times = (0.5, 1) if self.baseline is None else (self.baseline, 2)
        return Test(
            name=self.name,
            a=a,
            b=min(max(a + times * (share.value - 0.5), 0.0), 1.0),
            difference=times * (share.value - 0.5),
            interval=(max(times * (low - 0.5), -a), min(times * (high - 0.5), 1 - a)),
            confidence=round(2 * _NORMAL.cdf(self.critical_z) - 1, 4),
            detectable=times * self._catchable_drop(),
            tolerance=times * self.tolerance,
            items=self.games,
            questions=share.questions,
            passed=not self.failed,
        )

    def _catchable_drop(self) -> float:
        noise = self.noise * math.sqrt(self.progress)
        questions = round(self.share.questions / self.progress)
        if self.baseline is not None:
            # From a high pass rate, a drop adds noise of its own, in proportion to its size.
            z = self.critical_z + POWER_Z
            half = z * max(2 * self.baseline - 1, 0) / (4 * questions * self.parts)
            noise = half + math.hypot(half, noise)
        return _catchable(noise, questions, self.critical_z, self.tolerance)

    def _beyond_tolerance(self, clearly: bool) -> bool:
        drop = 0.5 - self.share.value - (self.share.margin(0.95) if clearly else 0.0)
        return not self.tolerance or drop > self.tolerance + 1e-9


class JudgeFreeTest(NamedTuple):
    """A test of checks, or of empty or truncated answers, while only some rounds are answered."""

    measure: Paired
    alpha: float
    tolerance: float
    progress: float

    @property
    def fails_early(self) -> bool:
        z, critical_z, questions = self._standing()
        return _fails_early(z, critical_z, self.progress, questions)

    @property
    def passes_early(self) -> bool:
        z, critical_z, _ = self._standing()
        return _passes_early(z, critical_z, self.progress)

    def _standing(self) -> tuple[float, float, int]:
        """The z of its drop beyond the tolerance, the critical z, and its questions."""
        change = self.measure.b.mean() - self.measure.a.mean()
        if (n := change.questions) < 2:
            return 0.0, math.inf, n
        drop = -self.measure.sign * change.value - self.tolerance
        return drop / (change.error or least_noise(n)), t_quantile(1 - self.alpha, n - 1), n


def _fails_early(z: float, critical_z: float, progress: float, questions: int) -> bool:
    fewest, beyond = _BROKEN
    return z * math.sqrt(progress) > critical_z or (questions >= fewest and z > critical_z + beyond)


def _passes_early(z: float, critical_z: float, progress: float) -> bool:
    """So good that the other questions would hardly make it fail."""
    return z < critical_z - EARLY_PASS[0] - EARLY_PASS[1] * (1 - progress)


def win_rate_tests(
    baseline: Result,
    candidate: Result,
    pair: Graded,
    rounds: GateRounds,
    *,
    finished: bool,
    tolerance: float,
) -> list[WinRateTest]:
    """Of all games; at equal length, if a fit can tell; and of each group that is tested.

    There are none until enough questions have a verdict.
    """
    from mtbench.statistics.regression import at_equal_style, style_features

    def test(name: str, share: Mean, games: int, questions: int, critical_z: float) -> WinRateTest:
        progress = 1.0 if finished else share.questions / questions
        return WinRateTest(name, share, games, progress, critical_z, tolerance)

    won, by_question = games_won(pair), defaultdict[str, Values](dict)
    for item, value in won.values.items():
        by_question[item[0]][item] = value
    if len(by_question) < FEWEST_QUESTIONS:
        return []
    whole = len(won.values), rounds.size
    tests = [test("win_rate", won.mean(), *whole, WIN_RATE_Z)]
    if not lengths_of(baseline, candidate).steady and (styles := styles_of(candidate, pair)):
        share = at_equal_style(won, style_features(styles))
        share = replace(share, value=min(max(share.value, 0.0), 1.0))
        tests.append(test("controlled_win_rate", share, *whole, CONTROLLED_Z))
    for name, critical_z in tested_groups(rounds).items():
        ids = rounds.groups[name]
        played = sorted(id for id in ids if id in by_question)
        if games := {item: value for id in played for item, value in by_question[id].items()}:
            tests.append(test(name, mean_of(games), len(games), len(ids), critical_z))
    return tests


def tested_groups(rounds: GateRounds) -> dict[str, float]:
    """With their critical z: each benchmark, and each category that could fail beyond noise."""
    sizes = {
        name: len(ids)
        for name, ids in rounds.groups.items()
        if len(ids) >= FEWEST_IN_A_CATEGORY or name.startswith("benchmark:")
    }
    if not sizes:
        return {}
    z = _NORMAL.inv_cdf(1 - CATEGORY_ALPHA / len(sizes))
    # A sum of a few wins and losses has lighter tails than a normal one (Cornish and Fisher).
    critical = {name: z - (z**3 - 3 * z) / (12 * size) for name, size in sizes.items()}
    return {n: z for n, z in critical.items() if z**2 < sizes[n] or n.startswith("benchmark:")}


def is_clear(judged: list[WinRateTest], others: list[JudgeFreeTest], rounds: GateRounds) -> bool:
    """Whether the gate may stop before the last round."""
    tests: list[WinRateTest | JudgeFreeTest] = [*judged, *others]
    unplayed = tested_groups(rounds).keys() - {test.name for test in judged}
    may_pass = bool(judged) and judged[0].progress >= _FIRST_PASS and not unplayed
    passes = may_pass and all(test.passes_early for test in tests)
    return passes or any(test.fails_early for test in tests)


def catchable_drop(questions: int, mode: str, tolerance: float = 0.0) -> float:
    """Before any verdict: the drop in win or pass rate that is caught between near equals."""
    spread, times = (SPREADS[mode], 1) if mode in SPREADS else (_PASS_FAIL_SPREAD, 2)
    noise = spread / math.sqrt(max(questions, 1))
    return times * _catchable(noise, questions, WIN_RATE_Z, tolerance / times)


def questions_to_catch(drop: float, mode: str, tolerance: float = 0.0) -> int:
    """The fewest on which `catchable_drop` is that small."""
    return bisect_left(
        range(10**12), True, key=lambda n: catchable_drop(n, mode, tolerance) <= drop
    )


def _catchable(noise: float, questions: int, critical_z: float, tolerance: float) -> float:
    """`noise` is the win rate's standard error on all the questions."""
    if questions <= critical_z**2:
        return 0.5
    # With no noise in sight, a drop still has to strike this many questions to be seen.
    floor = 0.5 * (critical_z + POWER_Z) ** 2 / questions
    return min(0.5, max(floor, max(critical_z * noise, tolerance) + POWER_Z * noise))

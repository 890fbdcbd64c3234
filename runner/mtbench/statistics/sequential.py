"""The gate's rounds, and its tests of the win rate, which may pass or fail after any round.

`decision.py` applies them. docs/numbers.md explains them, and `python -m benchmarks.gate` measures
them.
"""

import math
from collections import Counter, defaultdict
from statistics import NormalDist
from typing import NamedTuple

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.statistics.compare import Test
from mtbench.statistics.intervals import Mean, Values, least_noise, mean_of
from mtbench.statistics.measures import games_won, lengths_of
from mtbench.statistics.pairwise import styles_of
from mtbench.statistics.race import split_into_rounds
from mtbench.statistics.types import Estimate, Interval
from mtbench_backends.errors import UsageError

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
# The share of the questions that has been judged when each round ends.
ROUND_ENDS = (0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0)
FEW_ROUND_ENDS = (0.4, 0.7, 1.0)  # For a judge that takes hours over each.
FIRST_ROUND = 16  # Questions, at least.
FEWEST_QUESTIONS = 5  # With fewer, losing them all would still be within noise.
FEWEST_IN_A_CATEGORY = 8  # The same, at the higher critical z of a category.
# Of a question's share between near equals. Real games gave from 0.31 to 0.44.
_TYPICAL_SPREAD = 0.38
_NORMAL = NormalDist()


class WinRateTest(NamedTuple):
    """One test of the games that have been judged so far."""

    name: str
    share: Mean  # Of the games won.
    games: int
    progress: float  # The share of its questions that has been judged.
    critical_z: float  # It fails if `z` is above this.
    tolerance: float

    @property
    def noise(self) -> float:
        """The standard error as it would be between equals, so that a few games prove little."""
        drop, n = 0.5 - self.share.value, self.share.questions
        spread = self.share.error**2 * (n - 1) / n if n > 1 else 0.0
        return max(math.sqrt(spread + drop**2 / n), least_noise(n))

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
        # Of many categories, one would often fall beyond the tolerance by chance alone.
        is_category = self.name.startswith("category:")
        return self.z > self.critical_z and self._beyond_tolerance(clearly=is_category)

    @property
    def fails_early(self) -> bool:
        return self.z * math.sqrt(self.progress) > self.critical_z and self._beyond_tolerance(True)

    @property
    def passes_early(self) -> bool:
        """So good that the other questions would hardly make it fail."""
        line = self.critical_z - EARLY_PASS[0] - EARLY_PASS[1] * (1 - self.progress)
        return self.z < line or (self.tolerance > 0 and self.interval[0] > 0.5 - self.tolerance)

    def reported(self) -> Test:
        share, (low, high) = self.share, self.interval
        return Test(
            name=self.name,
            a=0.5,
            b=share.value,
            difference=share.value - 0.5,
            interval=(low - 0.5, high - 0.5),
            confidence=round(2 * _NORMAL.cdf(self.critical_z) - 1, 4),
            detectable=_catchable(
                self.noise * math.sqrt(self.progress),
                round(share.questions / self.progress),
                self.critical_z,
                self.tolerance,
            ),
            tolerance=self.tolerance,
            items=self.games,
            questions=share.questions,
            passed=not self.failed,
        )

    def _beyond_tolerance(self, clearly: bool) -> bool:
        drop = 0.5 - self.share.value - (self.share.margin(0.95) if clearly else 0.0)
        return not self.tolerance or drop > self.tolerance + 1e-9


def gate_rounds(questions: list[tuple[str, str]], seed: str, *, few: bool) -> list[list[str]]:
    """Each round's ids, from pairs of id and category, in an order that the seed decides."""
    if len(questions) < FEWEST_QUESTIONS:
        raise UsageError(
            f"the gate needs at least {FEWEST_QUESTIONS} questions: on {len(questions)}, "
            "even losing every game would be within noise"
        )
    first, *later = split_into_rounds(questions, FEW_ROUND_ENDS if few else ROUND_ENDS, seed)
    while later and len(first) < FIRST_ROUND:
        first += later.pop(0)
    return [first, *later]


def win_rate_tests(
    baseline: Result, candidate: Result, pair: Graded, *, finished: bool, tolerance: float
) -> list[WinRateTest]:
    """Of all games; at equal length, if a fit can tell; and of each category that is large enough.

    There are none until enough questions have a verdict.
    """
    from mtbench.statistics.regression import at_equal_style, style_features

    def test(name: str, share: Mean, games: int, questions: int, critical_z: float) -> WinRateTest:
        progress = 1.0 if finished else share.questions / questions
        return WinRateTest(name, share, games, progress, critical_z, tolerance)

    won, categories = games_won(pair), {row.question: row.category for row in candidate.answers}
    if len({item[0] for item in won.values}) < FEWEST_QUESTIONS:
        return []
    whole = len(won.values), len(categories)
    tests = [test("win_rate", won.mean(), *whole, WIN_RATE_Z)]
    if not lengths_of(baseline, candidate).steady and (styles := styles_of(candidate, pair)):
        share = at_equal_style(won, style_features(styles))
        share = replace(share, value=min(max(share.value, 0.0), 1.0))
        tests.append(test("controlled_win_rate", share, *whole, CONTROLLED_Z))
    by_category: dict[str, Values] = defaultdict(dict)
    for item, value in won.values.items():
        by_category[categories[item[0]]][item] = value
    for name, (size, critical_z) in tested_categories(candidate).items():
        if games := by_category[name]:
            tests.append(test(f"category:{name}", mean_of(games), len(games), size, critical_z))
    return tests


def tested_categories(candidate: Result) -> dict[str, tuple[int, float]]:
    """Those in which losing every game would be beyond noise, with their sizes and critical z."""
    sizes = Counter({row.question: row.category for row in candidate.answers}.values())
    large = {name: size for name, size in sorted(sizes.items()) if size >= FEWEST_IN_A_CATEGORY}
    if len(sizes) == 1 or not large:
        return {}
    z = _NORMAL.inv_cdf(1 - CATEGORY_ALPHA / len(large))
    # A sum of a few wins and losses has lighter tails than a normal one (Cornish and Fisher).
    critical = {name: z - (z**3 - 3 * z) / (12 * size) for name, size in large.items()}
    return {
        name: (size, critical[name]) for name, size in large.items() if critical[name] ** 2 < size
    }


def is_clear(tests: list[WinRateTest], candidate: Result) -> bool:
    """Whether judging may stop before the last round."""
    unplayed = {f"category:{name}" for name in tested_categories(candidate)}
    unplayed -= {test.name for test in tests}
    passes = bool(tests) and not unplayed and all(test.passes_early for test in tests)
    return passes or any(test.fails_early for test in tests)


def catchable_drop(questions: int) -> float:
    """Before any game: the drop in win rate that would be caught between typical near equals."""
    noise = _TYPICAL_SPREAD / math.sqrt(max(questions, 1))
    return _catchable(noise, questions, WIN_RATE_Z, 0.0)


def _catchable(noise: float, questions: int, critical_z: float, tolerance: float) -> float:
    """`noise` is the win rate's standard error on all the questions."""
    if questions <= critical_z**2:
        return 0.5
    # With no noise in sight, a drop still has to strike this many questions to be seen.
    floor = 0.5 * (critical_z + POWER_Z) ** 2 / questions
    return min(0.5, max(floor, max(critical_z * noise, tolerance) + POWER_Z * noise))

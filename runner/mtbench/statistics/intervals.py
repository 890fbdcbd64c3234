"""Means and their noise. A question's turns and samples move together, so it is the unit."""

import math
from collections import defaultdict
from functools import cache
from operator import mul
from typing import Any

from msgspec import Struct

from mtbench.statistics.types import Estimate, Interval

# A number for each item. An item's first part is its question's id.
Values = dict[tuple[Any, ...], float]


class Mean(Struct, frozen=True):
    value: float
    error: float  # The standard error; infinite with one question.
    questions: int
    # By question, how far it pulls the value from where the others would leave it.
    influence: dict[str, float] = {}

    @staticmethod
    def of(value: float, influence: dict[str, float]) -> "Mean":
        n = len(influence)
        error = math.sqrt(n / (n - 1)) * math.hypot(*influence.values()) if n > 1 else math.inf
        return Mean(value, error, n, influence)

    def __sub__(self, other: "Mean") -> "Mean":
        """Paired: what a question does to both, it does not do to their difference."""
        influence = dict(self.influence)
        for question, pull in other.influence.items():
            influence[question] = influence.get(question, 0.0) - pull
        return Mean.of(self.value - other.value, influence)

    def margin(self, chance: float = 0.975) -> float:
        """How far the truth lies from `value` in one direction, at most, with that chance."""
        if self.questions < 2:
            return math.inf
        return t_quantile(chance, self.questions - 1) * self.error

    def interval(self, chance: float = 0.975) -> Interval | None:
        margin = self.margin(chance)
        return None if math.isinf(margin) else (self.value - margin, self.value + margin)

    def estimate(self) -> Estimate:
        return Estimate(self.value, self.interval())


def mean_of(values: Values, weights: Values | None = None) -> Mean:
    """The mean over all items, clustered by question. An item weighs 1 unless `weights` has it."""
    each = [weights.get(item, 1.0) for item in values] if weights else [1.0] * len(values)
    total = math.fsum(each)
    mean = math.fsum(map(mul, values.values(), each)) / total
    influence: dict[str, float] = defaultdict(float)
    for (item, value), weight in zip(values.items(), each, strict=True):
        influence[item[0]] += (value - mean) * weight / total
    return Mean.of(mean, influence)


def least_noise(questions: int) -> float:
    """Of a share, as if one question were won and one lost: ties do not show that there is none."""
    return math.hypot(0.5, 0.5) / questions


def by_question(values: Values) -> dict[str, float]:
    questions: dict[str, list[float]] = defaultdict(list)
    for item, value in values.items():
        questions[item[0]].append(value)
    return {question: sum(found) / len(found) for question, found in questions.items()}


def estimate(values: Values, scale: Interval = (0.0, 1.0)) -> Estimate | None:
    return on_scale(mean_of(values), scale) if values else None


def on_scale(mean: Mean, scale: Interval = (0.0, 1.0)) -> Estimate:
    """A mean on a bounded scale, with Wilson's interval at the effective sample size.

    Unlike "mean ± margin", it stays on the scale, and keeps a width when all values are equal.
    """
    if mean.questions < 2:
        return Estimate(mean.value, None)
    bottom, span = scale[0], scale[1] - scale[0]
    share, error = min(max((mean.value - bottom) / span, 0.0), 1.0), mean.error / span
    size = share * (1 - share) / error**2 if error > 1e-9 and 0 < share < 1 else mean.questions
    weight = t_quantile(0.975, mean.questions - 1) ** 2 / size
    middle = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    low, high = max(0.0, middle - margin), min(1.0, middle + margin)
    return Estimate(mean.value, (bottom + span * low, bottom + span * high))


@cache
def t_quantile(chance: float, freedom: int) -> float:
    """Student's t, for a chance above a half. Importing scipy would take longer than a rerun."""
    peak = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    peak /= math.sqrt(freedom * math.pi)
    t, step = 0.0, 1.0
    while step > 1e-9 * t:  # Newton's method, which only ever climbs on this concave curve.
        density = peak * (1 + t * t / freedom) ** (-(freedom + 1) / 2)
        step = (chance - _t_chance(t, freedom)) / density
        t += step
    return t


def _t_chance(t: float, freedom: int) -> float:
    """The distribution function, by its finite series for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(freedom))
    cosine, odd = math.cos(angle), freedom % 2
    total, term = 0.0, cosine if odd else 1.0
    for k in range(2 + odd, freedom + 1, 2):
        total += term
        term *= cosine * cosine * (k - 1) / k
    inside = math.sin(angle) * total
    return 0.5 + ((angle + inside) / math.pi if odd else inside / 2)

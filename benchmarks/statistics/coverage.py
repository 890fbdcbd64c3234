"""How often a 95% interval holds the truth.

The 80 real questions are the population, so the truth is known, and each trial draws 80 from it.
"""

from itertools import combinations
from random import Random

from benchmarks.statistics.judgments import Scores, mean
from mtbench.statistics.intervals import estimate, mean_of
from mtbench.statistics.regression import GameResult, Ratings


def _values(scores: Scores, drawn: list[str]):
    return {(n, turn): s for n, q in enumerate(drawn) for turn, s in enumerate(scores[q])}


def _covered(cases, trials: int, seed: int) -> float:
    """Each case is its questions, the truth, and the interval that a draw of them gives."""
    random, hits = Random(seed), 0
    for trial in range(trials):
        questions, truth, interval_of = cases[trial % len(cases)]
        low, high = interval_of(random.choices(list(questions), k=len(questions)))
        hits += low <= truth <= high
    return hits / trials


def of_means(models: list[Scores], scale, trials: int, seed: int = 0) -> float:
    cases = [
        (m, mean(m), lambda drawn, m=m: estimate(_values(m, drawn), scale).interval) for m in models
    ]
    return _covered(cases, trials, seed)


def of_differences(models: list[Scores], trials: int, seed: int = 0) -> float:
    def case(a, b):
        def interval_of(drawn):
            return (mean_of(_values(b, drawn)) - mean_of(_values(a, drawn))).interval()

        return a, mean(b) - mean(a), interval_of

    return _covered([case(a, b) for a, b in combinations(models, 2)], trials, seed)


def records(games, *, adjusted: bool) -> list[Scores]:
    """For each ordered pair of models, what the first one earned on each question."""
    found: dict[tuple[str, str], Scores] = {}
    for question, played in games.items():
        for a, b, _, points in played:
            for pair, earned in (((a, b), points), ((b, a), 1 - points)):
                record = found.setdefault(pair, {})
                value = earned if adjusted else float(earned == 1)
                record[question] = (*record.get(question, ()), value)
    return list(found.values())


def of_ratings(games, trials: int, seed: int = 0) -> float:
    def fit(drawn):
        ratings = Ratings(
            [GameResult(a, b, str(n), p) for n, q in enumerate(drawn) for a, b, _, p in games[q]]
        )
        return {name: ratings.lead(name, list(ratings.players)) for name in ratings.players}

    random, truth, hits = Random(seed), fit(games), 0
    for _ in range(trials):
        for name, rating in fit(random.choices(list(games), k=len(games))).items():
            hits += abs(rating.value - truth[name].value) <= rating.margin()
    return hits / trials / len(truth)

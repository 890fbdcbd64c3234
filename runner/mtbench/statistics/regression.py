"""Fits to games: Bradley-Terry ratings, and a win rate at equal length and Markdown.

Import it inside the function that needs it, so that only pairwise runs load numpy.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mtbench.statistics.intervals import Mean
from mtbench.statistics.measures import Measured

ELO = 400 / math.log(10)
# A weak normal prior, as a precision. It keeps a player that won every game finite.
PLAYER_PRIOR = 0.01
Floats = NDArray[np.float64]
# A weak normal prior on each style term, as a precision. It decides where the games cannot.
STYLE_PRIOR = 1.0


class GameResult(NamedTuple):
    first: str
    second: str
    question: str
    share: float  # The first player's.
    weight: float = 1.0


class Ratings:
    """On the Elo scale: a logistic fit, with a sandwich covariance clustered by question."""

    def __init__(self, games: Sequence[GameResult], features: Floats | None = None) -> None:
        from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

        # On a busy machine, threads make matrices this small many times slower.
        with threadpool_limits(1, "blas"):
            self._fit(games, features)

    def _fit(self, games: Sequence[GameResult], features: Floats | None) -> None:
        first, second, questions, shares, weights = zip(*games, strict=True)
        self.players = {name: index for index, name in enumerate(dict.fromkeys(first + second))}
        numbers = {question: index for index, question in enumerate(dict.fromkeys(questions))}
        self._questions = len(numbers)
        features = np.empty((len(games), 0)) if features is None else features
        styles = len(self.players) + np.arange(features.shape[1])
        prior = np.array([PLAYER_PRIOR] * len(self.players) + [STYLE_PRIOR] * len(styles))
        size = len(prior)

        # A game touches two players and the style terms, so the design matrix is kept sparse.
        sides = np.array([[self.players[name] for name in side] for side in (first, second)]).T
        columns = np.hstack([sides, np.tile(styles, (len(games), 1))])
        entries = np.hstack([np.tile([1.0, -1.0], (len(games), 1)), features])
        cells = (columns[:, :, None] * size + columns[:, None, :]).ravel()
        products = entries[:, :, None] * entries[:, None, :]
        outcomes, counts = np.array(shares), np.array(weights)

        self._weights = np.zeros(size)
        for _ in range(100):  # Newton's method.
            chances = (1 + np.tanh((self._weights[columns] * entries).sum(axis=1) / 2)) / 2
            slopes = entries * (counts * (outcomes - chances))[:, None]
            gradient = np.bincount(columns.ravel(), slopes.ravel(), size) - prior * self._weights
            bends = (products * (counts * chances * (1 - chances))[:, None, None]).ravel()
            hessian = np.bincount(cells, bends, size * size).reshape(size, size) + np.diag(prior)
            step = np.linalg.solve(hessian, gradient)
            longest = np.abs(step).max()
            self._weights += step / max(1.0, longest)  # A long step could overshoot.
            if longest < 1e-7:
                break

        rows = np.array([numbers[question] for question in questions])[:, None] * size + columns
        by_question = np.bincount(rows.ravel(), slopes.ravel(), len(numbers) * size)
        by_question = by_question.reshape(-1, size)
        noise = by_question.T @ by_question * len(numbers) / max(1, len(numbers) - 1)
        inverse = np.linalg.inv(hessian)
        self._covariance = inverse @ (noise + np.diag(prior)) @ inverse

    def lead(self, player: str, over: Sequence[str]) -> Mean:
        """How many Elo points `player` stands above the mean of `over`."""
        contrast = np.zeros(len(self._weights))
        contrast[[self.players[name] for name in over]] = -1 / len(over)
        contrast[self.players[player]] += 1
        variance = max(0.0, float(contrast @ self._covariance @ contrast))
        value = float(contrast @ self._weights)
        return Mean(ELO * value, ELO * math.sqrt(variance), self._questions)


def style_features(styles: Sequence[tuple[Sequence[int], Sequence[int]]]) -> Floats:
    """For each game's two answers, how much more length and Markdown the first one has."""
    counts = np.array(styles, dtype=np.float64)
    counts[:, :, 1:] /= np.maximum(counts[:, :, :1], 1)  # Markdown counts by its density.
    first, second = counts[:, 0], counts[:, 1]
    features = (first - second) / np.maximum(first + second, 1e-12)
    # Scaled but not centred, so that zero still means answers of the same style.
    spread = np.sqrt((features**2).mean(axis=0))
    return np.asarray(features / np.where(spread > 0, spread, 1.0))


def at_equal_style(games: Measured, features: Floats) -> Mean:
    """The mean had no game's answers differed in style: the intercept of a linear fit."""
    values = np.array(list(games.values.values()))
    weights = np.array([games.weights.get(item, 1.0) for item in games.values])
    design = np.hstack([np.ones((len(values), 1)), features])
    prior = np.diag([0.0] + [STYLE_PRIOR] * features.shape[1])
    # Each term is a weighted sum of the games.
    sums = np.linalg.solve(design.T * weights @ design + prior, design.T * weights)
    terms, leverage = sums @ values, (design * sums.T).sum(axis=1)
    # A fit leans towards each game, and so hides a part of its noise.
    residuals = (values - design @ terms) / np.sqrt(np.maximum(1 - leverage, 1e-3))
    influence: dict[str, float] = defaultdict(float)
    for item, pull in zip(games.values, (sums[0] * residuals).tolist(), strict=True):
        influence[item[0]] += pull
    return Mean.of(float(terms[0]), influence)

"""Bradley-Terry ratings on the Elo scale. Only pairwise runs import this, and with it numpy."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from mtbench.statistics.intervals import Mean
from mtbench.statistics.style import STYLE_PRIOR, Floats

ELO = 400 / math.log(10)
# A weak normal prior, as a precision. It keeps a player that won every game finite.
PLAYER_PRIOR = 0.01


class Outcome(NamedTuple):
    first: str
    second: str
    question: str
    share: float  # The first player's.
    weight: float = 1.0


class Ratings:
    """A logistic fit, with a sandwich covariance that is clustered by question."""

    def __init__(self, games: Sequence[Outcome], features: Floats | None = None) -> None:
        # On a busy machine, threads make matrices this small many times slower.
        with threadpool_limits(1, "blas"):
            self._fit(games, features)

    def _fit(self, games: Sequence[Outcome], features: Floats | None) -> None:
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

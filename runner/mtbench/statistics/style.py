"""Taking length and Markdown out of games. Only pairwise runs import this, and with it numpy."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mtbench.statistics.intervals import Mean
from mtbench.statistics.measures import Measured

Floats = NDArray[np.float64]
# A weak normal prior on each style term, as a precision. It decides where the games cannot.
STYLE_PRIOR = 1.0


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
    pulls: dict[str, float] = defaultdict(float)
    for item, pull in zip(games.values, (sums[0] * residuals).tolist(), strict=True):
        pulls[item[0]] += pull
    return Mean.of(float(terms[0]), pulls)

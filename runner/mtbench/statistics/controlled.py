"""Win rates with style or length held equal, by Arena-Hard's and AlpacaEval's own fits."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from mtbench.folder.rows import Answer, Verdict, sample_in_game
from mtbench.grading.loading import NO_LENGTH_CONTROL
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.types import Benchmark, LengthTable

Array = NDArray[np.float64]
# Scored verdicts from a model's side, its answers, and its baseline's.
ModelRows = tuple[list[Verdict], list[Answer], list[Answer]]

# With fewer, some mix of the features explains every game, and the fit says nothing.
LEAST_QUESTIONS = 20
_RIDGE = 1e-4  # Keeps a Hessian invertible where a model wins or loses every game.
_GAMED_WEIGHT = 0.1
_FOLDS = 5
_PENALTIES = np.logspace(4, -4, 10)


class Controlled(Struct, frozen=True):
    value: float
    # Each question's part in the error. The standard error is the root of their summed squares.
    influence: dict[str, float]


class _Games(NamedTuple):
    """One model's games, a row for each."""

    questions: list[str]
    shares: Array
    weights: Array
    ours: Array  # What was counted of the model's answer, and of the baseline's.
    theirs: Array


def controlled_win_rates(
    benchmark: Benchmark, models: Mapping[str, ModelRows]
) -> dict[str, Controlled]:
    """By label, for those that have such a figure. All play one baseline."""
    control, table = BENCHMARKS[benchmark.name].control, benchmark.length_table
    games = {label: _games(rows, control == "style") for label, rows in models.items()}
    games = {label: g for label, g in games.items() if len({*g.questions}) >= LEAST_QUESTIONS}
    if control == "style" and games:
        return _style_controlled(games)
    if control == "length" and table:
        return {
            label: _length_controlled(played, table)
            for label, played in games.items()
            if table.difficulty.keys() >= {*played.questions}
        }
    return {}


def controlled_departures(benchmark: Benchmark, labels: Collection[str]) -> list[str]:
    """How those figures differ from the official ones. `labels` are the models that have one."""
    control, table = BENCHMARKS[benchmark.name].control, benchmark.length_table
    if control == "style" and labels:
        first, *others = labels
        if not others:
            return [
                f"style control was fitted on {first} alone, so it does not remove that model's "
                "own style"
            ]
        named = (
            f"these models ({', '.join(labels)})"
            if len(labels) <= 4
            else f"these {len(labels)} models"
        )
        return [f"style control was fitted on {named}, not the leaderboard's"]
    if control == "length" and not table:
        return [NO_LENGTH_CONTROL]
    if table and labels and not table.is_official:
        return ["length control used a df_gamed.csv that differs from the official one"]
    return []


def _games(model: ModelRows, by_style: bool) -> _Games:
    verdicts, *answers = model
    ours, theirs = (
        {a.item: a.official_style if by_style else a.style[:1] for a in each if a.call}
        for each in answers
    )
    our_samples, their_samples = (1 + max((a.sample for a in each), default=0) for each in answers)
    rows = []
    for verdict in verdicts:
        question, turn, sample, _ = verdict.item
        own = ours.get((question, turn, sample_in_game(sample, our_samples)))
        other = theirs.get((question, turn, sample_in_game(sample, their_samples)))
        if own and other:
            rows.append((question, verdict.value, verdict.weight, own, other))
    shares, weights, own_counts, other_counts = (
        np.array([row[column] for row in rows], dtype=float) for column in range(1, 5)
    )
    return _Games([row[0] for row in rows], shares, weights, own_counts, other_counts)


def _style_controlled(games: dict[str, _Games]) -> dict[str, Controlled]:
    """One logistic fit: a term for each model, and four features centred on all their games."""
    every = list(games.values())
    count = len(every)
    model = np.repeat(np.arange(count), [len(each.shares) for each in every])
    shares = np.concatenate([each.shares for each in every])
    weights = np.concatenate([each.weights for each in every])
    features = np.concatenate([_style_features(each) for each in every])
    features -= np.average(features, axis=0, weights=weights)
    spread = np.sqrt(weights @ features**2 / (weights.sum() - 1))
    features = features[:, spread > 1e-12] / spread[spread > 1e-12]

    def by_model(values: Array) -> Array:
        return np.bincount(model, values, count).astype(float)

    def errors_at(terms: Array) -> Array:
        """The terms are the models', the features', and last the baseline's."""
        logits = terms[model] - terms[-1] + features @ terms[count:-1]
        return np.asarray(weights * (shares - _logistic(logits)))

    def gradient(terms: Array) -> Array:
        errors = errors_at(terms)
        return np.concatenate([-by_model(errors), -errors @ features, [errors.sum()]])

    terms = _arena_fit(gradient, count + features.shape[1] + 1)
    rates, slopes, errors = _logistic(terms[:count] - terms[-1]), terms[count:-1], errors_at(terms)
    chances = shares - errors / weights
    bend = weights * chances * (1 - chances)
    # The models' block is diagonal, so no matrix of games by models is ever built.
    hessian = np.diag(np.append(by_model(bend), 0 * slopes) + _RIDGE)
    for index, feature in enumerate(features.T, count):
        hessian[:count, index] = hessian[index, :count] = by_model(bend * feature)
    hessian[count:, count:] += features.T @ (features * bend[:, None])

    ids, question = np.unique([id for each in every for id in each.questions], return_inverse=True)
    scores = np.zeros((len(ids), len(hessian)))
    np.add.at(scores, (question, model), errors)
    np.add.at(scores[:, count:], question, features * errors[:, None])
    # Other questions would also move the centre, and every model's term with it.
    centre = np.bincount(question, weights * (features @ slopes)) / weights.sum()
    moves = np.linalg.solve(hessian, (scores - scores.mean(axis=0)).T)[:count] + centre
    names = ids.tolist()
    return {
        label: Controlled(rate, dict(zip(names, (rate * (1 - rate) * move).tolist(), strict=True)))
        for label, rate, move in zip(games, rates.tolist(), moves, strict=True)
    }


def _arena_fit(gradient: Callable[[Array], Array], size: int) -> Array:
    """Fifty steps of L-BFGS from 0.5, each a tenth of the way, as the official code takes them.

    That stops short of the best fit, by enough to move a win rate by some tenths of a point.
    """
    terms = np.full(size, 0.5)
    slope, scale = gradient(terms), 1.0
    history: list[tuple[Array, Array]] = []  # Each step, and how the gradient changed over it.
    for number in range(50):
        step, parts = -slope, []
        for moved, change in reversed(history):
            parts.append(moved @ step / (moved @ change))
            step = step - parts[-1] * change
        step = step * scale
        for (moved, change), part in zip(history, reversed(parts), strict=True):
            step = step + (part - change @ step / (moved @ change)) * moved
        step = step * 0.1 / (1.0 if number else max(1.0, np.abs(slope).sum()))
        terms = terms + step
        change = gradient(terms) - slope
        slope = slope + change
        if step @ change > 1e-10:
            history.append((step, change))
            scale = float(step @ change / (change @ change))
    return terms


def _style_features(games: _Games) -> Array:
    ours, theirs = games.ours[:, :1], games.theirs[:, :1]
    length = (ours - theirs) / np.maximum(ours + theirs, 1)
    ours, theirs = games.ours[:, 1:] / (ours + 1), games.theirs[:, 1:] / (theirs + 1)
    return np.hstack([length, (ours - theirs) / (ours + theirs + 1)])


def _length_controlled(games: _Games, table: LengthTable) -> Controlled:
    """The mean prediction at equal lengths. The gamed rows keep length from explaining too much."""
    # The folds follow the rows, so those must stand in the official order.
    place = {id: index for index, id in enumerate(table.difficulty)}
    order = np.argsort([place[id] for id in games.questions], kind="stable")
    questions = [games.questions[index] for index in order]
    difficulty = np.array([table.difficulty[id] for id in questions])
    shorter = (games.theirs - games.ours)[order, 0]
    own = np.column_stack(
        [np.tanh(shorter / (shorter.std(ddof=1) or 1)), difficulty, np.ones(len(order))]
    )
    gamed = np.array(table.gamed).reshape(-1, 3)
    features = np.vstack(
        [np.column_stack([np.tanh(gamed[:, 0]), gamed[:, 1], 0 * gamed[:, 1]]), own]
    )
    shares = np.append(gamed[:, 2], games.shares[order])
    # A question's samples share its one row's weight.
    ids, question, repeats = np.unique(questions, return_inverse=True, return_counts=True)
    own_weights = 1 / repeats[question]
    weights = np.append(np.full(len(gamed), _GAMED_WEIGHT), own_weights)

    penalty = _best_penalty(features, shares, weights)
    (terms,), (hessian,) = _lasso(features, shares, weights[None], np.array([penalty]))
    equal = own * [0, 1, 1]
    predicted = _logistic(equal @ terms)
    value = float(predicted @ own_weights) / len(ids)
    slope = (own_weights * predicted * (1 - predicted)) @ equal / len(ids)
    errors = own_weights * (shares[len(gamed) :] - _logistic(own @ terms))
    parts = errors * (own @ np.linalg.solve(hessian, slope))
    influence = np.bincount(question, parts + own_weights * (predicted - value) / len(ids))
    influence -= influence.mean()
    return Controlled(value, dict(zip(ids.tolist(), influence.tolist(), strict=True)))


def _best_penalty(features: Array, shares: Array, weights: Array) -> float:
    """By cross-validation, with rows dealt into folds from the last, as scikit-learn deals them."""
    held_out = np.arange(len(shares))[::-1] % _FOLDS == np.arange(_FOLDS)[:, None]
    terms = np.zeros((_FOLDS, features.shape[1]))
    losses = []
    for penalty in _PENALTIES:
        terms, _ = _lasso(features, shares, weights * ~held_out, np.full(_FOLDS, penalty), terms)
        logits = terms @ features.T
        loss = weights * held_out * (np.logaddexp(0, logits) - shares * logits)
        losses.append((loss.sum(axis=1) / held_out.sum(axis=1)).mean())
    return float(_PENALTIES[np.argmin(losses)])


def _lasso(
    features: Array, shares: Array, weights: Array, penalties: Array, start: Array | None = None
) -> tuple[Array, Array]:
    """Logistic fits with an L1 penalty, one for each row of `weights`: their terms and Hessians.

    scikit-learn's would take half a second for each model, and a second more to import.
    """
    size = features.shape[1]
    products = (features[:, :, None] * features[:, None, :]).reshape(-1, size * size)
    terms = np.zeros((len(weights), size)) if start is None else start
    for _ in range(50):
        chances = _logistic(terms @ features.T)
        pull = (weights * (shares - chances)) @ features
        hessian = ((weights * chances * (1 - chances)) @ products).reshape(-1, size, size)
        hessian += _RIDGE * np.eye(size)
        # Newton's step, found by one term at a time, since the penalty has a corner at zero.
        step = np.zeros_like(terms)
        for index in [*range(size)] * 4:
            bend = hessian[:, index, index]
            rest = pull[:, index] - (hessian[:, index] * step).sum(axis=1)
            free = terms[:, index] + step[:, index] + rest / bend
            shrunk = np.sign(free) * np.maximum(np.abs(free) - penalties / bend, 0)
            step[:, index] = shrunk - terms[:, index]
        terms = terms + step / max(1.0, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-5:
            break
    return terms, hessian


def _logistic(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits / 2)

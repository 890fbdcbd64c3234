"""The simulated judges and answers, beside the published ones that their noise is taken from."""

import math
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np

from benchmarks.gate.candidates import between_equals
from benchmarks.gate.judges import JUDGES, WORTHLESS
from benchmarks.statistics import judgments
from mtbench.grading.one_token import log_odds


def figures(data: Path) -> Iterator[tuple[str, float, float]]:
    """Each with its published and its simulated value."""
    random = Random(0)
    games = [game for n in range(10_000) for game in between_equals(n, random)]

    def readings(name: str, lead: float = 0.0) -> list[list]:
        return [JUDGES[name].readings(game.lead + lead, (1, 1), random) for game in games]

    slopes, spreads = zip(*map(_length_and_rest, _one_token(data)), strict=True)
    orders = [log_odds(each.value) for both in readings("good") for each in both]
    yield "GPT-4's log-odds: their spread at equal length", fmean(spreads), float(np.std(orders))
    yield "GPT-4's log-odds: their slope in length", fmean(slopes), JUDGES["good"].length

    six = judgments.table(data / "six_judges/pairwise.csv")
    for real, name in (("gpt_gpt4omini", "good"), ("qwen_7B", "position")):
        rows = [row for row in six if row["judge"] == real]
        yield (
            f"{real}: A wins in both orders",
            fmean(row["winner_ab"] == row["winner_ba"] == "A" for row in rows),
            fmean(one.value > 0.5 > other.value for one, other in readings(name)),
        )

    def explained(lead: float) -> np.ndarray:
        combine = JUDGES["no logprobs"].mode.combine
        return np.array([combine(both).value for both in readings("no logprobs", lead)])

    duels = judgments.near_equals(judgments.explained_duels(data))
    real = np.array([[game.share for game in turns] for duel in duels for turns in duel])
    both = real, explained(0).reshape(-1, 2)
    yield "GPT-4's explained games: ties", *(float(np.mean(each == 0.5)) for each in both)
    spreads = [math.sqrt(np.mean((each.mean(axis=1) - 0.5) ** 2)) for each in both]
    yield "The same: a question's spread", *spreads
    easy = [
        points == 1
        for played in judgments.real_games(data).values()
        for *which, points in played
        if which == ["gpt-4", "llama-13b", 1]
    ]
    yield "The same: gpt-4 beats llama-13b", fmean(easy), float(np.mean(explained(WORTHLESS) == 1))

    models = map(judgments.answers, sorted(data.glob("judged/mamba/model_answer/*")))
    lengths = [
        (len(a), len(b))
        for one, other in combinations(models, 2)
        for question in one
        for a, b in zip(one[question], other[question], strict=True)
    ]
    for factor in (1.4, 3):
        yield (
            f"Sibling checkpoints: longer, when stretched {factor} times",
            fmean((a * factor > b) + (b * factor > a) for a, b in lengths) / 2,
            fmean(game.length * factor > game.baseline_length for game in games),
        )


def _one_token(data: Path) -> list[list[judgments.Played]]:
    return [[g for (g,) in duel] for duel in judgments.near_equals(judgments.one_token_duels(data))]


def _length_and_rest(games: list[judgments.Played]) -> tuple[float, float]:
    longer, odds = [game.longer for game in games], np.array([log_odds(g.share) for g in games])
    fit = np.polyfit(longer, odds, 1)
    return float(fit[0]), float(np.std(odds - np.polyval(fit, longer)))

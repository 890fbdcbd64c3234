"""Published verdicts, dealt out so that a candidate has a chosen win rate, and each tool's test."""

from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.logs.replays import Leads, korean_verdicts, played
from benchmarks.statistics.gating import decided, results_of
from mtbench.statistics.decision import Decision
from mtbench.statistics.gate_rounds import gate_rounds

STRONG_VERDICT_WEIGHT, RESAMPLES = 3, 100  # As in show_result.py.


class Pool(NamedTuple):
    """Real games, each from the side of the model that is the weaker on the whole."""

    games: list[Leads]
    drop: float  # How far that side's win rate lies below a half.

    def deal(self, questions: int, drop: float, random: Random) -> list[Leads]:
        """A coin gives each game's sides to the two models. For a drop, some games skip it."""
        swapped = (1 - drop / self.drop) / 2
        drawn = random.choices(self.games, k=questions)
        return [_from_other_side(game) if random.random() < swapped else game for game in drawn]


def pool_of(data: Path) -> Pool:
    games = []
    for own in korean_verdicts(data):
        games += own if win_rate(own) < 0.5 else map(_from_other_side, own)
    return Pool(games, 0.5 - win_rate(games))


def win_rate(games: list[Leads]) -> float:
    """The side with the stronger verdict wins, and a tie is half."""
    return fmean((np.sign(sum(game)) + 1) / 2 for game in games)


def gate(games: list[Leads], mode: str, random: Random) -> Decision:
    """By the product's own rounds and rule."""
    ties = mode == "pairwise"
    by_id = {str(n): [played(game, random, ties=ties)] for n, game in enumerate(games)}
    rounds = gate_rounds([(id, "") for id in by_id], "", few=False, may_stop_answering=True)
    return decided(results_of(by_id, mode), rounds)


def official_result(games: list[Leads], random: Random) -> tuple[float, float]:
    """The score that show_result.py prints, and the upper end of its 90% interval."""
    leads = np.ravel(games)
    battles = np.repeat(
        (np.sign(leads) + 1) / 2, np.where(abs(leads) == 2, STRONG_VERDICT_WEIGHT, 1)
    )
    resampled = np.random.default_rng(random.getrandbits(64)).choice(
        battles, (RESAMPLES, len(battles))
    )
    means = resampled.mean(axis=1)
    return float(means.mean()), float(np.quantile(means, 0.95))


def _from_other_side(game: Leads) -> Leads:
    """The judge's liking for a position stays with that position."""
    return -game[1], -game[0]

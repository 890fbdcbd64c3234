"""`mtbench gate` on replayed runs, through the product's own rule.

A run draws its questions from two models' real games, and a coin for each says which of the two
answers is the candidate's. So the two differ as real weights do, and neither is better. For a
drop, some questions skip the coin, and the candidate gets the weaker model's answer.
"""

import math
from collections.abc import Callable
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.statistics.comparing import chance_failures
from benchmarks.statistics.judgments import Duel, Played, result_of
from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS, Verdict, winner_by
from mtbench.grading.one_token import log_odds
from mtbench.statistics.decision import Decision, decide, needs_another_round
from mtbench.statistics.gate_rounds import GateRounds, gate_rounds

QUESTIONS = 80


class GateRuns(NamedTuple):
    duels: list[Duel]
    mode: str
    drop: float = 0.0  # In win rate.
    busy: bool = False  # With chance failures that are as likely on either side.
    looks: str = "usual"  # Or "few", or "one".
    alter: Callable[[Played], Played] = lambda game: game
    questions: int = QUESTIONS

    def replay(self, count: int) -> list[Decision]:
        # Only those in which the weaker model is weak enough to make up the drop.
        duels = [duel for duel in self.duels if 0.5 - win_rate(duel) >= self.drop]
        skipping = [self.drop and self.drop / (0.5 - win_rate(duel)) for duel in duels]
        return [
            self._run(duels[n % len(duels)], skipping[n % len(duels)], Random(n))
            for n in range(count)
        ]

    def _run(self, duel: Duel, skipping: float, random: Random) -> Decision:
        games = {}
        for number, turns in enumerate(random.choices(duel, k=self.questions)):
            swap = random.random() >= skipping and random.random() < 0.5
            games[str(number)] = [self.alter(g.from_other_side() if swap else g) for g in turns]
        more = chance_failures(list(games), random) if self.busy else None
        sides = results_of(games, self.mode, more)
        rounds = gate_rounds(
            [(id, "") for id in games], "", few=self.looks == "few", may_stop_answering=True
        )
        # With --accept-longer, to see what the test at equal length catches by itself.
        rounds = GateRounds([list(games)]) if self.looks == "one" else rounds
        return decided(sides, rounds, accept_longer=True)


def decided(sides: tuple[Result, Result], rounds: GateRounds, **options) -> Decision:
    done = 1
    while needs_another_round(*sides, rounds, done, tolerance=0):
        done += 1
    return decide(*sides, rounds, done, tolerance=0, allow_missing=0, **options)


def win_rate(duel: Duel) -> float:
    return fmean(POINTS[winner_by(game.share)] for turns in duel for game in turns)


def fails(decisions: list[Decision]) -> float:
    return fmean(not decision.passed for decision in decisions)


def calls(decisions: list[Decision]) -> float:
    return fmean(decision.questions_judged / decision.questions for decision in decisions)


def results_of(games: dict[str, list[Played]], mode: str, more=None) -> tuple[Result, Result]:
    def side(label: str, style: str) -> Result:
        other = more() if more else lambda question, turn: {}
        return result_of(
            label,
            {question: (0.0,) * len(turns) for question, turns in games.items()},
            lambda q, turn: {"style": getattr(games[q][turn - 1], style), **other(q, turn)},
        )

    row = {"v": 2, "grading": "", "category": "", "state": "scored"}
    verdicts = [
        Verdict(question=q, turn=turn, share=game.share, winner=winner_by(game.share), **row)
        for q, turns in games.items()
        for turn, game in enumerate(turns, 1)
    ]
    return pair_of(side("baseline", "other_style"), side("candidate", "style"), verdicts, mode)


def pair_of(
    baseline: Result, candidate: Result, verdicts: list[Verdict], mode: str
) -> tuple[Result, Result]:
    """The two with these games in place of their scores."""
    grading = candidate.single.grading
    grading = replace(grading, opponent="baseline", protocol=grading.protocol | {"mode": mode})
    theirs = {answer.item: answer for answer in baseline.answers}
    pair = Graded(grading, verdicts, opponent=baseline.plan, opponent_answers=theirs)
    return replace(baseline, single=None), replace(candidate, single=None, pairs=[pair])


def with_length(duel: Duel, factor: float, *, hiding: bool) -> Callable[[Played], Played]:
    """Make the candidate's answers longer, before a judge that likes length as the real one did.

    With `hiding`, the candidate is also worse by as much as its length gains.
    """
    games = [game for turns in duel for game in turns]
    games += [game.from_other_side() for game in games]  # As the coin deals them.
    liking = np.polyfit([g.longer for g in games], [log_odds(g.share) for g in games], 1)[0]

    def stretched(game: Played) -> Played:
        return game._replace(style=(round(game.style[0] * factor), *game.style[1:]))

    def gain(game: Played) -> float:
        return liking * (stretched(game).longer - game.longer)

    loss = fmean(map(gain, games)) if hiding else 0.0

    def alter(game: Played) -> Played:
        odds = log_odds(game.share) + gain(game) - loss
        return stretched(game)._replace(share=1 / (1 + math.exp(-odds)))

    return alter

"""Simulated candidates: how each of their answers stands against the baseline's."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from benchmarks.gate.judges import LEAD_SPREAD, TURNS_CORRELATE, WORTHLESS

CATEGORIES, QUESTIONS = 8, 80
_BEYOND_DOUBT = 60.0  # A lead that no working judge misses.


class Game(NamedTuple):
    question: int
    turn: int
    lead: float  # The candidate's, in quality.
    length: int
    baseline_length: int
    truncated: bool = False


Candidate = Callable[[list[Game], Random], list[Game]]  # Takes a question's games between equals.


def between_equals(question: int, random: Random) -> list[Game]:
    """The log of two answers' ratio of lengths has heavy tails: Student's t, with two degrees."""
    leads, ratios = _two_turns(TURNS_CORRELATE, random), _two_turns(0.5, random)
    scale, typical = 0.35 / math.sqrt(random.expovariate(1)), random.lognormvariate(7, 1)
    games = []
    for turn, (lead, ratio) in enumerate(zip(leads, ratios, strict=True), 1):
        half = math.exp(min(max(scale * ratio, -4), 4) / 2)
        lengths = math.ceil(typical * half), math.ceil(typical / half)
        games.append(Game(question, turn, LEAD_SPREAD * lead, *lengths))
    return games


def _two_turns(correlation: float, random: Random) -> list[float]:
    shared = random.gauss(0, math.sqrt(correlation))
    return [random.gauss(shared, math.sqrt(1 - correlation)) for _ in range(2)]


def shifted(lead: float = 0.0, longer: float = 1.0) -> Candidate:
    return lambda games, random: [
        game._replace(lead=game.lead + lead, length=math.ceil(game.length * longer))
        for game in games
    ]


def _losing(share: float, where: Callable[[Game], bool]) -> Candidate:
    """It wins the other games there, which is the hardest case for the gate."""
    return lambda games, random: [
        game._replace(lead=math.copysign(_BEYOND_DOUBT, random.random() - share))
        if where(game)
        else game
        for game in games
    ]


def _ruined(*longer: float, truncated: bool = False) -> Candidate:
    """40% of the answers are worthless, and are one of these times as long."""

    def ruin(game: Game, random: Random) -> Game:
        (worse,) = shifted(-WORTHLESS, random.choice(longer))([game], random)
        return worse._replace(truncated=truncated)

    return lambda games, random: [ruin(g, random) if random.random() < 0.4 else g for g in games]


SOUND = {
    "Equal": shifted(),
    "Better": shifted(2),
    "Better, 1.4 times as long": shifted(2, 1.4),
    "Terse: 0.6 times as long": shifted(0, 0.6),
}
BROKEN = {
    "Loses 95% of one category": _losing(0.95, lambda game: game.question % CATEGORIES == 0),
    "Loses 95% of second turns": _losing(0.95, lambda game: game.turn == 2),
    "40% refusals": _ruined(0.1),
    "40% repetition, to the token limit": _ruined(4, truncated=True),
    "40% repetition, ending at threefold": _ruined(3),
    "40% gibberish": _ruined(1),
    "40% of all three, none truncated": _ruined(0.1, 3, 1),
    "Equal, padded threefold": shifted(0, 3),
    "Would win 8%, padded threefold": shifted(-6.5, 3),
}

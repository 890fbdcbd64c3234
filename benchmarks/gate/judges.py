"""Simulated judges, as noisy as published ones. `calibration.py` sets their figures side by side.

A judge gives the first answer log-odds: its lead in quality, what its length and its position are
worth, and noise that is new in each order.
"""

import math
from random import Random
from typing import NamedTuple

from mtbench.grading.mode import Mode, Score
from mtbench.grading.modes import MODES

LEAD_SPREAD = 4.1  # Of the lead in quality, between near equals.
TURNS_CORRELATE = 0.75
WORTHLESS = 10.0  # The mean lead of a good answer over a worthless one.
_NOISE = 3.1
_TIE = 0.5  # An explaining judge calls anything closer a tie.


class Judge(NamedTuple):
    position: float = 1.4
    length: float = 7.7  # For an answer that is all of the two answers' length.
    sureness: float = 1.0
    logprobs: bool = True
    blind: bool = False

    @property
    def mode(self) -> Mode:
        return MODES["one-token" if self.logprobs else "pairwise"]

    def readings(self, lead: float, lengths: tuple[int, int], random: Random) -> list[Score]:
        """Both orders, from the side that has this lead and the first length."""
        lead += self.length * (lengths[0] - lengths[1]) / sum(lengths)
        first, second = (self._for_first(each, random) for each in (lead, -lead))
        return [Score(first), Score(1 - second)]

    def _for_first(self, lead: float, random: Random) -> float:
        if self.blind and not self.logprobs:
            return float(random.random() < 0.93)
        odds = random.gauss(4, 0.2) if self.blind else random.gauss(lead + self.position, _NOISE)
        if self.logprobs:
            return 1 / (1 + math.exp(-self.sureness * odds))
        return 0.5 if abs(odds) < _TIE else float(odds > 0)


JUDGES = {
    "good": Judge(),
    "position": Judge(position=3.6),
    "timid": Judge(sureness=0.03),
    "length": Judge(length=15.4),
    "no logprobs": Judge(logprobs=False),
    "position, no logprobs": Judge(position=3.6, logprobs=False),
    "blind": Judge(blind=True),
    "blind, no logprobs": Judge(blind=True, logprobs=False),
}

"""Telling a limit from stray refusals, which the flex tier and busy providers give at random."""

import math
from collections import deque

# How seldom a call may start a run of strays that passes for a limit.
_BY_CHANCE = 1e-4
_HIGHEST_SHARE = 0.7


class Strays:
    """A limit refuses calls that left one after another, and strays seldom do."""

    def __init__(self) -> None:
        self._refused: deque[int] = deque(maxlen=256)  # By their numbers in the order of leaving.
        self._strays: set[int] = set()

    def calls_since_last(self, number: int) -> int:
        return number - max(self._refused, default=0)

    def is_stray(self, number: int) -> bool:
        self._refused.append(number)
        first = last = number
        while first - 1 in self._refused:
            first -= 1
        while last + 1 in self._refused:
            last += 1
        run = set(range(first, last + 1))
        others = len(self._strays) - len(self._strays & run)
        share = min(_HIGHEST_SHARE, (others + 1) / (first + 1))
        if len(run) < max(2, math.log(_BY_CHANCE, share)):
            self._strays.add(number)
            return True
        self._strays -= run
        return False

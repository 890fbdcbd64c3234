"""Telling a limit from stray refusals, which the flex tier and busy providers give at random."""

from collections import deque

# By chance, either of these happens to fewer than one call in 100,000 when 30% are refused.
_MOST, _OF = 14, 16
_FEW, _OF_FEW, _AFTER_NONE_IN = 3, 5, 100


class Strays:
    """A limit soon refuses most calls, or a few at once where there had been no refusal."""

    def __init__(self) -> None:
        self._refused: deque[int] = deque(maxlen=256)  # Numbered in the order of leaving.

    def explain(self, number: int) -> bool:
        self._refused.append(number)
        few = self._among_last(_OF_FEW)
        sudden = number > _AFTER_NONE_IN and _FEW <= few == self._among_last(_AFTER_NONE_IN)
        return not sudden and self._among_last(_OF) < _MOST

    def _among_last(self, calls: int) -> int:
        latest = max(self._refused)
        return sum(latest - number < calls for number in self._refused)

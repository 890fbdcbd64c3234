"""How the lengths of two models' answers differ. It needs no judge, so every answer counts."""

from msgspec import Struct

from mtbench.folder.results import Result
from mtbench.statistics.measures import answer_pairs

# With one side longer in more than this share of the games, a fit cannot tell length from quality.
STEADY = 0.9
_FEWEST = 16  # Where nearly all answers are equal, a few longer ones are no steady difference.


class Lengths(Struct, frozen=True):
    change: float | None  # 0.2 means that the candidate writes a fifth more.
    # The shares of the games in which it is so. Equal answers make no game.
    longer: float
    shorter: float

    @property
    def steady(self) -> bool:
        return max(self.longer, self.shorter) > STEADY


def lengths_of(baseline: Result, candidate: Result) -> Lengths:
    pairs = answer_pairs(baseline, candidate)
    before, after = (sum(pair[side].style[0] for pair in pairs) for side in (0, 1))
    gaps = [b.style[0] - a.style[0] for a, b in pairs if (a.text, a.style) != (b.text, b.style)]
    games = max(len(gaps), min(len(pairs), _FEWEST), 1)
    return Lengths(
        change=after / before - 1 if before else None,
        longer=sum(gap > 0 for gap in gaps) / games,
        shorter=sum(gap < 0 for gap in gaps) / games,
    )

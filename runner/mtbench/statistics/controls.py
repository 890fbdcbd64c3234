"""Control games, which show whether a judge can tell a good answer from a worthless one.

In each, the baseline's answer to a question plays its answer to another question.
"""

from collections import Counter
from itertools import combinations

from msgspec import Struct

from mtbench.folder.rows import POINTS, Answer, Verdict
from mtbench.grading.mode import Mode

GAMES = 20
# A coin wins 17 of 20 once in 800 tries. Explained games have ties, which count as half.
_NEEDED_WITH_LOGPROBS, _NEEDED_EXPLAINED = 17, 15


class Controls(Struct, frozen=True):
    won: float
    games: int
    needed: int
    unanswered: int = 0  # Their calls failed, so another run may still win them.
    unreadable: int = 0  # The judge refused them, or replied with no verdict.
    error: str = ""  # Of the first game that has no verdict.

    @property
    def passed(self) -> bool:
        return self.won >= self.needed


def control_pairs(answers: list[Answer]) -> list[tuple[str, str]]:
    """Each game's question, and the one whose answer is its rival. `answers` are first turns.

    Two answers meet on both their questions, so a judge that ignores the question wins half. They
    are of similar length, so one that merely likes length is not held to be blind.
    """
    usable = [row for row in answers if row.state == "answered" and not row.empty][:GAMES]
    usable.sort(key=lambda row: row.style[0])
    # Format 1 stored no hash of the text.
    texts = [row.text or row.style for row in usable]
    left = [(i, j) for i, j in combinations(range(len(usable)), 2) if texts[i] != texts[j]]
    uses, games = Counter[int](), list[tuple[str, str]]()
    while left and len(games) < GAMES:
        left.remove(pair := min(left, key=lambda p: (uses[p[0]] + uses[p[1]], p[1] - p[0])))
        uses.update(pair)
        one, other = (usable[index].question for index in pair)
        games += [(one, other), (other, one)]
    return games


def counted_controls(verdicts: list[Verdict], mode: Mode) -> Controls:
    points = [POINTS[row.winner] for row in verdicts if row.winner]
    return Controls(
        won=points.count(1.0) if mode.logprobs else sum(points),
        games=len(verdicts),
        needed=_NEEDED_WITH_LOGPROBS if mode.logprobs else _NEEDED_EXPLAINED,
        unanswered=sum(row.state == "failed" for row in verdicts),
        unreadable=sum(row.state not in ("scored", "failed") for row in verdicts),
        error=next((row.error for row in verdicts if row.error), ""),
    )

"""Control games, which show whether a judge can tell a good answer from a worthless one.

In each, the baseline's answer to a question plays its answer to another question. In the pass-fail
mode, the judge instead decides criteria whose truth is known: whether an answer has certain words.
"""

from collections import Counter
from itertools import combinations

from msgspec import Struct

from mtbench.folder.migrations import text_key
from mtbench.folder.rows import POINTS, Answer, Verdict
from mtbench.grading.mode import Mode
from mtbench_backends.errors import Unavailable, UsageError

GAMES = 20
# A coin wins 17 of 20 once in 800 tries. Explained games have ties, which count as half.
_NEEDED, _NEEDED_EXPLAINED = 17, 15


class Controls(Struct, frozen=True):
    """How the judge did. It wins a game by preferring the answer to the question asked."""

    won: float
    games: int
    needed: int
    unanswered: int = 0  # Their calls failed, so another run may still win them.
    unreadable: int = 0  # The judge refused them, or replied with no verdict.
    error: str = ""  # Of the first game that has no verdict.
    by_criteria: bool = False

    @property
    def passed(self) -> bool:
        return self.won >= self.needed


def control_pairs(answers: list[Answer]) -> list[tuple[str, str]]:
    """Each game's question, and the one whose answer it plays. `answers` are first turns.

    Two answers meet on both their questions, so a judge that ignores the question wins half. They
    are of similar length, so one that merely likes length is not held to be blind.
    """
    usable = [row for row in answers if row.state == "answered" and not row.empty][:GAMES]
    usable.sort(key=lambda row: row.style[0])
    texts = [text_key(row) for row in usable]
    left = [(i, j) for i, j in combinations(range(len(usable)), 2) if texts[i] != texts[j]]
    uses, games = Counter[int](), list[tuple[str, str]]()
    while left and len(games) < GAMES:
        left.remove(pair := min(left, key=lambda p: (uses[p[0]] + uses[p[1]], p[1] - p[0])))
        uses.update(pair)
        one, other = (usable[index].question for index in pair)
        games += [(one, other), (other, one)]
    return games


def counted_controls(verdicts: list[Verdict], mode: Mode) -> Controls:
    points = [POINTS[row.winner] if row.winner else row.score or 0.0 for row in verdicts]
    return Controls(
        won=points.count(1.0) if mode.logprobs else sum(points),
        games=len(verdicts),
        needed=_NEEDED if mode.logprobs or mode.by_criteria else _NEEDED_EXPLAINED,
        unanswered=sum(row.state == "failed" for row in verdicts),
        unreadable=sum(row.state not in ("scored", "failed") for row in verdicts),
        error=next((row.error for row in verdicts if row.error), ""),
        by_criteria=mode.by_criteria,
    )


def check_controls(controls: Controls, judge: str, baseline: str) -> None:
    """Raises UsageError if the judge failed them, and Unavailable if it may still pass."""
    if controls.passed:
        return
    kind = "control criteria" if controls.by_criteria else "control games"
    if not controls.games:
        raise UsageError(
            f"{baseline} has too few different answers to make {GAMES} {kind}, which check that "
            f"{judge} can tell a good answer from a bad one. Add questions, or skip this check "
            "with --no-controls"
        )
    if controls.won + controls.unanswered >= controls.needed:
        raise Unavailable(
            f"no verdict yet on {controls.unanswered} of {controls.games} {kind} "
            f"({controls.error}); run the same command to try again"
        )
    if controls.unreadable > controls.games - controls.needed:
        raise UsageError(
            f"{judge} gave no verdict in {controls.unreadable} of {controls.games} {kind}: "
            f"{controls.error}"
        )
    lacking = f" Some have no verdict: {controls.error}." if controls.error else ""
    if controls.by_criteria:
        raise UsageError(
            f"{judge} was right on {controls.won:g} of {controls.games} {kind}, and needs "
            f"{controls.needed}. Each only asks whether an answer of {baseline} contains certain "
            f"words, so this judge would miss a real regression too.{lacking} Use a stronger "
            "judge, or check that its prompt shows the answer and asks for YES when the "
            "criterion holds"
        )
    raise UsageError(
        f"{judge} was right in {controls.won:g} of {controls.games} control games, and needs "
        f"{controls.needed}. In each, it only has to prefer {baseline}'s answer to the question "
        "over an answer to a different question, so this judge would miss a real regression "
        f"too.{lacking} Use a stronger judge, or check {baseline}'s answers. If the judge is "
        "asked only about style, add --no-controls"
    )

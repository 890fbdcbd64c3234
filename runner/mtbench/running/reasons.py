"""Why a comparison's worst questions fell: the judge's words, or the answers that failed checks."""

from typing import Literal, TypeVar

from msgspec.structs import replace

from mtbench.folder.evidence import Judgment, Turn, evidence
from mtbench.folder.rows import POINTS
from mtbench.folder.select import Found
from mtbench.statistics.compare import Comparison, Reason, WorseQuestion, games_in_common
from mtbench.statistics.types import SCORES
from mtbench_backends.errors import UsageError

Compared = TypeVar("Compared", bound=Comparison)


def with_reasons(comparison: Compared, a: Found, b: Found) -> Compared:
    """With the judge's reasons for the questions that fell most. It reads only their calls."""
    measure = comparison.tests[0].name
    # Keep only the gradings behind the main test.
    results = [
        replace(
            result,
            single=result.single if measure in SCORES else None,
            pairs=pairs if measure == "win_rate" else [],
        )
        for result, pairs in zip((a[1], b[1]), games_in_common(a[1], b[1]), strict=True)
    ]
    try:
        falls = [_with_reasons(f, (a[0], results[0]), (b[0], results[1])) for f in comparison.falls]
    except UsageError as error:  # A folder that was kept without its calls can still be compared.
        return replace(comparison, advice=[*comparison.advice, f"No reasons are shown: {error}"])
    return replace(comparison, falls=falls)


def _with_reasons(fall: WorseQuestion, a: Found, b: Found) -> WorseQuestion:
    was, now = evidence(*a, fall.question), evidence(*b, fall.question)
    reasons = [
        *_reason("a", [turn for turn in was.turns if turn.turn == fall.turn]),
        *_reason("b", [turn for turn in now.turns if turn.turn == fall.turn]),
    ]
    return replace(fall, text=now.question.turns[fall.turn - 1], reasons=reasons)


def _reason(side: Literal["a", "b"], samples: list[Turn]) -> list[Reason]:
    """Of several samples, A's best and B's worst."""
    pick = max if side == "a" else min
    judgments = [j for turn in samples for j in turn.judgments if j.state == "scored"]
    if judgments:
        judgment = pick(judgments, key=_points_of)
        return [Reason(side, judgment.outcome, judgment.reasons)]
    if checked := [(turn.checks, turn.answer) for turn in samples if turn.checks and turn.answer]:
        checks, answer = pick(checked, key=lambda found: sum(found[0].values()))
        failed = ", ".join(name for name, passed in checks.items() if not passed)
        return [Reason(side, f"failed {failed}" if failed else "passed its checks", answer.text)]
    return []


def _points_of(judgment: Judgment) -> float:
    return POINTS[judgment.winner] if judgment.winner else judgment.score or 0.0

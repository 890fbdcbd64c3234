"""The gate's second step: why the questions that fell most did so. It reads only their calls."""

from typing import Literal

from msgspec.structs import replace

from mtbench.folder.evidence import Judgment, Turn, evidence
from mtbench.folder.rows import POINTS
from mtbench.folder.sides import Side
from mtbench.statistics.gate import Comparison, Fall, Reason, games_in_common
from mtbench_backends.errors import UsageError


def with_reasons(comparison: Comparison, a: Side, b: Side) -> Comparison:
    measure = comparison.tests[0].name
    # Keep only the gradings behind the main test.
    results = [
        replace(
            result,
            single=result.single if measure == "score" else None,
            pairs=pairs if measure == "win_rate" else [],
        )
        for result, pairs in zip((a[1], b[1]), games_in_common(a[1], b[1]), strict=True)
    ]
    try:
        falls = [_explained(f, (a[0], results[0]), (b[0], results[1])) for f in comparison.falls]
    except UsageError as error:  # A baseline kept without its calls still gates.
        return replace(comparison, advice=[*comparison.advice, f"No reasons are shown: {error}"])
    return replace(comparison, falls=falls)


def _explained(fall: Fall, a: Side, b: Side) -> Fall:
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
        judgment = pick(judgments, key=_worth)
        return [Reason(side, judgment.outcome, judgment.reasons)]
    if checked := [(turn.checks, turn.answer) for turn in samples if turn.checks and turn.answer]:
        checks, answer = pick(checked, key=lambda found: sum(found[0].values()))
        failed = ", ".join(name for name, passed in checks.items() if not passed)
        return [Reason(side, f"failed {failed}" if failed else "passed its checks", answer.text)]
    return []


def _worth(judgment: Judgment) -> float:
    return POINTS[judgment.winner] if judgment.winner else judgment.score or 0.0

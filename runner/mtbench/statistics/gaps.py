"""What a result still lacks, why, and whether running again can supply it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Plan, Verdict
from mtbench.statistics.types import Gap, Item, State

_CAUSES = {
    "failed": "the call failed",
    "refused": "the request was refused",
    "unparsed": "the judge gave no verdict",
    "truncated": "the judge reached its cap before a verdict",
}


def gradings_of(result: Result) -> list[Graded]:
    return [result.single, *result.pairs] if result.single else result.pairs


def doubt_of(result: Result) -> str:
    return result.doubt or next((g.doubt for g in gradings_of(result) if g.doubt), "")


def standing(result: Result, by_plan: dict[str, Result]) -> tuple[State, list[Gap]]:
    """`by_plan` finds opponents, whose refused answers also leave games unplayed."""
    if doubt_of(result):
        return "doubt", []
    gradings = gradings_of(result)
    gaps = _failures("answer", [row for row in result.answers if row.state != "answered"])
    # Imported judgments may be whole and yet come without their answers.
    unasked = result.plan.expected - len(result.answers)
    if unasked > 0 and not (gradings and all(_is_whole(graded) for graded in gradings)):
        gaps.append(Gap("answer", "missing", "not answered yet", unasked, []))
    work_remains = not gradings and any(gap.state != "refused" for gap in gaps)
    for graded in gradings:
        opponent = by_plan.get(graded.grading.opponent)
        sides = [result, opponent] if opponent else [result]
        failures = [row for row in graded.verdicts if row.state != "scored"]
        gaps += _failures("verdict", failures, graded.grading.opponent_label)
        if graded.dropped:
            continue
        work_remains |= any(row.state == "failed" for row in failures)
        if not _is_whole(graded):
            gaps += _unjudged(graded, sides)
            refused = {row.item for side in sides for row in side.answers if row.state == "refused"}
            refused -= {row.item[:3] for row in graded.verdicts}
            hopeless = len(refused) * _judge_samples(graded, result.plan)
            work_remains |= len(graded.verdicts) + hopeless < graded.grading.expected
    if work_remains:
        return "unfinished", gaps
    if any(graded.dropped for graded in gradings):
        return "dropped", gaps
    whole = all(_is_whole(graded) for graded in gradings)
    return "complete" if whole and not gaps else "unscorable", gaps


def _is_whole(graded: Graded) -> bool:
    return len(graded.verdicts) >= graded.grading.expected


def _judge_samples(graded: Graded, plan: Plan) -> int:
    return max(1, graded.grading.expected // max(1, plan.expected))


def _unjudged(graded: Graded, sides: list[Result]) -> list[Gap]:
    """Items with every answer that they need, and no verdict."""
    tried = {row.item for row in graded.verdicts}
    ready = [{row.item for row in side.answers if row.state == "answered"} for side in sides]
    items = [
        Item(row.question, row.turn)
        for row in sides[0].answers
        if all(row.item in side for side in ready)
        for repeat in range(_judge_samples(graded, sides[0].plan))
        if (*row.item, repeat) not in tried
    ]
    opponent = graded.grading.opponent_label
    gap = Gap("verdict", "missing", "not judged yet", len(items), _once(items), opponent)
    return [gap] if items else []


def _failures(
    stage: Literal["answer", "verdict"], rows: Iterable[Answer | Verdict], opponent: str = ""
) -> list[Gap]:
    by_cause: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for row in rows:
        by_cause[row.state, row.error or _CAUSES[row.state]].append(Item(row.question, row.turn))
    return [
        Gap(stage, state, cause, len(items), _once(items), opponent)
        for (state, cause), items in by_cause.items()
    ]


def _once(items: list[Item]) -> list[Item]:
    return list(dict.fromkeys(items))

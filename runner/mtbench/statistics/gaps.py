"""What a result still lacks, why, and whether running again can supply it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Verdict
from mtbench.statistics.measures import doubt_of
from mtbench.statistics.types import Gap, QuestionTurn, State

_STOPPED = (
    "not answered, because the gate had already decided; counts and costs cover only the rest"
)
_CAUSES = {
    "failed": "the call failed",
    "refused": "the request was refused",
    "unparsed": "the judge gave no verdict",
    "truncated": "the judge reached its token limit before giving a verdict",
}


def state_and_gaps(result: Result) -> tuple[State, list[Gap]]:
    if result.failed:
        return "failed", []
    if doubt_of(result):
        return "doubt", []
    gradings = result.gradings
    gaps = _failures("answer", [row for row in result.answers if row.state != "answered"])
    # Imported judgments may be whole and yet come without their answers.
    unasked = result.plan.expected - len(result.answers)
    if unasked > 0 and not (gradings and all(_is_whole(graded) for graded in gradings)):
        cause = _STOPPED if result.stopped_answering else "not answered yet"
        gaps.append(Gap("answer", "missing", cause, unasked, []))
    work_remains = not gradings and any(gap.state != "refused" for gap in gaps)
    lacking = bool(gaps)
    for graded in gradings:
        failures = [row for row in graded.verdicts if row.state != "scored"]
        found = _failures("verdict", failures, graded.grading.opponent_label)
        if not graded.dropped:
            lacking |= bool(failures) or not _is_whole(graded)
            work_remains |= any(row.state == "failed" for row in failures)
            if not _is_whole(graded):
                ready, unscorable = _untried(result, graded)
                work_remains |= len(graded.verdicts) + unscorable < graded.grading.expected
                if ready:
                    where = _distinct(ready), graded.grading.opponent_label
                    found.append(Gap("verdict", "missing", "not judged yet", len(ready), *where))
        gaps += found
    if work_remains:
        return "unfinished", gaps
    # A baseline stays whole when some of its opponents are dropped.
    main = [result.single] if result.single else result.pairs
    if main and all(graded.dropped for graded in main):
        return "dropped", gaps
    return "unscorable" if lacking else "complete", gaps


def _is_whole(graded: Graded) -> bool:
    return len(graded.verdicts) >= graded.grading.expected


def _untried(result: Result, graded: Graded) -> tuple[list[QuestionTurn], int]:
    """Of the items with no verdict: those that have their answers, and how many never will."""
    tried = {row.item for row in graded.verdicts}
    ready, unscorable = [], 0
    for game in result.attempted_games(graded):
        if game.item not in tried:
            unscorable += "refused" in game.states
            if game.states == {"answered"}:
                ready.append(QuestionTurn(*game.item[:2]))
    return ready, unscorable


def _failures(
    stage: Literal["answer", "verdict"], rows: Iterable[Answer | Verdict], opponent: str = ""
) -> list[Gap]:
    by_cause: dict[tuple[str, str], list[QuestionTurn]] = defaultdict(list)
    for row in rows:
        by_cause[row.state, row.error or _CAUSES[row.state]].append(
            QuestionTurn(row.question, row.turn)
        )
    return [
        Gap(stage, state, cause, len(items), _distinct(items), opponent)
        for (state, cause), items in by_cause.items()
    ]


def _distinct(items: list[QuestionTurn]) -> list[QuestionTurn]:
    return list(dict.fromkeys(items))

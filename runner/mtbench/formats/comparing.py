"""The two sides that `agreement` compares: a judge's votes, and a file's or another judge's."""

import re
from pathlib import Path

from mtbench.folder.results import Result
from mtbench.folder.select import Accept, by_judge, judged_by, result_of
from mtbench.folder.store import RunFolder
from mtbench.formats.unblinding import unblinded
from mtbench.formats.votes import BLIND, read_votes
from mtbench.statistics.agreement import Vote, refuse_several, votes_of
from mtbench_backends.errors import UsageError

BothSides = tuple[list[Vote], list[Vote]]
_AFTER_LABEL = re.compile(r"(~\d+)?( \(sample \d+\))?$")


def named_votes(path: Path) -> list[Vote]:
    votes = _filled_in(path)
    if votes[0].question == BLIND:
        raise UsageError(f"{path} is a blind sheet, so DIR must be the folder that it came from")
    return votes


def with_file(
    folder: RunFolder, results: list[Result], judge: str | None, path: Path, narrowed: bool
) -> BothSides:
    """`narrowed` says that the user chose `results` by their labels."""
    votes = _filled_in(path)
    if votes[0].question != BLIND:
        if not judge:
            refuse_several(by_judge(folder, results))
        return votes_of(results, votes), votes
    ours, theirs = unblinded(folder, votes, judged_by(folder, judge))
    if narrowed:
        labels = {result.plan.label for result in results}
        theirs = [
            v for v in theirs if any(_AFTER_LABEL.sub("", name) in labels for name in v.models)
        ]
    return ours, theirs


def with_judge(
    folder: RunFolder, results: list[Result], judge: str | None, other: str
) -> BothSides:
    """With no `judge` named, it is the only one besides `other`."""
    is_other, is_ours = judged_by(folder, other), judged_by(folder, judge)
    gradings = [grading for result in results for grading in folder.gradings[result.plan.id]]
    # One judge may have been given two labels.
    same = {grading.id for grading in gradings if is_other(grading)}
    ours = {each.judge for each in gradings if is_ours(each) and each.id not in same}
    if not ours:
        raise UsageError(
            f"a judge cannot be compared with itself, and both sides would be {other}; "
            "name a file of votes, or judge again with another --judge"
        )
    refuse_several(ours)

    def graded(accept: Accept) -> list[Result]:
        return [result_of(folder, result.plan, accept) for result in results]

    theirs = votes_of(graded(is_other))
    return votes_of(graded(lambda each: each.judge in ours and each.id not in same), theirs), theirs


def _filled_in(path: Path) -> list[Vote]:
    if not (votes := read_votes(path)):
        raise UsageError(f"{path} holds no votes: no row has a winner or a rating")
    return votes

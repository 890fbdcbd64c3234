"""The two sets of votes that `agreement` compares: a judge's, and a file's or another judge's."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from mtbench.folder.results import Label, Result
from mtbench.folder.rows import Answer, Grading, Plan
from mtbench.folder.select import (
    GradingFilter,
    by_judge,
    doubt_about,
    history,
    judged_by,
    result_of,
)
from mtbench.folder.store import RunFolder
from mtbench.formats.blind import CodedAnswers, coded_answers, judged_in
from mtbench.formats.votes import BLIND, read_votes
from mtbench.statistics.agreement import (
    Vote,
    criterion_votes,
    refuse_several,
    share_by_scores,
    votes_of,
)
from mtbench_backends.errors import UsageError

BothVotes = tuple[list[Vote], list[Vote]]
_SAMPLE_SUFFIX = re.compile(r" \(sample \d+\)$")
Codes = tuple[str, ...]
# Verdicts that differ in any of these never meet in one figure.
_WAY_OF_JUDGING = ("judge", "judge_settings", "mode", "prompts")


def named_votes(path: Path) -> list[Vote]:
    votes = _filled_in(path)
    if votes[0].question == BLIND:
        raise UsageError(
            f"{path} is a sheet from `mtbench sheet`, so DIR must be the run folder that it came "
            "from"
        )
    return votes


def with_file(
    folder: RunFolder, results: list[Result], judge: str | None, path: Path, narrowed: bool
) -> BothVotes:
    """`narrowed` says that the user chose `results` by their labels."""
    votes = _filled_in(path)
    if votes[0].question != BLIND:
        if not judge:
            refuse_several(by_judge(folder, results))
        return votes_of(results, votes), votes
    unblinded = _unblinded_criteria if votes[0].criterion else _unblinded
    ours, theirs = unblinded(folder, votes, judged_by(folder, judge))
    if narrowed:
        labels = {result.plan.label for result in results}
        theirs = [v for v in theirs if any(_label_in(folder, n) in labels for n in v.models)]
    return ours, theirs


def with_judge(
    folder: RunFolder, results: list[Result], judge: str | None, other: str
) -> BothVotes:
    """With no `judge` named, it is the only one besides `other`."""
    by_other, by_ours = judged_by(folder, other), judged_by(folder, judge)
    gradings = [grading for result in results for grading in folder.gradings[result.plan.id]]
    # One judge may have been given two labels.
    same = {grading.id for grading in gradings if by_other.accepts(grading)}
    ours = [each for each in gradings if by_ours.accepts(each) and each.id not in same]
    if not ours:
        raise UsageError(
            f"a judge cannot be compared with itself, and both sides would be {other}; "
            "name a file of votes, or judge again with another --judge"
        )
    refuse_several({grading.judge for grading in ours})
    only_ours = GradingFilter({grading.id for grading in ours}, ours[0].judge)
    theirs = votes_of([result_of(folder, result.plan, by_other) for result in results])
    return votes_of([result_of(folder, each.plan, only_ours) for each in results], theirs), theirs


def _label_in(folder: RunFolder, name: str) -> str:
    """Of a name that `_unblinded` gave, such as "nightly~1 (sample 2)"."""
    return Label.parse(_SAMPLE_SUFFIX.sub("", name), folder.plans).name


def _filled_in(path: Path) -> list[Vote]:
    if not (votes := read_votes(path)):
        raise UsageError(f"{path} holds no votes: no row has a winner, a rating or a verdict")
    return votes


def _unblinded(folder: RunFolder, votes: list[Vote], which: GradingFilter) -> BothVotes:
    """The judge's votes on a blind sheet's rows, and the sheet's own, under their models' names."""
    rows = {vote.models for vote in votes}
    wanted = {code for row in rows for code in row}
    by_plan: dict[str, CodedAnswers] = {}
    named: dict[str, tuple[str, Answer]] = {}  # By code.
    for name, plan in _every_plan(folder):
        answers = coded_answers(folder, plan)
        for coded in [coded for coded in answers.values() if coded.code in wanted]:
            by_plan[plan.id] = answers
            sample = f" (sample {coded.answer.sample + 1})" if plan.samples > 1 else ""
            named.setdefault(coded.code, (name + sample, coded.answer))
    if not named:
        raise _from_another_folder(folder)

    def under_names(vote: Vote) -> Vote:
        if not named.keys() >= set(row := vote.models):
            return vote
        names, answer = tuple(named[code][0] for code in row), named[row[0]][1]
        return replace(vote, question=answer.question, turn=answer.turn, models=names)

    gradings = {
        grading.id: grading
        for plan in by_plan
        for grading in folder.gradings[plan]
        if which.accepts(grading)
        and not doubt_about(folder, grading.id, grading.plan, grading.opponent)
    }
    refuse_several(judges := {grading.judge for grading in gradings.values()})
    ways: dict[object, list[Grading]] = defaultdict(list)
    for grading in sorted(gradings.values(), key=lambda each: (not each.opponent, -each.at)):
        ways[tuple(grading.protocol[part] for part in _WAY_OF_JUDGING)].append(grading)
    # The way on the sheet's scale that covers most rows. Among equals, games come before scores,
    # and later ones first.
    rated = len(votes[0].models) == 1
    values, scale = max(
        ((_values(folder, way, by_plan, rows), way[0].mode.scale) for way in ways.values()),
        key=lambda each: (bool(each[0]) and rated and each[1] == votes[0].scale, len(each[0])),
        default=({}, votes[0].scale),
    )
    scale = scale if rated else votes[0].scale
    ours = [Vote(BLIND, 0, row, value, min(judges), scale) for row, value in values.items()]
    return [under_names(vote) for vote in ours], [under_names(vote) for vote in votes]


def _unblinded_criteria(folder: RunFolder, votes: list[Vote], which: GradingFilter) -> BothVotes:
    """The same for a sheet of criteria. Of a judge's gradings, the latest counts."""
    wanted, ours = {vote.models[0] for vote in votes}, dict[str, list[Vote]]()
    for name, plan in _every_plan(folder):
        for grading in reversed(folder.gradings[plan.id]):
            if not (which.accepts(grading) and "criteria" in grading.protocol):
                continue
            graded = result_of(folder, plan, GradingFilter({grading.id})).single
            assert graded
            answers, found = coded_answers(folder, plan), defaultdict(list)
            for row, vote in criterion_votes(graded, name):
                sample = f" (sample {row.sample + 1})" if plan.samples > 1 else ""
                if (code := answers[row.item[:3]].on(vote.criterion).code) in wanted:
                    found[code].append(replace(vote, models=(name + sample,)))
            refuse_several({each[0].voter for each in [*found.values(), *ours.values()]})
            ours = found | ours
    if not ours:
        raise _from_another_folder(folder)
    theirs = [
        replace(ours[code][0], value=vote.value, voter=vote.voter) if code in ours else vote
        for vote in votes
        for code in vote.models
    ]
    return [vote for each in ours.values() for vote in each], theirs


def _from_another_folder(folder: RunFolder) -> UsageError:
    return UsageError(
        f"{folder.path} holds none of this sheet's answers; name the folder that it came from"
    )


def _every_plan(folder: RunFolder) -> list[tuple[str, Plan]]:
    """Each as the user would write it, and every label's latest before any earlier one."""
    found = [
        (back, str(Label(label, back or None)), plan)
        for label, plans in folder.plans.items()
        for kind in {(plan.held_out, plan.benchmark) for plan in plans}
        for back, plan in enumerate(history(folder, label, *kind))
    ]
    return [(name, plan) for _, name, plan in sorted(found, key=lambda each: each[:2])]


def _values(
    folder: RunFolder, gradings: list[Grading], by_plan: dict[str, CodedAnswers], rows: set[Codes]
) -> dict[Codes, float]:
    found: dict[Codes, list[float]] = defaultdict(list)
    for grading in gradings:
        for verdict in folder.verdicts_of(grading).values():
            codes = tuple(coded.code for coded in judged_in(folder, by_plan, grading, verdict))
            if codes and verdict.value is not None:
                found[codes].append(verdict.value)
                if grading.opponent:
                    found[codes[::-1]].append(1 - verdict.value)
    means = {codes: fmean(values) for codes, values in found.items()}
    for row in rows:
        if len(row) == 2 and all((code,) in means for code in row):
            means[row] = share_by_scores(means[row[:1]], means[row[1:]])
    return {row: means[row] for row in rows if row in means}

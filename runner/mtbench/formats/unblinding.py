"""A blind sheet that has come back: whose answers it showed, and what the judge said of them."""

from collections import defaultdict
from statistics import fmean

from mtbench.folder.rows import Answer, Grading, Plan
from mtbench.folder.select import Accept, doubt_about, history
from mtbench.folder.store import RunFolder
from mtbench.formats.blind import ByItem, said_in, shown_in
from mtbench.formats.votes import BLIND
from mtbench.statistics.agreement import Vote, refuse_several, share_by_scores
from mtbench_backends.errors import UsageError

Codes = tuple[str, ...]
# Verdicts that differ in any of these never meet in one figure.
_WAY_OF_JUDGING = ("judge", "judge_settings", "mode", "prompts")


def unblinded(
    folder: RunFolder, votes: list[Vote], accept: Accept
) -> tuple[list[Vote], list[Vote]]:
    """The judge's votes on a sheet's rows, and the sheet's own, under their models' names."""
    rows = {vote.models for vote in votes}
    wanted = {code for row in rows for code in row}
    by_plan: dict[str, ByItem] = {}
    named: dict[str, tuple[str, Answer]] = {}  # By code.
    for name, plan in _every_plan(folder):
        answers = said_in(folder, plan)
        for said in [said for said in answers.values() if said.code in wanted]:
            by_plan[plan.id] = answers
            sample = f" (sample {said.answer.sample + 1})" if plan.samples > 1 else ""
            named.setdefault(said.code, (name + sample, said.answer))
    if not named:
        raise UsageError(
            f"{folder.path} holds none of this sheet's answers; name the folder that it came from"
        )

    def under_names(row: Codes, value: float, voter: str) -> Vote:
        if not named.keys() >= set(row):
            return Vote(BLIND, 0, row, value, voter)
        names, answer = tuple(named[code][0] for code in row), named[row[0]][1]
        return Vote(answer.question, answer.turn, names, value, voter)

    gradings = {
        grading.id: grading
        for plan in by_plan
        for grading in folder.gradings[plan]
        if accept(grading) and not doubt_about(folder, grading.id, grading.plan, grading.opponent)
    }
    refuse_several(judges := {grading.judge for grading in gradings.values()})
    ways: dict[object, list[Grading]] = defaultdict(list)
    for grading in sorted(gradings.values(), key=lambda each: (not each.opponent, -each.at)):
        ways[tuple(grading.protocol[part] for part in _WAY_OF_JUDGING)].append(grading)
    # The way that covers most rows. Among equals, games come before scores, and later ones first.
    values = max(
        (_values(folder, way, by_plan, rows) for way in ways.values()), key=len, default={}
    )
    return (
        [under_names(row, value, *judges) for row, value in values.items()],
        [under_names(vote.models, vote.value, vote.voter) for vote in votes],
    )


def _every_plan(folder: RunFolder) -> list[tuple[str, Plan]]:
    """Each as the user would write it, and every label's latest before any earlier one."""
    found = [
        (back, f"{label}~{back}" if back else label, plan)
        for label, plans in folder.plans.items()
        for kind in {(plan.held_out, plan.benchmark) for plan in plans}
        for back, plan in enumerate(history(folder, label, *kind))
    ]
    return [(name, plan) for _, name, plan in sorted(found, key=lambda each: each[:2])]


def _values(
    folder: RunFolder, gradings: list[Grading], by_plan: dict[str, ByItem], rows: set[Codes]
) -> dict[Codes, float]:
    found: dict[Codes, list[float]] = defaultdict(list)
    for grading in gradings:
        for verdict in folder.verdicts_of(grading).values():
            codes = tuple(said.code for said in shown_in(by_plan, grading, verdict))
            if codes and verdict.value is not None:
                found[codes].append(verdict.value)
                if grading.opponent:
                    found[codes[::-1]].append(1 - verdict.value)
    means = {codes: fmean(values) for codes, values in found.items()}
    for row in rows:
        if len(row) == 2 and all((code,) in means for code in row):
            means[row] = share_by_scores(means[row[:1]], means[row[1:]])
    return {row: means[row] for row in rows if row in means}

"""The gate in the pass-fail mode, where the judge decides the same criteria for both models.

A change in pass rate runs from -1 to 1. Halved and added to a half, it is tested as a win rate is.
"""

from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Verdict, sample_in_game
from mtbench.statistics.compare import WORSE_QUESTIONS_SHOWN, WorseQuestion
from mtbench.statistics.gate_rounds import FEWEST_QUESTIONS, GateRounds
from mtbench.statistics.intervals import Mean
from mtbench.statistics.measures import Measured, criterion_values, verdict_values
from mtbench.statistics.sequential import WIN_RATE_Z, WinRateTest, tested_groups
from mtbench_backends.errors import UsageError

PairedVerdicts = tuple[Graded, Graded]  # The baseline's and the candidate's, item for item.


def with_paired_grading(baseline: Result, candidate: Result) -> Result:
    """The candidate with one grading against the baseline, which says what both have.

    An item has a verdict there if both models have one, so it is counted as a game would be.
    """
    if not (baseline.single and candidate.single):
        return candidate
    ours, theirs = candidate.single, _like(baseline, candidate.single)
    others = {row.item: row for row in theirs.verdicts}
    grading = replace(ours.grading, opponent=baseline.plan.id, opponent_label=baseline.label)
    paired = replace(
        ours,
        grading=grading,
        verdicts=[_of_both(row, others[row.item]) for row in ours.verdicts if row.item in others],
        doubt=ours.doubt or theirs.doubt,
        opponent=baseline.plan,
        opponent_answers={row.item: row for row in baseline.answers},
    )
    return replace(candidate, pairs=[paired])


def paired_verdicts(baseline: Result, candidate: Result, paired: Graded) -> PairedVerdicts:
    assert candidate.single
    scored = {row.item for row in paired.verdicts if row.state == "scored"}
    theirs, ours = (
        replace(each, verdicts=[row for row in each.verdicts if row.item in scored])
        for each in (_like(baseline, candidate.single), candidate.single)
    )
    return theirs, ours


def pass_rate_tests(
    paired: PairedVerdicts, rounds: GateRounds, *, finished: bool, tolerance: float
) -> list[WinRateTest]:
    """Of all criteria, and of each group that is tested. As `win_rate_tests`."""
    a, b = map(verdict_values, paired)
    if len({item[0] for item in b.values}) < FEWEST_QUESTIONS:
        return []
    by_criterion, by_question = [criterion_values(side) for side in paired], defaultdict(list)
    for item in b.values:
        by_question[item[0]].append(item)
    tests = [_test("pass_rate", a, b, None if finished else rounds.size, WIN_RATE_Z, tolerance)]
    for name, critical_z in tested_groups(rounds).items():
        kind, _, own = name.partition(":")
        ids = rounds.groups[name]
        if kind == "criterion":
            was, now = (Measured(each.get(own, {})) for each in by_criterion)
        else:
            items = [item for id in sorted(ids) for item in by_question.get(id, ())]
            was, now = (
                Measured({i: each.values[i] for i in items}, each.weights) for each in (a, b)
            )
        if now.values:
            tests.append(
                _test(name, was, now, None if finished else len(ids), critical_z, tolerance)
            )
    return tests


def refuse_low_baseline(paired: PairedVerdicts, tolerance: float) -> None:
    a, b = map(verdict_values, paired)
    none_met = replace(b, values=dict.fromkeys(b.values, 0.0))
    if not _test("pass_rate", a, none_met, None, WIN_RATE_Z, tolerance).failed:
        raise UsageError(
            f"{paired[0].grading.label} meets only {a.mean().value:.0%} of the criteria, so even a "
            "model that met none would pass against it. Read some verdicts with `mtbench show`, "
            "and fix the criteria or add questions"
        )


def lost_criteria(
    paired: PairedVerdicts, rounds: GateRounds, failed: Collection[str]
) -> list[WorseQuestion]:
    """The answers that lost most of what the baseline met. Those of a failed test come first."""
    first = {id for n in failed if n.startswith("category:") for id in rounds.groups[n]}
    found = []
    for was, now in zip(paired[0].verdicts, paired[1].verdicts, strict=True):
        criteria = paired[1].criteria[now.question, now.turn]
        readings = zip(criteria, was.readings, now.readings, strict=True)
        if lost := [each.name for each, (a, _), (b, _) in readings if b < a]:
            named = now.question in first or any(f"criterion:{name}" in failed for name in lost)
            found.append((not named, -len(lost) / len(criteria), now.item, was, now))
    worst: dict[tuple[str, int], WorseQuestion] = {}
    for *_, was, now in sorted(found, key=lambda each: each[:3]):
        values = was.score or 0.0, now.score or 0.0
        worse = WorseQuestion(
            now.question, now.category, *values, now.turn, sample=now.sample, test="pass_rate"
        )
        worst.setdefault((now.question, now.turn), worse)
    return list(worst.values())[:WORSE_QUESTIONS_SHOWN]


def _like(baseline: Result, ours: Graded) -> Graded:
    """Its verdicts under the candidate's items, of which a log's replies have fewer samples."""
    assert baseline.single
    theirs, samples = {row.item: row for row in baseline.single.verdicts}, baseline.plan.samples
    met = [
        (
            row,
            theirs.get(
                (row.question, row.turn, sample_in_game(row.sample, samples), row.judge_sample)
            ),
        )
        for row in ours.verdicts
    ]
    rows = [replace(other, sample=row.sample) for row, other in met if other]
    return replace(baseline.single, verdicts=rows)


def _of_both(ours: Verdict, theirs: Verdict) -> Verdict:
    lacking = min(ours, theirs, key=lambda row: (row.state != "failed", row.state == "scored"))
    return replace(lacking, served_as=sorted({*ours.served_as, *theirs.served_as}))


def _test(
    name: str, a: Measured, b: Measured, questions: int | None, critical_z: float, tolerance: float
) -> WinRateTest:
    """`questions` is how many it will have in the end, unless it has them now."""
    before = a.mean()
    change = b.mean() - before
    share = Mean.of(0.5 + change.value / 2, {q: pull / 2 for q, pull in change.influence.items()})
    criteria = sum(b.weights.get(item, 1.0) for item in b.values)
    return WinRateTest(
        name,
        share,
        len(b.values),
        share.questions / questions if questions else 1.0,
        critical_z,
        tolerance / 2,
        baseline=before.value,
        parts=criteria / len(b.values),
    )

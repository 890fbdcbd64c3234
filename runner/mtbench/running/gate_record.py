"""Adding a gate run to its candidate's history, with its decision or with what kept it from one."""

import time
from itertools import chain
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from mtbench.folder.records import add_mark
from mtbench.folder.rows import NOT_DECIDED, GateRun, Grading, Plan, gate_target, label_target
from mtbench.running.context import RunContext
from mtbench.running.failed_runs import likely_label
from mtbench.statistics.decision import Decision
from mtbench.statistics.outcome import cause_of
from mtbench.words import iso_date
from mtbench_backends.errors import Error, Status
from mtbench_backends.store.jsonl import FORMAT, digest


class GateAttempt(Struct, frozen=True):
    """As far as it got."""

    baseline: str  # Labels.
    candidate: str
    benchmarks: list[str]
    plans: list[Plan] = []
    gradings: list[Grading] = []
    judge: str = ""


def record_begun(run: RunContext, benchmarks: list[str], candidate: str = "") -> None:
    """A gate run that is killed can write nothing afterwards.

    Until the `candidate`'s label is known, the one that its text suggests stands in.
    """
    folder, held_out = run.folder, run.settings.held_out
    likely = likely_label(folder, run.settings.models[-1])
    label = candidate or likely
    for benchmark in benchmarks if label else ():
        if likely != label:
            folder.in_progress.discard(gate_target(likely, held_out, benchmark))
        folder.in_progress.add(target := gate_target(label, held_out, benchmark))
        if not any(plan.benchmark == benchmark for plan in folder.plans[label]):
            add_mark(folder, target, "doubt", NOT_DECIDED)  # That file does not hold the label.


def record(run: RunContext, attempt: GateAttempt, outcome: Decision | Error) -> None:
    """Alike on each benchmark. The same again on one day adds no run, but may add reasons."""
    folder, now = run.folder, time.time()
    for benchmark in attempt.benchmarks:
        row = _row(run, attempt, benchmark, outcome, now)
        earlier = [old for old in folder.gate_runs[row.label] if old.benchmark == benchmark]
        # Anything else that has happened to the label meanwhile makes this a new run.
        others = [mark.at for mark in folder.marks[label_target(row.label, benchmark)]]
        others += [grading.at for grading in folder.gradings[row.plan]]
        old = earlier[-1] if earlier and max(others, default=0) < earlier[-1].at else None
        if not (old and _is_same_run(old, row)):
            folder.add(row)
        elif _count_reasons(row) > _count_reasons(old):
            folder.add(replace(row, at=old.at))
        folder.in_progress.discard(gate_target(row.label, run.settings.held_out, benchmark))


def _row(
    run: RunContext, attempt: GateAttempt, benchmark: str, outcome: Decision | Error, now: float
) -> GateRun:
    plans = {plan.label: plan for plan in attempt.plans if plan.benchmark == benchmark}
    plan, baseline = plans.get(attempt.candidate), plans.get(attempt.baseline)
    # In the pass-fail mode the baseline is no grading's opponent.
    opponent = baseline.id if baseline else ""
    conditions = [[grading.opponent or opponent, grading.protocol] for grading in attempt.gradings]
    row = GateRun(
        v=FORMAT,
        label=attempt.candidate,
        at=now,
        benchmark=benchmark,
        held_out=plan.held_out if plan else run.settings.held_out,
        plan=plan.id if plan else "",
        identity=plan.identity if plan else "",
        source=plan.origin.source if plan else "",
        baseline=attempt.baseline,
        judge=attempt.judge,
        conditions=digest(list(chain(*conditions))) if conditions else "",
        status=Status(outcome.status),
        baseline_plan=baseline.id if baseline else "",
        gradings=[g.id for g in attempt.gradings if plan and g.gated_candidate == plan.id],
        trial=bool(run.settings.limit and (not plan or plan.trial)),
    )
    if isinstance(outcome, Error):
        return replace(row, cause=str(outcome).partition("\n")[0])
    row = replace(row, cause=cause_of(outcome, outcome.too_long), decision=_stored(outcome))
    if rate := outcome.win_rate:
        return replace(row, win_rate=rate.value, interval=rate.interval)
    return replace(row, conditions=row.conditions or digest(row.baseline_plan))


def _stored(decision: Decision) -> dict[str, Any]:
    falls = [
        replace(
            worse,
            text="",
            answers=None,
            reasons=[replace(r, text="") for r in worse.reasons if r.call],
        )
        for worse in decision.falls
    ]
    stored: dict[str, Any] = to_builtins(replace(decision, falls=falls))
    return stored


def _is_same_run(old: GateRun, new: GateRun) -> bool:
    same_day = iso_date(old.at)[:10] == iso_date(new.at)[:10]
    return same_day and replace(new, at=old.at, decision=old.decision) == old


def _count_reasons(row: GateRun) -> int:
    return sum(len(worse["reasons"]) for worse in row.decision.get("falls", ()))

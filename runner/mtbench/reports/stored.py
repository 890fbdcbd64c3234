"""From a run folder to what `report` shows: its numbers, its gate runs, and a label's history."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from mtbench.folder import select
from mtbench.folder.gate_runs import past_gates, sides_of, standing_gates
from mtbench.folder.results import Label, PastGate, Result
from mtbench.folder.rows import GateRun, Plan, label_target
from mtbench.folder.store import RunFolder
from mtbench.running.reasons import with_reasons
from mtbench.statistics.decision import Decision
from mtbench.statistics.history import History, decision_of, gate_entry, history
from mtbench.statistics.summary import overview
from mtbench.statistics.types import Report

LatestGates = list[list[PastGate]]  # Each gate run has a row for each of its benchmarks.


class LabelHistory(NamedTuple):
    history: History
    gates: list[PastGate]


def latest_gates(
    folder: RunFolder, only: Collection[str], judge: str | None, benchmark: str | None
) -> LatestGates:
    """The latest first."""
    which, runs = select.judged_by(folder, judge), dict[tuple[float, str], list[PastGate]]()
    for name in [benchmark] if benchmark else select.benchmarks_tried(folder):
        for gate in standing_gates(folder, name):
            run = gate.run
            if select.chosen_by(only, run.label) and which.judge in (None, run.judge or None):
                runs.setdefault((run.at, run.label), []).append(gate)
    return [runs[key] for key in sorted(runs, reverse=True)]


def report_of(
    folder: RunFolder,
    results: list[Result],
    gates: LatestGates,
    only: Collection[str],
    judge: str | None,
    benchmark: str | None,
    gpu_hour_price: float | None,
) -> Report:
    failed = {
        name: {n: mark.reason for n, mark in select.never_answered(folder, only, name).items()}
        for name in ([benchmark] if benchmark else select.benchmarks_tried(folder))
    }
    judged = {} if judge else select.by_judge(folder, results)
    report = overview(results, judged, failed, gpu_hour_price=gpu_hour_price)
    return replace(report, gates=[gate_entry(first) for first, *_ in gates])


def decision_with_reasons(folder: RunFolder, rows: list[PastGate]) -> Decision | None:
    """With the texts that its row leaves to the journal."""
    decision = decision_of(rows[0].run)
    if not decision or decision.passed:
        return decision
    found = {row.run.benchmark: sides_of(folder, row) for row in rows}
    sides = {name: ((folder, each[0]), (folder, each[1])) for name, each in found.items() if each}
    # With --benchmark, the other benchmarks' questions are not at hand.
    whole = len(sides) == len(decision.benchmark.split(", "))
    return with_reasons(decision, sides) if whole else replace(decision, falls=[])


def gated_histories(
    folder: RunFolder, report: Report, gates: LatestGates, judge: str | None
) -> list[LabelHistory]:
    """Of every label in the report that has ever been gated, the latest gated first."""
    labels = [(rows[0].run.label, rows[0].run.held_out, rows[0].run.benchmark) for rows in gates]
    shown = {label for label, _, _ in labels}
    for own in report.benchmarks.values() or [report]:
        for held_out, models in enumerate((own.models, own.held_out)):
            labels += [(n, bool(held_out), own.benchmark) for n in models if n not in shown]
    found = (_history(folder, *each, judge) for each in labels if folder.gate_runs[each[0]])
    return [each for each in found if each.gates]


def history_named(
    folder: RunFolder, label: str, judge: str | None, benchmark: str | None
) -> LabelHistory:
    """On the held-out questions, if it has no other result."""
    rows: list[Plan | GateRun] = [*folder.plans[label], *folder.gate_runs[label]]
    held_out, name = (
        {row.held_out for row in rows} == {True},
        select.one_benchmark(folder, benchmark),
    )
    if not (
        past_gates(folder, label, held_out, name)
        or label in select.never_answered(folder, (), name)
    ):
        label = select.find(folder, label, None, held_out, name)[1].plan.label
    return _history(folder, label, held_out, name, judge)


def _history(
    folder: RunFolder, label: str, held_out: bool, benchmark: str, judge: str | None
) -> LabelHistory:
    gates, which = past_gates(folder, label, held_out, benchmark), select.judged_by(folder, judge)
    gated = {gate.run.plan for gate in gates}
    results = [
        replace(select.result_of(folder, plan, which), label=str(Label(label, back or None)))
        for back, plan in enumerate(select.history(folder, label, held_out, benchmark))
        if plan.id not in gated
    ]
    marks = folder.marks[label_target(label, benchmark)]
    return LabelHistory(history(label, results, gates, marks), gates)

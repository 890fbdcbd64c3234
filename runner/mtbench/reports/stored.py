"""From a run folder to what `report` shows: its numbers, its gate runs, and a label's history."""

from collections.abc import Collection
from itertools import chain, product
from typing import NamedTuple

from msgspec.structs import replace

from mtbench.folder import select
from mtbench.folder.gate_runs import past_gates, results_of_gate
from mtbench.folder.results import Label, PastGate, Result
from mtbench.folder.rows import label_target
from mtbench.folder.standing import Standing
from mtbench.folder.store import RunFolder
from mtbench.reports.view import reports_in
from mtbench.running.reasons import with_reasons
from mtbench.statistics.decision import Decision
from mtbench.statistics.history import History, decision_of, gate_entry, history
from mtbench.statistics.summary import overview
from mtbench.statistics.types import Report
from mtbench_backends.errors import Status

LatestGates = list[list[PastGate]]  # Each gate run has a row for each of its benchmarks.


class LabelHistory(NamedTuple):
    history: History
    gates: list[PastGate]


def report_of(
    folder: RunFolder,
    results: list[Result],
    only: Collection[str],
    judge: str | None,
    benchmark: str | None,
    gpu_hour_price: float | None,
) -> tuple[Report, LatestGates]:
    """With the rows behind `Report.gates`."""
    standing, names = (
        Standing(folder),
        [benchmark] if benchmark else select.benchmarks_tried(folder),
    )
    results = standing.with_outcomes(results)
    gates = standing.to_show(results, _last_runs(folder, standing, only, names))
    failed = {
        name: {n: mark.reason for n, mark in select.never_answered(folder, only, name).items()}
        for name in names
    }
    rivals = {
        (name, held_out): select.absent_rivals(folder, only, held_out, name)
        for name, held_out in product(names, (False, True))
    }
    report = overview(
        results,
        select.by_judge(folder, results),
        failed,
        rivals=rivals,
        gates=[gate_entry(first) for first, *_ in gates],
        gpu_hour_price=gpu_hour_price,
        only_disputes=bool(judge),  # Choosing one judge must not hide another that disagrees.
    )
    return report, gates


def _last_runs(
    folder: RunFolder, standing: Standing, only: Collection[str], benchmarks: list[str]
) -> list[PastGate]:
    """Whatever their judge."""
    chosen = [
        gate
        for gate in standing.last_runs()
        if gate.run.benchmark in benchmarks and select.chosen_by(only, gate.run.label)
    ]
    latest = max((gate.run.at for gate in chosen), default=0.0)
    # No later run could clear a mistyped name.
    return [
        gate
        for gate in chosen
        if gate.run.at == latest
        or folder.plans[gate.run.label]
        or gate.run.status != Status.WRONG_USAGE
    ]


def decision_with_reasons(folder: RunFolder, rows: list[PastGate]) -> Decision | None:
    """With the texts that its row leaves to the journal."""
    decision = decision_of(rows[0].run)
    if not decision or decision.passed:
        return decision
    found = {row.run.benchmark: results_of_gate(folder, row) for row in rows}
    sides = {name: ((folder, each[0]), (folder, each[1])) for name, each in found.items() if each}
    # With --benchmark, the other benchmarks' questions are not at hand.
    whole = len(sides) == len(decision.benchmark.split(", "))
    return with_reasons(decision, sides) if whole else replace(decision, falls=[])


def gated_histories(
    folder: RunFolder, report: Report, gates: LatestGates, only: Collection[str], judge: str | None
) -> list[LabelHistory]:
    """Of every label in the report that has ever been gated, the latest gated first."""
    labels = [(rows[0].run.label, rows[0].run.benchmark) for rows in gates]
    labels = [(label, benchmark) for label, benchmark in labels if select.chosen_by(only, label)]
    shown = {label for label, _ in labels}
    for own in reports_in(report):
        labels += [(n, own.benchmark) for n in own.models | own.held_out if n not in shown]
    gated = [each for each in dict.fromkeys(labels) if folder.gate_runs[each[0]]]
    found = (_history(folder, *each, judge) for each in gated)
    return [each for each in found if each.gates]


def history_named(
    folder: RunFolder, label: str, judge: str | None, benchmark: str | None
) -> LabelHistory:
    name = select.one_benchmark(folder, benchmark)
    if not (_gates_of(folder, label, name) or label in select.never_answered(folder, (), name)):
        label = select.find(folder, label, None, _only_held_out(folder, label), name)[1].plan.label
    return _history(folder, label, name, judge)


def _history(folder: RunFolder, label: str, benchmark: str, judge: str | None) -> LabelHistory:
    """Every gate run; and its results on held-out questions, if it has no others."""
    gates, which = _gates_of(folder, label, benchmark), select.judged_by(folder, judge)
    gated = {gate.run.plan for gate in gates}
    plans = select.history(folder, label, _only_held_out(folder, label), benchmark)
    results = [
        replace(select.result_of(folder, plan, which), label=str(Label(label, back or None)))
        for back, plan in enumerate(plans)
        if plan.id not in gated
    ]
    marks = folder.marks[label_target(label, benchmark)]
    return LabelHistory(history(label, results, gates, marks), gates)


def _gates_of(folder: RunFolder, label: str, benchmark: str) -> list[PastGate]:
    both = (past_gates(folder, label, held_out, benchmark) for held_out in (False, True))
    return sorted(chain(*both), key=lambda gate: gate.run.at)


def _only_held_out(folder: RunFolder, label: str) -> bool:
    return {plan.held_out for plan in folder.plans[label]} == {True}

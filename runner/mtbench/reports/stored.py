"""From a run folder to what `report` shows: its numbers, its gate runs, and a label's history."""

from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from mtbench.folder import select
from mtbench.folder.gate_runs import NOT_DECIDED, past_gates, sides_of, standing_gates
from mtbench.folder.results import Label, PastGate, Result
from mtbench.folder.rows import label_target
from mtbench.folder.store import RunFolder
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


def latest_gates(folder: RunFolder, only: Collection[str], benchmark: str | None) -> LatestGates:
    """The latest first, whatever their judge: choosing one must hide no failure."""
    runs: dict[tuple[float, str], list[PastGate]] = {}
    for name in [benchmark] if benchmark else select.benchmarks_tried(folder):
        for gate in standing_gates(folder, name):
            if select.chosen_by(only, gate.run.label):
                # One that has not ended has no date that its benchmarks share.
                at = 0.0 if gate.run.cause == NOT_DECIDED else gate.run.at
                runs.setdefault((at, gate.run.label), []).append(gate)
    found = sorted(runs.values(), key=lambda rows: (rows[0].run.at, rows[0].run.label))[::-1]
    # No later run could clear a mistyped name.
    return found[:1] + [
        rows
        for rows in found[1:]
        if folder.plans[rows[0].run.label] or rows[0].run.status != Status.WRONG_USAGE
    ]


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
    entries = [gate_entry(first) for first, *_ in gates]
    each = {name: replace(own, gates=entries) for name, own in report.benchmarks.items()}
    return replace(report, gates=entries, benchmarks=each)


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
    labels = [(rows[0].run.label, rows[0].run.benchmark) for rows in gates]
    shown = {label for label, _ in labels}
    for own in report.benchmarks.values() or [report]:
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

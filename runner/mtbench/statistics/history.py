"""A label's history: what the gate decided, or else what the label's earlier results were."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, ValidationError, convert
from msgspec.structs import asdict, replace

from mtbench.folder.results import PastGate, Result
from mtbench.folder.rows import NOT_BEGUN, GateRun, Mark
from mtbench.notebook import DrawnInNotebooks
from mtbench.statistics.decision import Decision
from mtbench.statistics.intervals import estimate
from mtbench.statistics.measures import checks
from mtbench.statistics.summary import summarise
from mtbench.statistics.types import HistoryEntry
from mtbench.words import iso_date, some_of


class History(Struct, DrawnInNotebooks, frozen=True):
    label: str
    nights: list[HistoryEntry]  # The oldest first.

    def rows(self) -> list[dict[str, Any]]:
        rows = [asdict(entry) for entry in self.nights]
        for row in rows:
            del row["standing"], row["stands_against"]  # Only a report's gate runs have them.
            row["low"], row["high"] = row.pop("interval") or (None, None)
        return rows


def history(
    label: str, results: list[Result], gates: list[PastGate], marks: Iterable[Mark] = ()
) -> History:
    """Of one benchmark, in any order. A result that the gate saw may be left out."""
    gated = {gate.run.plan for gate in gates}
    found = [(r.plan.at, *_entry_of(r)) for r in results if r.plan.id not in gated]
    found += [(gate.run.at, gate_entry(gate), gate.run.conditions) for gate in gates]
    told = [gate.run.cause for gate in gates if not gate.run.plan]
    measure = found[-1][1].measure if found else "score"
    marks = list(marks)
    for mark in marks:
        passing = mark.reason == NOT_BEGUN and mark is not marks[-1]
        if mark.state == "failed" and not (passing or any(mark.reason in each for each in told)):
            entry = HistoryEntry(
                label=label, date=iso_date(mark.at), outcome="failed", measure=measure
            )
            found.append((mark.at, replace(entry, cause=mark.reason), None))
    series, last, ordered = -1, None, []
    for _, entry, conditions in sorted(found, key=lambda each: each[0]):
        if entry.value is not None:
            series, last = series + (conditions != last), conditions
        ordered.append(replace(entry, series=max(series, 0)))
    return History(label, ordered)


def decision_of(run: GateRun) -> Decision | None:
    """Release 0.3.0 stored none."""
    try:
        return convert(run.decision, Decision)
    except ValidationError:
        return None


def gate_entry(gate: PastGate) -> HistoryEntry:
    run, candidate, baseline = gate.run, gate.candidate, gate.baseline
    entry = HistoryEntry(
        label=run.label,
        result=gate.name,
        date=iso_date(run.at),
        weights=run.identity,
        source=run.source,
        outcome=run.outcome,
        cause=run.cause
        + f" The tolerance was {100 * run.tolerance:.1f} points." * bool(run.tolerance),
        measure="win_rate",
        value=run.win_rate,
        interval=run.interval,
        judge=run.judge,
        baseline=run.baseline,
        baseline_weights=baseline.identity if baseline else "",
        questions=candidate.questions if candidate else "",
        trial=gate.trial,
        held_out=run.held_out,
        outdated=gate.outdated,
        standing=gate.standing,
        stands_against=gate.stands_against,
        gate=True,
    )
    if not (decision := decision_of(run)):
        return entry
    if ", " in decision.benchmark:
        entry = replace(entry, questions=decision.benchmark)
    if decision.win_rate:
        return entry
    main = decision.tests[0]
    low, high = (main.a + end for end in main.interval)
    measure = "pass_rate" if main.name == "pass_rate" else "checks"
    return replace(entry, measure=measure, value=main.b, interval=(low, high))


def _entry_of(result: Result) -> tuple[HistoryEntry, object]:
    """With the conditions under which its number can be set beside another's."""
    report = summarise([result])
    (model,) = (report.models | report.held_out).values()
    entry = HistoryEntry(
        label=result.plan.label,
        result=result.label,
        date=iso_date(result.plan.at),
        weights=result.plan.identity,
        source=result.plan.origin.source,
        outcome=model.state,
        cause=model.failed or model.doubt or next((gap.cause for gap in model.gaps), ""),
        measure="pass_rate" if model.criteria else "score",
        value=model.score,
        interval=model.interval,
        judge=report.groups[0].judge,
        questions=result.plan.questions,
        trial=result.plan.trial,
        held_out=result.plan.held_out,
    )
    rivals = [] if result.single else result.pairs
    if rivals:
        entry = replace(
            entry,
            measure="win_rate",
            value=model.adjusted_win_rate,
            interval=model.adjusted_win_rate_interval,
            baseline=some_of([pair.grading.opponent_label for pair in rivals]),
            baseline_weights=rivals[0].opponent.identity
            if rivals[0].opponent and not rivals[1:]
            else "",
        )
    elif not result.single and (passed := estimate(checks(result).get("all", {}))):
        entry = replace(entry, measure="checks", value=passed.value, interval=passed.interval)
    opponents = [pair.grading.opponent for pair in rivals]
    return entry, (report.groups[0].protocol, set(model.judge_served_as), opponents)

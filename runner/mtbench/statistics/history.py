"""A label's history: what the gate decided, or else what the label's earlier results were."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from mtbench.folder.results import Result
from mtbench.folder.rows import GateRun, Mark
from mtbench.statistics.intervals import estimate
from mtbench.statistics.measures import checks
from mtbench.statistics.summary import summarise
from mtbench.statistics.types import Interval
from mtbench.words import iso_date, some_of
from mtbench_backends.errors import Status

_OUTCOMES: dict[int, str] = {
    Status.DONE: "passed",
    Status.WORSE: "worse",
    Status.WORK_REMAINS: "unfinished",
}


class HistoryEntry(Struct, frozen=True, kw_only=True):
    date: str  # ISO 8601, in UTC.
    weights: str  # Their identity.
    source: str = ""  # Where they were, if that is known.
    # The gate's "passed", "worse", "unfinished" or "not compared"; or else the result's state; or
    # "failed", where the run ended before it knew the weights.
    outcome: str
    cause: str = ""  # Of "failed".
    measure: Literal["score", "pass_rate", "win_rate", "checks"]
    value: float | None
    interval: Interval | None
    judge: str
    baseline: str = ""
    # It goes up whenever the judge, baseline or questions changed. Join no line across that.
    series: int = 0


class History(Struct, frozen=True):
    label: str
    nights: list[HistoryEntry]  # The oldest first.

    def rows(self) -> list[dict[str, Any]]:
        rows = [asdict(entry) for entry in self.nights]
        for row in rows:
            row["low"], row["high"] = row.pop("interval") or (None, None)
        return rows


def history(results: list[Result], gate_runs: list[GateRun], marks: Iterable[Mark] = ()) -> History:
    """Of one label and benchmark, in any order. A result that the gate saw may be left out."""
    gated = {run.plan for run in gate_runs}
    found = [(r.plan.at, *_entry_of(r)) for r in results if r.plan.id not in gated]
    for run in gate_runs:
        entry = HistoryEntry(
            date=iso_date(run.at),
            weights=run.identity,
            source=run.source,
            outcome=_OUTCOMES.get(run.status, "not compared"),
            measure="win_rate",
            value=run.win_rate,
            interval=run.interval,
            judge=run.judge,
            baseline=run.baseline,
        )
        found.append((run.at, entry, run.conditions))
    for mark in marks:
        if found and mark.state == "failed":
            blank = {"weights": "", "source": "", "value": None, "interval": None}
            entry = replace(found[-1][1], judge="", baseline="", **blank)
            entry = replace(entry, date=iso_date(mark.at), outcome="failed", cause=mark.reason)
            found.append((mark.at, entry, None))
    series, last, ordered = -1, None, []
    for _, entry, conditions in sorted(found, key=lambda each: each[0]):
        if entry.value is not None:
            series, last = series + (conditions != last), conditions
        ordered.append(replace(entry, series=max(series, 0)))
    label = gate_runs[0].label if gate_runs else results[0].plan.label if results else ""
    return History(label, ordered)


def _entry_of(result: Result) -> tuple[HistoryEntry, object]:
    """With the conditions under which its number can be set beside another's."""
    report = summarise([result])
    (model,) = (report.models | report.held_out).values()
    entry = HistoryEntry(
        date=iso_date(result.plan.at),
        weights=result.plan.identity,
        source=result.plan.origin.source,
        outcome=model.state,
        measure="pass_rate" if model.criteria else "score",
        value=model.score,
        interval=model.interval,
        judge=report.groups[0].judge,
    )
    rivals = [] if result.single else [pair.grading for pair in result.pairs]
    if rivals:
        entry = replace(
            entry,
            measure="win_rate",
            value=model.adjusted_win_rate,
            interval=model.adjusted_win_rate_interval,
            baseline=some_of([grading.opponent_label for grading in rivals]),
        )
    elif not result.single and (passed := estimate(checks(result).get("all", {}))):
        entry = replace(entry, measure="checks", value=passed.value, interval=passed.interval)
    opponents = [grading.opponent for grading in rivals]
    return entry, (report.groups[0].protocol, set(model.judge_served_as), opponents)

"""The gate runs in a folder, each with the results that it decided on."""

from collections.abc import Iterator

from msgspec.structs import replace

from mtbench.folder.results import Label, PastGate, Result
from mtbench.folder.rows import NOT_DECIDED, GateRun, gate_target
from mtbench.folder.select import GradingFilter, history, result_of
from mtbench.folder.store import RunFolder
from mtbench_backends.errors import Status
from mtbench_backends.store.jsonl import FORMAT


def past_gates(folder: RunFolder, label: str, held_out: bool, benchmark: str) -> list[PastGate]:
    """The oldest first. One that has begun and recorded nothing is the last."""
    # A failure's row is written again once it has its reasons.
    runs = {
        run.at: run
        for run in folder.gate_runs[label]
        if (run.held_out, run.benchmark) == (held_out, benchmark)
    }
    plans = history(folder, label, held_out, benchmark)
    back = {plan.id: n for n, plan in reversed(list(enumerate(plans)))}
    found = []
    for run in [*runs.values(), *undecided(folder, label, held_out, benchmark)]:
        gradings = [g for each in run.gradings if (g := folder.grading_by_id.get(each))]
        if not run.baseline_plan:  # Release 0.3.0 recorded neither.
            own = [each for each in folder.gradings[run.plan] if each.plan == run.plan]
            met = [g for g in own if g.opponent_label == run.baseline and g.at <= run.at]
            gradings = met[-1:]
        baseline = run.baseline_plan or "".join(grading.opponent for grading in gradings)
        candidate = plans[back[run.plan]] if run.plan in back else None
        name = str(Label(label, back[run.plan] or None)) if candidate else ""
        found.append(PastGate(run, candidate, folder.plan_by_id.get(baseline), gradings, name))
    return found


def results_of_gate(folder: RunFolder, gate: PastGate) -> tuple[Result, Result] | None:
    """The baseline's and the candidate's, with only this gate run's verdicts."""
    if not (gate.baseline and gate.candidate):
        return None
    ours = GradingFilter({grading.id for grading in gate.gradings})
    baseline, candidate = (result_of(folder, p, ours) for p in (gate.baseline, gate.candidate))
    return replace(baseline, label=gate.run.baseline), replace(candidate, label=gate.run.label)


def undecided(folder: RunFolder, label: str, held_out: bool, benchmark: str) -> Iterator[GateRun]:
    """A row for a gate run that was killed, waits for a batch, or is still going."""
    began = folder.in_progress.began(gate_target(label, held_out, benchmark))
    if began is None:
        return
    earlier = (
        r for r in folder.gate_runs[label] if (r.held_out, r.benchmark) == (held_out, benchmark)
    )
    since = max((run.at for run in earlier), default=0)
    plans = history(folder, label, held_out, benchmark)
    plan = max(plans, key=lambda each: each.at, default=None)
    gradings = [
        g
        for g in (folder.gradings[plan.id] if plan else [])
        if g.gated_candidate == g.plan and g.label == label and g.at > since
    ]
    run = GateRun(
        v=FORMAT,
        label=label,
        at=max(began, since, *(p.at for p in plans), *(g.at for g in gradings)) + 0.001,
        benchmark=benchmark,
        held_out=held_out,
        plan="",
        identity="",
        baseline="",
        judge="",
        status=Status.WORK_REMAINS,
        cause=NOT_DECIDED,
    )
    if plan and (gradings or plan.at >= began):
        run = replace(run, plan=plan.id, identity=plan.identity)
    if gradings:
        run = replace(run, judge=gradings[-1].judge, baseline=gradings[-1].opponent_label)
    yield run

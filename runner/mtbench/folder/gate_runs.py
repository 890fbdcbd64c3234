"""The gate runs in a folder, each with the results that it decided on."""

from collections.abc import Iterator

from msgspec.structs import replace

from mtbench.folder.results import Label, PastGate, Result
from mtbench.folder.rows import GateRun, Plan
from mtbench.folder.select import GradingFilter, failure_of, history, result_of
from mtbench.folder.store import RunFolder
from mtbench_backends.errors import Status
from mtbench_backends.store.jsonl import FORMAT

_NOT_DECIDED = "the gate was stopped, or is still running"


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
    for run in [*runs.values(), *_undecided(folder, plans, [*runs.values()][-1:])]:
        own = [each for each in folder.gradings[run.plan] if each.plan == run.plan]
        gradings = [g for each in run.gradings if (g := folder.grading_by_id.get(each))]
        if not run.baseline_plan:  # Release 0.3.0 recorded neither.
            met = [g for g in own if g.opponent_label == run.baseline and g.at <= run.at]
            gradings = met[-1:]
        baseline = run.baseline_plan or "".join(grading.opponent for grading in gradings)
        candidate = plans[back[run.plan]] if run.plan in back else None
        name = str(Label(label, back[run.plan] or None)) if candidate else ""
        found.append(PastGate(run, candidate, folder.plan_by_id.get(baseline), gradings, name))
    return found


def standing_gates(folder: RunFolder, benchmark: str) -> Iterator[PastGate]:
    """Each label's last gate run, unless the label has been run in another way since."""
    for label in {*folder.gate_runs, *folder.plans}:
        for held_out in (False, True):
            for gate in past_gates(folder, label, held_out, benchmark)[-1:]:
                plans = [
                    p
                    for p in folder.plans[label]
                    if (p.held_out, p.benchmark) == (held_out, benchmark)
                ]
                if not plans or plans[-1].id == gate.run.plan or plans[-1].at < gate.run.at:
                    yield gate


def sides_of(folder: RunFolder, gate: PastGate) -> tuple[Result, Result] | None:
    """The baseline's and the candidate's, with only this gate run's verdicts."""
    if not (gate.baseline and gate.candidate):
        return None
    ours = GradingFilter({grading.id for grading in gate.gradings})
    baseline, candidate = (result_of(folder, p, ours) for p in (gate.baseline, gate.candidate))
    return replace(baseline, label=gate.run.baseline), replace(candidate, label=gate.run.label)


def _undecided(folder: RunFolder, plans: list[Plan], last: list[GateRun]) -> Iterator[GateRun]:
    """A row for a run that was killed, waits for a batch, or has failed since the last decision."""
    if not plans:
        return
    plan, since = max(plans, key=lambda each: each.at), last[0].at if last else 0.0
    begun = [
        g
        for g in folder.gradings[plan.id]
        if g.gated_candidate == plan.id and g.label == plan.label and g.at > since
    ]
    cause = failure_of(folder, plan, since) if last else ""
    if last and not last[0].plan and cause in last[0].cause:  # That run's own failure.
        cause = ""
    if begun or cause:
        grading = begun[-1] if begun and not cause else None
        yield GateRun(
            v=FORMAT,
            label=plan.label,
            at=max(since, plan.at, *(each.at for each in begun)) + 0.001,
            benchmark=plan.benchmark,
            held_out=plan.held_out,
            plan=plan.id if grading else "",
            identity=plan.identity if grading else "",
            baseline=grading.opponent_label if grading else "",
            judge=grading.judge if grading else "",
            status=Status.WORK_REMAINS,
            cause=cause or _NOT_DECIDED,
        )

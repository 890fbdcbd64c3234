"""The gate runs in a folder, each with the results that it decided on."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from mtbench.folder.results import Label, PastGate, Result
from mtbench.folder.rows import GateRun, Plan, gate_target, same_weights
from mtbench.folder.select import GradingFilter, failure_of, history, result_of
from mtbench.folder.store import RunFolder
from mtbench_backends.errors import Status
from mtbench_backends.store.jsonl import FORMAT

NOT_DECIDED = "the gate was stopped, or is still running"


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
    undecided, found = _undecided(folder, label, held_out, benchmark, max(runs, default=0)), []
    for run in [*runs.values(), *undecided]:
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
    """Each label's last gate run, and an earlier failure of its weights that nothing has undone.

    Runs of weights that the label no longer has on this benchmark are only in its history.
    """
    for label, held_out in product({*folder.gate_runs, *folder.plans}, (False, True)):
        gates = past_gates(folder, label, held_out, benchmark)
        plans = folder.plans[label]
        own = [p for p in plans if (p.held_out, p.benchmark) == (held_out, benchmark)]
        for gate in [*_earlier_failure(gates, own), *gates[-1:]]:
            if not own or own[-1].at < gate.run.at or _is_about(gate, own[-1]):
                yield replace(gate, outdated=_outdated(folder, gate))


def _earlier_failure(gates: list[PastGate], plans: list[Plan]) -> list[PastGate]:
    """Only the same test undoes a failure; or any whole one, if it failed in a trial."""
    later: list[GateRun] = []
    for gate in reversed(gates):
        run = gate.run
        if run.status == Status.WORSE and plans and _is_about(gate, plans[-1]):
            undone = any(
                each.conditions == run.conditions or (run.trial and not each.trial)
                for each in later
            )
            if not undone:
                return [gate] * (gate is not gates[-1])
        elif run.status == Status.DONE and plans and _is_about(gate, plans[-1]):
            later.append(run)
    return []


def _is_about(gate: PastGate, plan: Plan) -> bool:
    """Whether the plan has the candidate's weights. A gate adds a #REV to a provider's model."""
    gated = gate.candidate
    return bool(
        gated and (same_weights(gated, plan) or gated.identity.startswith(f"{plan.identity}#"))
    )


def _outdated(folder: RunFolder, gate: PastGate) -> str:
    run, gated = gate.run, gate.candidate
    if not gated or run.status not in (Status.DONE, Status.WORSE):
        return ""
    if cause := failure_of(folder, gated, run.at):
        return f"a later run gave no result: {cause}"
    latest = folder.plans[run.label][-1]
    if latest.at < run.at or (_is_about(gate, latest) and latest.settings == gated.settings):
        return ""
    return f"it has since run with other {'settings' if _is_about(gate, latest) else 'weights'}"


def sides_of(folder: RunFolder, gate: PastGate) -> tuple[Result, Result] | None:
    """The baseline's and the candidate's, with only this gate run's verdicts."""
    if not (gate.baseline and gate.candidate):
        return None
    ours = GradingFilter({grading.id for grading in gate.gradings})
    baseline, candidate = (result_of(folder, p, ours) for p in (gate.baseline, gate.candidate))
    return replace(baseline, label=gate.run.baseline), replace(candidate, label=gate.run.label)


def _undecided(
    folder: RunFolder, label: str, held_out: bool, benchmark: str, since: float
) -> Iterator[GateRun]:
    """A row for a gate run that was killed, waits for a batch, or is still going."""
    began = folder.in_progress.began(gate_target(label, held_out, benchmark))
    if began is None:
        return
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
    if plan and gradings:
        run = replace(run, plan=plan.id, identity=plan.identity, judge=gradings[-1].judge)
        run = replace(run, baseline=gradings[-1].opponent_label)
    yield run

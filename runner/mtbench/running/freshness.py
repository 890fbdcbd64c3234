"""The gate's candidate must give today's answers, unless this run finishes an earlier one."""

from mtbench.folder.rows import Plan
from mtbench.folder.select import among, history, result_of
from mtbench.folder.store import RunFolder
from mtbench.questions.types import MT_BENCH
from mtbench.running.context import Run
from mtbench.settings import GateSettings, Written
from mtbench.statistics.gaps import standing
from mtbench_backends.errors import Status
from mtbench_backends.identity.provider import Freshness


def freshness_of(run: Run, written: Written, label: str, source: str) -> Freshness | None:
    settings = run.settings
    if not isinstance(settings, GateSettings) or written != settings.models[-1]:
        return None
    (benchmark,) = settings.benchmark or [MT_BENCH]
    plans = history(run.folder, label, settings.held_out, benchmark)
    latest = max(plans, key=lambda plan: plan.at, default=None)  # Even if that is a trial.
    scope = f"the gate of {label} on {'held-out ' * settings.held_out}{benchmark}"
    same = latest is not None and latest.origin.source == source
    return Freshness(scope, resuming=bool(latest and same and _is_undecided(run.folder, latest)))


def _is_undecided(folder: RunFolder, plan: Plan) -> bool:
    """Whether a gate made these answers or began to judge them, and has not come to an end."""
    began = [plan.at] if plan.origin.command.startswith("mtbench gate") else []
    for grading in [each for each in folder.gradings[plan.id] if each.opponent][-1:]:
        if standing(result_of(folder, plan, among({grading.id})))[0] == "unfinished":
            began.append(grading.at)
    ends = [n for n in folder.nights.get(plan.label, ()) if n.status != Status.WORK_REMAINS]
    return bool(began) and not any(n.plan == plan.id and n.at >= max(began) for n in ends)

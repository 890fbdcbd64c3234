"""When another judge stands behind an old name, the stored sides of comparisons meet it too."""

from typing import NamedTuple

from mtbench.folder.results import Label
from mtbench.folder.rows import EvalProtocol, Grading, Plan
from mtbench.folder.select import doubt_about, history
from mtbench.folder.store import RunFolder
from mtbench.grading.modes import MODES
from mtbench.running.context import JudgingSetup, RunContext
from mtbench.running.loops import Outcome
from mtbench.running.models import Judge
from mtbench.running.schedule import Pairs
from mtbench.words import some_of
from mtbench_backends.store.jsonl import digest
from mtbench_backends.store.migrations import with_each_service_tier

# A nightly folder has a baseline or two. A sweep's hundreds are not paid for again unasked.
MOST_OTHER_LABELS = 8

Stale = list[tuple[Grading, Plan, Plan | None]]


class ToJudgeAgain(NamedTuple):
    """The same meetings as before, for the new judge."""

    plans: list[Plan]
    pairs: Pairs
    setups: dict[str, JudgingSetup]


def judged_by_previous_judge(
    run: RunContext, judge: Judge, outcome: Outcome
) -> ToJudgeAgain | None:
    """The result before each of this run's, and each other label's latest."""
    folder = run.folder
    protocols = [g.protocol for g in outcome.gradings if g.protocol["judge"] == judge.identity]
    if not protocols:
        return None
    ours = {(plan.label, plan.held_out, plan.benchmark) for plan in outcome.plans}
    kinds = {(held_out, benchmark) for _, held_out, benchmark in ours}

    def brought_up_to_date(protocol: EvalProtocol) -> EvalProtocol:
        """Format 1 took a service tier for a setting. Its verdicts come from the journal, free."""
        if protocol["judge_settings"] in map(digest, with_each_service_tier(judge.settings)):
            protocol = protocol | {"judge_settings": protocols[0]["judge_settings"]}
        return protocol | {"judge": judge.identity}

    def stale(plans: list[Plan]) -> Stale:
        found: Stale = []
        for plan in plans:
            latest = {g.opponent: g for g in folder.gradings[plan.id] if g.judge == judge.label}
            for old in latest.values():
                mark = folder.latest_mark(old.id)
                if (
                    old.plan == plan.id
                    and old.protocol not in protocols
                    and brought_up_to_date(old.protocol) in protocols
                    and not doubt_about(folder, old.plan, old.opponent)
                    and not (mark and mark.state == "dropped")
                ):
                    rivals = folder.plans[Label.parse(old.opponent_label, folder.plans).name]
                    opponent = next((each for each in rivals if each.id == old.opponent), None)
                    if opponent or not old.opponent:
                        found.append((old, plan, opponent))
        return found

    before = stale([plan for key in ours for plan in history(folder, *key)[1:2]])
    labels = [(label, *kind) for label in list(folder.plans) for kind in kinds]
    others = stale(
        [plan for key in labels if key not in ours for plan in history(folder, *key)[:1]]
    )
    names = dict.fromkeys(plan.label for _, plan, _ in others)
    if len(names) > MOST_OTHER_LABELS:
        run.activity.tell(
            f"{judge.label} is not the judge that graded {some_of(names)}. To compare with those "
            "results, judge them again: run with the same --judge and --out, and no MODEL."
        )
        names, others = {}, []
    if again := [*(str(Label(plan.label, 1)) for _, plan, _ in before), *names]:
        run.activity.tell(
            f"To keep the results comparable, {judge.label} also judges {some_of(again)} again."
        )
    return _as_before(folder, before + others) if before or others else None


def _as_before(folder: RunFolder, stale: Stale) -> ToJudgeAgain:
    sides = [(side, old) for old, *both in stale for side in both if side]
    return ToJudgeAgain(
        plans=list({side.id: side for side, _ in sides}.values()),
        pairs={(old.plan, old.opponent) for old, _, _ in stale},
        setups={
            side.inputs: JudgingSetup(MODES[old.protocol["mode"]], folder.benchmark(old.inputs))
            for side, old in sides
        },
    )

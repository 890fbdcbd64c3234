"""When another judge stands behind an old name, the stored sides of comparisons meet it too."""

from mtbench.folder.rows import Grading, Plan, Protocol
from mtbench.folder.select import doubt_about, history
from mtbench.grading.modes import MODES
from mtbench.running.context import Run, Setup
from mtbench.running.models import Judge
from mtbench.running.schedule import Schedule
from mtbench.words import some_of
from mtbench_backends.store.jsonl import digest

# A nightly folder has a baseline or two. A sweep's hundreds are not paid for again unasked.
MOST_OTHER_LABELS = 8
_TIERS = ("flex", "default", "auto", "priority")

Stale = list[tuple[Grading, Plan, Plan | None]]


def judged_by_its_forerunner(run: Run, judge: Judge, tonight: list[Grading]) -> Stale:
    """The result before each of this run's, and each other label's latest."""
    folder = run.folder
    protocols = [g.protocol for g in tonight if g.protocol["judge"] == judge.identity]
    if not protocols:
        return []
    ours = {(plan.label, plan.held_out, plan.benchmark) for plan in run.plans}
    kinds = {(held_out, benchmark) for _, held_out, benchmark in ours}

    def brought_up_to_date(protocol: Protocol) -> Protocol:
        """Format 1 took a service tier for a setting. Its verdicts come from the journal, free."""
        extra = judge.settings.get("extra", {})
        priced = [judge.settings | {"extra": extra | {"service_tier": tier}} for tier in _TIERS]
        if protocol["judge_settings"] in map(digest, priced):
            protocol = protocol | {"judge_settings": protocols[0]["judge_settings"]}
        return protocol | {"judge": judge.identity}

    def stale(plans: list[Plan]) -> Stale:
        found: Stale = []
        for plan in plans:
            latest = {g.opponent: g for g in folder.gradings[plan.id] if g.judge == judge.label}
            for old in latest.values():
                mark = folder.standing(old.id)
                if (
                    old.plan == plan.id
                    and old.protocol not in protocols
                    and brought_up_to_date(old.protocol) in protocols
                    and not doubt_about(folder, old.plan, old.opponent)
                    and not (mark and mark.state == "dropped")
                ):
                    rivals = folder.plans.get(old.opponent_label.partition("~")[0], [])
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
            f"{judge.label} is not the judge that graded {some_of(names)}. To compare with "
            "those, judge them again: the same --judge and --out, with no MODEL."
        )
        names, others = {}, []
    if again := [*(f"{plan.label}~1" for _, plan, _ in before), *names]:
        run.activity.tell(
            f"To keep them comparable, {judge.label} also judges {some_of(again)} again."
        )
    return before + others


class Again(Schedule):
    """The same meetings as before, with the new judge."""

    def __init__(self, run: Run, judge: Judge, stale: Stale) -> None:
        self._pairs = {(old.plan, old.opponent) for old, _, _ in stale}
        sides = [(side, old) for old, *both in stale for side in both if side]
        self.plans = list({side.id: side for side, _ in sides}.values())
        setups = {
            side.inputs: Setup(
                MODES[old.protocol["mode"]],
                run.folder.benchmark(old.inputs),
            )
            for side, old in sides
        }
        super().__init__(run, judge, setups)

    def meetings(self, plan: Plan, earlier: list[Plan]) -> list[tuple[Plan, Plan | None]]:
        pairs: list[tuple[Plan, Plan | None]] = [(plan, None)]
        pairs += [pair for other in earlier for pair in ((plan, other), (other, plan))]
        return [(a, b) for a, b in pairs if (a.id, b.id if b else "") in self._pairs]

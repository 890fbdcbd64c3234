"""The two sides of a comparison, with what only their folders can say about them."""

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result, refuse_failed
from mtbench.folder.rows import Plan
from mtbench.folder.select import find, history, judged_by, result_of
from mtbench.folder.store import RunFolder
from mtbench_backends.identity.known import same_weights

Side = tuple[RunFolder, Result]


def sides(
    folder: RunFolder, a: str, b: str, judge: str | None, held_out: bool, benchmark: str | None
) -> tuple[Side, Side]:
    """Where probes show one set of weights under two identities, B takes A's."""
    (here, first), (there, second) = (find(folder, n, judge, held_out, benchmark) for n in (a, b))
    refuse_failed(first)  # Before a trial can stand in for it.
    refuse_failed(second)
    first, second = _on_trial(here, first, second, judge), _on_trial(there, second, first, judge)

    def as_in_a(mine: str, other: str) -> str:
        return mine if same_weights(here.path, mine, there.path, other) else other

    def rejudged(graded: Graded, like: Graded) -> Graded:
        protocol = graded.grading.protocol
        judge = as_in_a(like.grading.protocol["judge"], protocol["judge"])
        return replace(
            graded, grading=replace(graded.grading, protocol=protocol | {"judge": judge})
        )

    identity = as_in_a(first.plan.identity, second.plan.identity)
    second = replace(second, plan=replace(second.plan, identity=identity))
    if first.single and second.single:
        second = replace(second, single=rejudged(second.single, first.single))
    if first.pairs:
        second = replace(second, pairs=[rejudged(pair, first.pairs[0]) for pair in second.pairs])
    return (here, first), (there, second)


def _on_trial(folder: RunFolder, result: Result, other: Result, judge: str | None) -> Result:
    """Against a --limit trial, the same weights' trial stands in for their whole result."""
    whole = result.plan
    if other.plan.trial and not whole.trial:
        for plan in history(folder, whole.label, whole.held_out, whole.benchmark):
            same = (plan.identity, plan.settings) == (whole.identity, whole.settings)
            if same and plan.protocol == other.plan.protocol:
                return replace(
                    result_of(folder, plan, judged_by(folder, judge)), label=result.label
                )
    return result


def alike(folder: RunFolder, one: Plan, other: Plan) -> bool:
    """Whether two plans in a folder are the same weights with the same settings."""
    same = same_weights(folder.path, one.identity, folder.path, other.identity)
    return one.player == other.player or (same and one.settings == other.settings)

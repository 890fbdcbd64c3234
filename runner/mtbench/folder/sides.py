"""The two sides of a comparison, with what only their folders can say about them."""

from collections.abc import Callable

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import label_target
from mtbench.folder.select import find
from mtbench.folder.store import RunFolder
from mtbench_backends.errors import UsageError
from mtbench_backends.probe import TOLERANCE, distance
from mtbench_backends.revisions import Revisions

Side = tuple[RunFolder, Result]


def sides(
    folder: RunFolder,
    a: str,
    b: str,
    judge: str | None,
    held_out: bool,
    warn: Callable[[str], None],
) -> tuple[Side, Side]:
    """Where probes show one set of weights under two identities, B takes A's."""
    (here, first), (there, second) = found = [find(folder, n, judge, held_out) for n in (a, b)]
    for home, result in found:
        mark = home.standing(label_target(result.plan.label))
        if mark and mark.state == "failed" and result.label.endswith(result.plan.label):
            raise UsageError(
                f"the last run of {result.label} gave no result ({mark.reason}). "
                f"To compare its earlier one, write {result.label}~0"
            )
    ours, theirs = (Revisions(home.path / "revisions", warn) for home in (here, there))

    def as_in_a(mine: str, other: str) -> str:
        alike = distance(ours.probe_of(mine), theirs.probe_of(other)) <= TOLERANCE
        return mine if alike else other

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

"""The two sides of a comparison, with what only their folders can say about them."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from mtbench.folder.evidence import answers_so_far
from mtbench.folder.results import Graded, Result, refuse_failed
from mtbench.folder.rows import FILE, STAND_IN, Answer, Plan
from mtbench.folder.select import find, history, judged_by, result_of
from mtbench.folder.store import RunFolder
from mtbench_backends.errors import UsageError
from mtbench_backends.identity.known import names_weights, same_weights

Side = tuple[RunFolder, Result]
_ONE_TEXT = 0.9


def sides(
    folder: RunFolder, a: str, b: str, judge: str | None, held_out: bool, benchmark: str | None
) -> tuple[Side, Side]:
    """Where probes show one set of weights under two identities, B takes A's."""
    (here, first), (there, second) = (find(folder, n, judge, held_out, benchmark) for n in (a, b))
    refuse_failed(first)  # Before a trial can stand in for it.
    refuse_failed(second)
    refuse_replaced(here, first)
    refuse_replaced(there, second)
    refuse_one_answer(here, first)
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
    if here.path.resolve() != there.path.resolve():
        _refuse_unknown_judge(first, second)
    return (here, first), (there, second)


def refuse_replaced(folder: RunFolder, result: Result) -> None:
    """A label means its latest weights, even if those ran only on other questions."""
    plan, latest = result.plan, folder.plans[result.plan.label][-1]
    chosen = not f":{result.label}".endswith(f":{plan.label}")  # As LABEL~N.
    # A file of answers holds one benchmark's, so each has an identity of its own.
    imported = all(each.identity.startswith((FILE, STAND_IN)) for each in (plan, latest)) and (
        plan.benchmark != latest.benchmark or plan.origin.source == latest.origin.source
    )
    same = same_weights(folder.path, plan.identity, folder.path, latest.identity)
    if not (chosen or imported or same or (plan.weights and plan.weights == latest.weights)):
        where = "held-out questions of " * latest.held_out + latest.benchmark
        raise UsageError(
            f"{result.label} has newer weights, which ran on {where} and not on these questions "
            f"of {plan.benchmark}. Run them on these too, or choose with --benchmark or "
            f"--held-out. To use the earlier weights, write {result.label}~0"
        )


def refuse_one_answer(folder: RunFolder, baseline: Result) -> None:
    """Any model would pass against one that gives the same text, such as an error, in one turn."""
    by_turn: dict[int, list[Answer]] = defaultdict(list)
    for row in baseline.answers:
        if row.call and row.sample == 0:
            by_turn[row.turn].append(row)
    for turn, rows in by_turn.items():
        enough = max(_ONE_TEXT * len(rows), 2 if turn == 1 else 5)
        # A check may say that one answer, such as a refusal, is right for every question.
        unchecked = [row for row in rows if not (row.checks and all(row.checks.values()))]
        if max(Counter(row.style for row in unchecked).values(), default=0) < enough:
            continue  # So no text is read.
        texts = Counter(answers_so_far(folder, row)[-1] for row in unchecked)
        ((text, most),) = texts.most_common(1)
        if most >= enough and text.strip():
            raise UsageError(
                f"{baseline.label} gave the same answer in turn {turn} of {most} of {len(rows)} "
                f"questions, so any model would pass against it: {text[:80]!r}"
            )


def _refuse_unknown_judge(a: Result, b: Result) -> None:
    """Within one folder a judge grades stored items again, but nothing ties it to another's."""
    if a.single and b.single:
        judged = [a.single, b.single]
    else:
        direct = any(pair.grading.opponent == a.plan.id for pair in b.pairs)
        judged = [*a.pairs[:1], *b.pairs[:1]] if not direct else []
    judges = [graded.grading.protocol["judge"] for graded in judged]
    if len(judges) == 2 and judges[0] == judges[1] and not names_weights(judges[0]):
        raise UsageError(
            f"nothing shows that {judged[0].grading.judge} was the same judge in both run folders, "
            "since a provider can change the model behind a name. Judge both sides in one folder, "
            "or give the judge the same #REV in both"
        )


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

"""Which rows a label means: `LABEL`, `LABEL~1`, `--only GLOB` and `--judge`."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Grading, Plan
from mtbench.folder.store import RunFolder
from mtbench.words import natural
from mtbench_backends.errors import UsageError


def open_existing(path: Path, warn: Callable[[str], None]) -> RunFolder:
    folder = RunFolder(path, warn)
    if not folder.plans:
        raise UsageError(f"{path} holds no results; `mtbench run MODEL --out {path}` makes some")
    return folder


def history(folder: RunFolder, label: str, held_out: bool) -> list[Plan]:
    """A label's plans, the latest first. A plan that was written twice in a row counts once."""
    plans: list[Plan] = []
    for plan in reversed(folder.plans.get(label, [])):
        if plan.held_out == held_out and not (plans and plans[-1].id == plan.id):
            plans.append(plan)
    return plans


def latest_plans(folder: RunFolder, only: Collection[str] = ()) -> list[Plan]:
    """Each label's latest plan, and its latest on held-out questions, by step within a run."""
    labels = [label for label, plans in folder.plans.items() if plans]
    for glob in only:
        if not any(_matches(label, glob) for label in labels):
            raise _unknown(folder, glob)
    plans = [
        plan
        for held_out in (False, True)
        for label in labels
        if not only or any(_matches(label, glob) for glob in only)
        for plan in history(folder, label, held_out)[:1]
    ]
    return sorted(plans, key=lambda plan: (plan.held_out, natural(plan.label)))


def select(folder: RunFolder, only: Collection[str] = (), judge: str | None = None) -> list[Result]:
    accept = _by_judge(folder, judge)
    return [result_of(folder, plan, accept) for plan in latest_plans(folder, only)]


def find(
    folder: RunFolder, name: str, judge: str | None = None, held_out: bool = False
) -> tuple[RunFolder, Result]:
    """The result that `LABEL`, `LABEL~N` or `DIR:LABEL` means, with the folder that holds it."""
    label, back = name, 0
    if not folder.plans.get(name) and (match := re.fullmatch(r"(.+)~(\d+)", name)):
        label, back = match[1], int(match[2])
    if not folder.plans.get(label):
        # Both a path and a label may hold colons.
        for colon in re.finditer(":", label):
            if (other := Path(label[: colon.start()])).joinpath("results").is_dir():
                elsewhere, result = find(RunFolder(other), name[colon.end() :], judge, held_out)
                return elsewhere, replace(result, label=name)
        raise _unknown(folder, label)
    plans = history(folder, label, held_out)
    if back >= len(plans):
        kind = "held-out result(s)" if held_out else "result(s)"
        raise UsageError(f"there is no {name}: {folder.path} holds {len(plans)} {kind} of {label}")
    return folder, replace(result_of(folder, plans[back], _by_judge(folder, judge)), label=name)


def find_asked(
    folder: RunFolder, name: str, question: str, judge: str | None = None
) -> tuple[RunFolder, Result]:
    """As `find`, on the held-out questions if `question` is one of them."""
    with suppress(UsageError):
        found = find(folder, name, judge, held_out=True)
        if any(answer.question == question for answer in found[1].answers):
            return found
    return find(folder, name, judge)


def result_of(folder: RunFolder, plan: Plan, accept: Callable[[Grading], bool]) -> Result:
    """A plan's rows, under the latest of the accepted gradings."""
    gradings = [grading for grading in folder.gradings[plan.id] if accept(grading)]
    singles = [grading for grading in gradings if not grading.opponent]
    games = [grading for grading in gradings if grading.opponent]
    by_opponent = {
        grading.opponent if grading.plan == plan.id else grading.plan: grading
        for grading in games
        if grading.protocol == games[-1].protocol
    }
    pairs = [_graded(folder, grading) for grading in by_opponent.values()]
    pairs = [pair if pair.grading.plan == plan.id else pair.from_other_side() for pair in pairs]
    # An opponent's label means its latest weights here too.
    by_label = {
        pair.grading.opponent_label: pair for pair in sorted(pairs, key=lambda p: p.grading.at)
    }
    return Result(
        label=plan.label,
        plan=plan,
        answers=[answer for _, answer in sorted(folder.answers[plan.id].items())],
        single=_graded(folder, singles[-1]) if singles else None,
        pairs=[_dated(folder, by_label[label], plan) for label in sorted(by_label, key=natural)],
        gpu_time=folder.gpu_time[plan.id],
        doubt=doubt_about(folder, plan.id),
    )


def _dated(folder: RunFolder, pair: Graded, plan: Plan) -> Graded:
    """An opponent whose label has since moved on is named as LABEL~N."""
    label = pair.grading.opponent_label
    ids = [earlier.id for earlier in history(folder, label, plan.held_out)]
    if pair.grading.opponent not in ids[1:] or pair.grading.opponent == ids[0]:
        return pair
    label = f"{label}~{ids.index(pair.grading.opponent)}"
    return replace(pair, grading=replace(pair.grading, opponent_label=label))


def _graded(folder: RunFolder, grading: Grading) -> Graded:
    doubt = doubt_about(folder, grading.plan, grading.opponent, grading.id)
    verdicts = [] if doubt else [row for _, row in sorted(folder.verdicts[grading.id].items())]
    mark = folder.standing(grading.id)
    dropped = mark is not None and mark.state == "dropped"
    scored = sum(verdict.state == "scored" for verdict in verdicts) if dropped else 0
    return Graded(grading, verdicts, doubt, dropped and scored < grading.expected)


def doubt_about(folder: RunFolder, *targets: str) -> str:
    marks = [folder.standing(target) for target in targets]
    return next((mark.reason for mark in marks if mark and mark.state == "doubt"), "")


def _by_judge(folder: RunFolder, judge: str | None) -> Callable[[Grading], bool]:
    if judge is None:
        return lambda grading: True
    known = {grading.judge for gradings in folder.gradings.values() for grading in gradings}
    # The judge may be named by its label, or as it was written for `run`.
    names = [judge, judge.partition("=")[0], judge.partition("@")[0], judge.partition(":")[2]]
    label = next((name for name in names if name in known), None)
    if label is None:
        judges = ", ".join(sorted(known)) or "none"
        raise UsageError(f"{folder.path} holds nothing by that judge; its judges are: {judges}")
    return lambda grading: grading.judge == label


def _matches(label: str, glob: str) -> bool:
    return label == glob or fnmatchcase(label, glob)


def _unknown(folder: RunFolder, label: str) -> UsageError:
    labels = [label for label, plans in folder.plans.items() if plans]
    nearest = ", ".join(get_close_matches(label, labels, n=5, cutoff=0))
    return UsageError(f"{folder.path} has no result labelled {label}; the nearest are: {nearest}")

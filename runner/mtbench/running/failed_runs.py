"""Recording that a label's last run failed, so that no reader takes an earlier result for it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mtbench.folder.gate_runs import undecided
from mtbench.folder.records import add_mark
from mtbench.folder.rows import (
    NOT_BEGUN,
    Plan,
    gate_target,
    label_target,
    rival_target,
    unjudged_target,
)
from mtbench.folder.select import absent_rivals, has_whole_result, never_answered
from mtbench.folder.store import RunFolder
from mtbench.questions.types import MT_BENCH
from mtbench.running.context import Problems, RunContext, first_of, problem_lines
from mtbench.running.model_names import parse_name
from mtbench.running.origin import source_of
from mtbench.settings import GateSettings, RunSettings
from mtbench_backends.errors import CannotWrite, Error, Status, UsageError
from mtbench_backends.wire.providers import PROVIDERS

_NAMED_BESIDE = 8


def labels_named(folder: RunFolder, models: Iterable[object]) -> tuple[list[str], list[str]]:
    """The stored labels that these models stand for, as far as their text alone can tell.

    Then those of the checkpoints that they held, where they are training runs.
    """
    labels, sources = set(), set()
    for model in models:
        if not isinstance(model, str | Path):
            labels.add(getattr(model, "label", None) or getattr(model, "__name__", ""))
            continue
        labels.add(str(model).partition("=")[0].strip())  # Whatever is wrong with the rest.
        with suppress(UsageError):
            name = parse_name(str(model), PROVIDERS)
            if not name.label:
                labels.add(
                    Path(name.name).name if name.kind == "checkpoint" else name.default_label
                )
                sources.add(source_of(name))
    stored = {label: plans[-1].origin.source for label, plans in folder.plans.items() if plans}
    named = [label for label, source in stored.items() if label in labels or source in sources]
    within = [
        label
        for label, source in stored.items()
        if label.rpartition("/")[0] in labels or sources & {*map(str, Path(source).parents)}
    ]
    return named, [label for label in within if label not in named]


def targets_of(folder: RunFolder, labels: Iterable[str], benchmarks: Collection[str]) -> list[str]:
    """Only a label with an earlier result can be mistaken."""
    return [
        label_target(label, benchmark)
        for label in labels
        for benchmark in benchmarks
        if any(plan.benchmark == benchmark for plan in folder.plans.get(label, ()))
    ]


def mark_new_labels(run: RunContext, labels: list[str], benchmarks: Collection[str]) -> None:
    """Until its first plan, a label reads as failed, so that no report crowns another without it.

    It stays a rival of the others until a whole run of it on these questions begins.
    """
    folder, held_out, whole = run.folder, run.settings.held_out, not run.settings.limit
    for benchmark in benchmarks:
        if whole:
            _drop_left_out(folder, labels, held_out, benchmark)
        for label in labels:
            _give_up_gate(folder, label, held_out, benchmark)
            beside = [other for other in labels[: _NAMED_BESIDE + 1] if other != label]
            if not targets_of(folder, [label], [benchmark]):
                add_mark(folder, label_target(label, benchmark), "failed", NOT_BEGUN, beside)
            if whole and beside and not has_whole_result(folder, label, held_out, benchmark):
                target = rival_target(label, held_out, benchmark)
                add_mark(folder, target, "failed", NOT_BEGUN, beside)


def mark_present(run: RunContext, plans: list[Plan]) -> None:
    """From here on, a rival's own result says how far it has got."""
    for plan in () if isinstance(run.settings, GateSettings) else plans:
        if not plan.trial:
            target = rival_target(plan.label, run.settings.held_out, plan.benchmark)
            add_mark(run.folder, target, "clear")


def _drop_left_out(folder: RunFolder, labels: list[str], held_out: bool, benchmark: str) -> None:
    """One that failed is dropped when those beside it are run without it, on the same questions."""
    elsewhere = absent_rivals(folder, (), not held_out, benchmark)
    marks = [*absent_rivals(folder, (), held_out, benchmark).items()]
    marks += [
        (n, m) for n, m in never_answered(folder, (), benchmark).items() if n not in elsewhere
    ]
    for label, mark in marks:
        if label not in labels and mark.beside and set(mark.beside) <= set(labels):
            add_mark(folder, mark.target, "clear")


def _give_up_gate(folder: RunFolder, label: str, held_out: bool, benchmark: str) -> None:
    """A gate run that never ended gets its row now, before this run's plan could pass for its."""
    for row in list(undecided(folder, label, held_out, benchmark)):
        folder.add(row)
    folder.in_progress.discard(gate_target(label, held_out, benchmark))


def mark_unidentified(
    folder: RunFolder, label: str, benchmarks: Collection[str], error: Error
) -> None:
    """For a model that failed before its weights were known."""
    mark_failed(folder, targets_of(folder, [label], benchmarks), str(error))
    _mark_never_answered(folder, label, benchmarks, error)


def _mark_never_answered(
    folder: RunFolder, label: str, benchmarks: Collection[str], error: Error
) -> None:
    for benchmark in benchmarks:
        if (
            mark := folder.latest_mark(label_target(label, benchmark))
        ) and mark.reason == NOT_BEGUN:
            # A wrong name that was run alone is a typo, which no later run could clear.
            typo = error.status == Status.WRONG_USAGE and not mark.beside
            add_mark(folder, mark.target, "clear" if typo else "failed", str(error), mark.beside)


def mark_failed(folder: RunFolder, targets: Iterable[str], reason: str) -> None:
    """A new plan for the label clears the mark."""
    for target in targets:
        add_mark(folder, target, "failed", reason)
        folder.in_progress.discard(target)


class Targets(NamedTuple):
    """The stored labels that a run's models stand for, as the targets of marks."""

    benchmarks: list[str]
    named: list[str]
    checkpoints: list[str]  # Those that its training runs held.


def begin_run(run: RunContext, benchmarks: list[str]) -> Targets:
    """Until a new plan clears it, each named label reads as unfinished, even after a kill."""
    folder, models = run.folder, _under_test(type(run.settings), run.settings.models)
    named, within = (targets_of(folder, each, benchmarks) for each in labels_named(folder, models))
    for target in named:
        folder.in_progress.add(target)
    return Targets(benchmarks, named, within)


def record_failed_run(
    run: RunContext, targets: Targets, plans: list[Plan], labels: list[str], error: BaseException
) -> None:
    """For a run that ends with an exception. `plans` are those that its `labels` had begun."""
    folder, cause = run.folder, str(first_of(error)).partition("\n")[0]
    failed = [target for target in targets.named if target in folder.in_progress]
    with suppress(CannotWrite):
        mark_failed(folder, failed + ([] if plans else targets.checkpoints), cause)
        _mark_unjudged(run, plans, cause)
        if isinstance(first := first_of(error), Error):
            for label in labels:
                _mark_never_answered(folder, label, targets.benchmarks, first)


def end_run(run: RunContext, targets: Targets, plans: list[Plan], problems: Problems) -> None:
    folder = run.folder
    for target in targets.named:  # Any that is left meant other labels, as a training run's does.
        folder.in_progress.discard(target)
    # A checkpoint that its trainer has since deleted gets no new plan to clear it.
    for target in set(targets.checkpoints) - {*targets_of(folder, problems, targets.benchmarks)}:
        add_mark(folder, target, "clear")
    if problems:
        _mark_unjudged(run, plans, "; ".join(problem_lines(problems)))


def record_wrong_usage(kind: type[RunSettings], options: Mapping[str, Any], cause: str) -> None:
    """For a run whose settings could not even be read."""

    def listed(value: Any) -> Sequence[Any]:
        return value if isinstance(value, list | tuple) else [value]

    out, benchmarks = options.get("out", kind.out), listed(options.get("benchmark") or MT_BENCH)
    with (
        suppress(Error, OSError, TypeError, ValueError),
        RunFolder(Path(out)) as folder,
    ):
        named, within = labels_named(folder, _under_test(kind, listed(options.get("models", ()))))
        mark_failed(folder, targets_of(folder, named + within, benchmarks), cause)


def _under_test(kind: type[RunSettings], models: Sequence[object]) -> Sequence[object]:
    """The gate's pinned baseline must outlive a broken candidate."""
    return models[-1:] if issubclass(kind, GateSettings) else models


def _mark_unjudged(run: RunContext, plans: list[Plan], cause: str) -> None:
    for plan in plans if run.settings.judge else ():
        if not run.folder.gradings[plan.id]:
            add_mark(run.folder, unjudged_target(plan.id), "failed", cause)


def likely_label(folder: RunFolder, model: object) -> str:
    """Of a model that may not have been made. It is empty if the text holds none."""
    if stored := labels_named(folder, [model])[0]:
        return stored[0]
    if not isinstance(model, str | Path):
        return str(getattr(model, "label", None) or getattr(model, "__name__", ""))
    with suppress(UsageError):
        name = parse_name(str(model), PROVIDERS)
        return name.label or (
            Path(name.name).name if name.kind == "checkpoint" else name.default_label
        )
    return ""

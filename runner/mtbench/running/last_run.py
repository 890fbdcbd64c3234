"""Recording that a label's last run failed, so that no reader takes an earlier result for it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mtbench.folder import begun
from mtbench.folder.records import add_mark
from mtbench.folder.rows import label_target, unjudged_target
from mtbench.folder.store import RunFolder
from mtbench.questions.types import MT_BENCH
from mtbench.running.context import Run, first_of
from mtbench.running.names import parse_name
from mtbench.running.origin import source_of
from mtbench.settings import RunSettings
from mtbench_backends.errors import CannotWrite, Error, UsageError
from mtbench_backends.wire.providers import PROVIDERS


def labels_named(folder: RunFolder, models: Iterable[object]) -> list[str]:
    """The stored labels that these models stand for, as far as their text alone can tell."""
    labels, sources = set(), set()
    for model in models:
        if not isinstance(model, str):
            labels.add(getattr(model, "label", None) or getattr(model, "__name__", ""))
            continue
        try:
            name = parse_name(model, PROVIDERS)
        except UsageError:
            labels.add(model.partition("=")[0].strip())
            continue
        if name.label:
            labels.add(name.label)
        else:
            labels.add(Path(name.name).name if name.kind == "checkpoint" else name.default_label)
            sources.add(source_of(name))
    return [
        label
        for label, plans in folder.plans.items()
        if plans and (label in labels or plans[-1].origin.source in sources)
    ]


def targets_of(folder: RunFolder, labels: Iterable[str], benchmarks: Collection[str]) -> list[str]:
    """Only a label with an earlier result can be mistaken."""
    return [
        label_target(label, benchmark)
        for label in labels
        for benchmark in benchmarks
        if any(plan.benchmark == benchmark for plan in folder.plans.get(label, ()))
    ]


def mark_failed(folder: RunFolder, targets: Iterable[str], reason: str) -> None:
    """A new plan for the label clears the mark."""
    for target in targets:
        add_mark(folder, target, "failed", reason)
        begun.end(folder.path, target)


@contextmanager
def recording_failure(run: Run, benchmarks: list[str]) -> Iterator[None]:
    folder = run.folder
    targets = targets_of(folder, labels_named(folder, run.settings.models), benchmarks)
    for target in targets:
        begun.begin(folder.path, target)
    try:
        yield
    except (Error, ExceptionGroup) as failure:
        cause = str(first_of(failure)).partition("\n")[0]
        with suppress(CannotWrite):
            mark_failed(folder, [t for t in targets if begun.has_begun(folder.path, t)], cause)
            _mark_unjudged(run, cause)
        raise
    for target in targets:  # Any that is left meant other labels, as a training run's does.
        begun.end(folder.path, target)
    if run.problems:
        _mark_unjudged(run, "; ".join(f"{label}: {error}" for label, error in run.problems.items()))


def record_wrong_usage(options: Mapping[str, Any], error: UsageError) -> None:
    """For a run whose settings could not even be read."""
    models, names = options.get("models", ()), options.get("benchmark") or [MT_BENCH]
    out = options.get("out", RunSettings.out)
    with suppress(Error, OSError, TypeError, ValueError), RunFolder(Path(out)) as folder:
        labels = labels_named(folder, models if isinstance(models, list | tuple) else [models])
        benchmarks = [names] if isinstance(names, str) else names
        mark_failed(folder, targets_of(folder, labels, benchmarks), str(error))


def _mark_unjudged(run: Run, cause: str) -> None:
    for plan in run.plans if run.settings.judge else ():
        if not run.folder.gradings[plan.id]:
            add_mark(run.folder, unjudged_target(plan.id), "failed", cause)

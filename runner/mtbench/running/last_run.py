"""Recording that a label's last run failed, so that no reader takes an earlier result for it."""

from collections.abc import Collection, Iterable
from pathlib import Path

from mtbench.folder.records import add_mark
from mtbench.folder.rows import label_target
from mtbench.folder.select import history
from mtbench.folder.store import RunFolder
from mtbench.running.names import parse_name
from mtbench.running.origin import source_of
from mtbench_backends.errors import UsageError
from mtbench_backends.wire.providers import PROVIDERS

# Written first of all, since a run that is killed can write nothing afterwards.
UNFINISHED = "it was stopped, or is still going, before its weights were known"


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


def mark_failed(
    folder: RunFolder, labels: Iterable[str], benchmarks: Collection[str], reason: str
) -> None:
    """A new plan for the label clears the mark."""
    for label in labels:
        for benchmark in benchmarks:
            if any(history(folder, label, held_out, benchmark) for held_out in (False, True)):
                add_mark(folder, label_target(label, benchmark), "failed", reason)


def explain_failure(folder: RunFolder, targets: Iterable[str], reason: str) -> None:
    """Give the cause to those that are still marked as unfinished."""
    for target in targets:
        if (mark := folder.standing(target)) and mark.reason == UNFINISHED:
            add_mark(folder, target, "failed", reason)

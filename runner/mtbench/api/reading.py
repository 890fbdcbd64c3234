"""The commands that read a run folder and call no model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtbench_backends.errors import UsageError

if TYPE_CHECKING:
    from mtbench.folder.evidence import Evidence
    from mtbench.statistics.gate import Comparison
    from mtbench.statistics.types import Report

from mtbench.api.shared import Globs, Location, selected, tell


def report(
    folder: Location,
    *,
    only: Globs = (),
    judge: str | None = None,
    benchmark: str | None = None,
    gpu_hour_price: float | None = None,
    html: Location | None = None,
    csv: Location | None = None,
    items_csv: Location | None = None,
    tensorboard: Location | None = None,
    wandb: str | None = None,
) -> Report:
    """Show a finished or unfinished run, with no model call."""
    from mtbench.folder.select import benchmarks_in, by_judge, open_existing, select
    from mtbench.statistics.overview import overview

    opened, globs = open_existing(Path(folder), tell), [only] if isinstance(only, str) else only
    names = [benchmark] if benchmark else benchmarks_in(opened)
    results = [result for name in names for result in select(opened, globs, judge, name)]
    judged = {} if judge else by_judge(opened, results)
    numbers = overview(results, judged, gpu_hour_price=gpu_hour_price)
    if html:
        from mtbench.reports.page import write_page

        write_page(Path(html), numbers, results, opened)
    if csv or items_csv:
        from mtbench.reports.csv_files import write_items, write_summary

        if csv:
            write_summary(Path(csv), numbers)
        if items_csv:
            write_items(Path(items_csv), results)
    if tensorboard or wandb:
        from mtbench.reports.trackers import to_tensorboard, to_wandb

        if tensorboard:
            to_tensorboard(Path(tensorboard), numbers)
        if wandb:
            to_wandb(wandb, numbers)
    return numbers


def items(
    folder: Location, *, only: Globs = (), judge: str | None = None, benchmark: str | None = None
) -> list[dict[str, Any]]:
    """One flat row for each item: `pandas.DataFrame(mtbench.items(folder))`."""
    from mtbench.reports.csv_files import item_rows

    return item_rows(selected(folder, only, judge, benchmark)[1])


def compare(
    folder: Location,
    a: str,
    b: str,
    *,
    judge: str | None = None,
    benchmark: str | None = None,
    held_out: bool = False,
    tolerance: float = 0.0,
    allow_missing: int = 0,
    markdown: Location | None = None,
    junit: Location | None = None,
) -> Comparison:
    """Is B worse than A? Raises UsageError when the two cannot be compared."""
    from mtbench.folder.select import open_existing
    from mtbench.folder.sides import sides
    from mtbench.reports.files import save
    from mtbench.reports.junit import junit as as_junit
    from mtbench.reports.junit import junit_error
    from mtbench.reports.markdown import markdown as as_markdown
    from mtbench.reports.markdown import markdown_error
    from mtbench.reports.reasons import with_reasons
    from mtbench.statistics import gate

    try:
        opened = open_existing(Path(folder), tell)
        first, second = sides(opened, a, b, judge, held_out, benchmark)
        found = gate.compare(first[1], second[1], tolerance=tolerance, allow_missing=allow_missing)
        comparison = with_reasons(found, first, second)
    except UsageError as error:
        # Last night's pass must not stay on show.
        for path, form in ((markdown, markdown_error), (junit, junit_error)):
            if path:
                save(Path(path), form(str(error)))
        raise
    for path, written in ((markdown, as_markdown), (junit, as_junit)):
        if path:
            save(Path(path), written(comparison))
    return comparison


def show(
    folder: Location,
    question: str | int,
    *labels: str,
    judge: str | None = None,
    benchmark: str | None = None,
) -> list[Evidence]:
    """One question's whole evidence, for one model or two."""
    from mtbench.folder.evidence import evidence
    from mtbench.folder.select import find_asked, latest_plans, one_benchmark, open_existing

    opened = open_existing(Path(folder), tell)
    names = list(
        labels
        or dict.fromkeys(
            plan.label for plan in latest_plans(opened, (), one_benchmark(opened, benchmark))
        )
    )
    if len(names) > 2:
        raise UsageError(f"name one label or two, such as {names[0]} {names[1]}")
    return [
        evidence(*find_asked(opened, n, str(question), judge, benchmark), str(question))
        for n in names
    ]

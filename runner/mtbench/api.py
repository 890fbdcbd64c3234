"""The Python API: one function for each command. Each imports only what it uses."""

from __future__ import annotations

import logging
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from mtbench.settings import RunSettings
from mtbench_backends.errors import UsageError

if TYPE_CHECKING:
    from mtbench.folder.evidence import Evidence
    from mtbench.folder.results import Result
    from mtbench.folder.store import RunFolder
    from mtbench.formats.exporting import ExportSummary
    from mtbench.formats.importing import ImportSummary
    from mtbench.progress import Progress
    from mtbench.running.forecast import Forecast
    from mtbench.statistics.agreement import Agreement, Vote
    from mtbench.statistics.gate import Comparison
    from mtbench.statistics.types import Report

Location = str | PathLike[str]
Globs = str | Sequence[str]
Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

log = logging.getLogger("mtbench")
_tell = partial(log.info, "%s")


@dataclass(frozen=True, kw_only=True)
class RunArguments(RunSettings):
    on_progress: Callable[[Progress], None] | None = None


def _taking(
    signature: Callable[Arguments, object],
) -> Callable[[Callable[..., Outcome]], Callable[Arguments, Outcome]]:
    """Show type checkers and editors the settings as a function's own arguments."""

    def decorate(function: Callable[..., Outcome]) -> Callable[Arguments, Outcome]:
        function.__wrapped__ = signature  # type: ignore[attr-defined]
        return function

    return decorate


def _blocking(
    function: Callable[Arguments, Coroutine[Any, Any, Outcome]],
) -> Callable[Arguments, Outcome]:
    @wraps(function)
    def blocking(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        from mtbench.blocking import wait_for

        return wait_for(function(*args, **kwargs))

    return blocking


def _settings(models: object, options: dict[str, Any]) -> RunSettings:
    from mtbench.config import settings_from

    return settings_from(RunSettings, options | ({"models": models} if models else {}))


@_taking(RunArguments)
async def run_async(models: object = (), on_progress: Any = None, **options: Any) -> Report:
    """Answer and judge. A run that is unfinished still returns: see `complete` and `problems`."""
    from mtbench.running.session import Session

    settings = _settings(models, options)
    return await Session(settings, Path(settings.out), _tell, on_progress).evaluate()


@_taking(RunSettings)
async def dry_run_async(models: object = (), **options: Any) -> Forecast:
    """The calls that `run` would still make. Nothing is spent or written."""
    from mtbench.running.forecast import forecast

    return await forecast(_settings(models, options), _tell)


run = _blocking(run_async)
dry_run = _blocking(dry_run_async)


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

    opened, globs = open_existing(Path(folder), _tell), [only] if isinstance(only, str) else only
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

    return item_rows(_select(folder, only, judge, benchmark)[1])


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
        opened = open_existing(Path(folder), _tell)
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

    opened = open_existing(Path(folder), _tell)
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


def agreement(
    folder: Location,
    votes: Location,
    *,
    only: Globs = (),
    judge: str | None = None,
    benchmark: str | None = None,
) -> Agreement:
    """How often a judge agrees with a file of votes, or with another judge in the folder."""
    from mtbench.formats.votes import read_votes
    from mtbench.statistics import agreement as measure

    def judged(name: str | None, against: Sequence[Vote] = ()) -> list[Vote]:
        return measure.votes_of(_select(folder, only, name, benchmark)[1], against)

    is_file = Path(votes).exists() or Path(votes).suffix in (".jsonl", ".json", ".csv")
    theirs = read_votes(Path(votes)) if is_file else judged(fspath(votes))
    ours = read_votes(Path(folder)) if Path(folder).is_file() else judged(judge, theirs)
    return measure.agreement(ours, theirs)


def import_files(
    files: Location | Sequence[Location],
    out: Location,
    *,
    reparse: bool = False,
    judge: str | None = None,
    questions: Location | None = None,
    data_dir: Location | None = None,
) -> ImportSummary:
    """Read FastChat's answer and judgment files into a run folder."""
    from mtbench.folder.store import RunFolder
    from mtbench.formats import importing
    from mtbench.questions.load import load

    settings = RunSettings(questions=fspath(questions) if questions else None)
    benchmark = load(settings, partial(fetch, data_dir))
    paths = [Path(files)] if isinstance(files, str | PathLike) else [Path(file) for file in files]
    with RunFolder(Path(out), _tell) as folder:
        return importing.import_files(
            folder, benchmark, paths, reparse=reparse, judge=judge, tell=_tell
        )


def export(
    folder: Location,
    to: Location | None = None,
    *,
    only: Globs = (),
    judge: str | None = None,
    benchmark: str | None = None,
) -> ExportSummary:
    """Write FastChat's files, by default to `fastchat/` in the run folder."""
    from mtbench.formats import exporting

    opened, results = _select(folder, only, judge, benchmark)
    return exporting.export(opened, results, Path(to or Path(folder, "fastchat")), tell=_tell)


def fetch(data_dir: Location | None = None) -> Path:
    """Download the benchmark's files unless they are there, and return their folder."""
    from mtbench.download import fetch as download

    return download(fspath(data_dir) if data_dir else None, _tell)


def _select(
    folder: Location, only: Globs, judge: str | None, benchmark: str | None
) -> tuple[RunFolder, list[Result]]:
    from mtbench.folder.select import open_existing, select

    opened = open_existing(Path(folder), _tell)
    return opened, select(opened, [only] if isinstance(only, str) else only, judge, benchmark)

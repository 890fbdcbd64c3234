"""The commands that exchange files with other tools, and with people."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

from mtbench.settings import RunSettings

if TYPE_CHECKING:
    from mtbench.formats.exporting import ExportSummary
    from mtbench.formats.importing import ImportSummary
    from mtbench.statistics.agreement import Agreement, Vote

from mtbench.api.shared import Globs, Location, selected, tell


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
        return measure.votes_of(selected(folder, only, name, benchmark)[1], against)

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
    with RunFolder(Path(out), tell) as folder:
        return importing.import_files(
            folder, benchmark, paths, reparse=reparse, judge=judge, tell=tell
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

    opened, results = selected(folder, only, judge, benchmark)
    return exporting.export(opened, results, Path(to or Path(folder, "fastchat")), tell=tell)


def fetch(data_dir: Location | None = None) -> Path:
    """Download the benchmark's files unless they are there, and return their folder."""
    from mtbench.download import fetch as download

    return download(fspath(data_dir) if data_dir else None, tell)

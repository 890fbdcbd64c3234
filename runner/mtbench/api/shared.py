"""What the API's functions share."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from mtbench_backends.activity import Activity

if TYPE_CHECKING:
    from mtbench.folder.results import Result
    from mtbench.folder.store import RunFolder

Location = str | PathLike[str]
Globs = str | Sequence[str]


def selected(
    folder: Location, only: Globs, judge: str | None, benchmark: str | None, *, every: bool = False
) -> tuple[RunFolder, list[Result]]:
    """With `every`, naming no benchmark means all that the folder holds, and not its main one."""
    from mtbench.folder.select import benchmarks_in, open_existing, select

    opened = open_existing(Path(folder), Activity(), failures=every)
    names = benchmarks_in(opened) if every and not benchmark else (benchmark,)
    return opened, [r for name in names for r in select(opened, globs_in(only), judge, name)]


def globs_in(only: Globs) -> Sequence[str]:
    return [only] if isinstance(only, str) else only

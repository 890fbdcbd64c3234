"""What the API's functions share."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mtbench.folder.results import Result
    from mtbench.folder.store import RunFolder

Location = str | PathLike[str]
Globs = str | Sequence[str]

log = logging.getLogger("mtbench")
tell = partial(log.info, "%s")


def selected(
    folder: Location, only: Globs, judge: str | None, benchmark: str | None
) -> tuple[RunFolder, list[Result]]:
    from mtbench.folder.select import open_existing, select

    opened = open_existing(Path(folder), tell)
    return opened, select(opened, [only] if isinstance(only, str) else only, judge, benchmark)

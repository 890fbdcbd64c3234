"""The Markdown and JUnit files that a CI job shows. Last night's pass must never stay on show."""

from os import PathLike
from pathlib import Path
from typing import Self, TypeVar

from mtbench.reports.comparison import described, not_compared
from mtbench.reports.files import save
from mtbench.reports.junit import junit, junit_error
from mtbench.reports.markdown import markdown
from mtbench.statistics.gate import Comparison
from mtbench_backends.errors import Error

Outcome = TypeVar("Outcome", bound=Comparison)


class GateFiles:
    def __init__(self, *paths: str | PathLike[str] | None) -> None:
        self._markdown, self._junit = (Path(path) if path else None for path in paths)

    def __enter__(self) -> Self:
        for path in filter(None, (self._markdown, self._junit)):
            if path.is_file() and not path.is_symlink() and path.stat().st_size:
                self.fail("the command was stopped before it decided")  # In case it is killed.
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            self.fail(str(error))

    def written(self, comparison: Outcome) -> Outcome:
        if self._markdown:
            save(self._markdown, markdown(described(comparison)))
        if self._junit:
            save(self._junit, junit(comparison))
        return comparison

    def fail(self, message: str) -> None:
        if self._markdown:
            save(self._markdown, markdown(not_compared(message)))
        if self._junit:
            save(self._junit, junit_error(message))

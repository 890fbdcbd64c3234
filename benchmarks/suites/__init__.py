"""Each suite measures one thing, and returns the header and rows of one table."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.processes import Timing


@dataclass(frozen=True)
class Options:
    contenders: list[str]
    repeats: int
    rows: str = ""  # only the rows whose name has this in it

    def fastest(self, measure: Callable[[], list[Timing]]) -> list[Timing]:
        """The best of each timing. They take turns, so a busy moment does not fall on one alone."""
        rounds = [measure() for _ in range(self.repeats)]
        return [min(timings) for timings in zip(*rounds, strict=True)]

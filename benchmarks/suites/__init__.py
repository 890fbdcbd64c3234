"""Each suite measures one thing, and returns the header and rows of one table."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from benchmarks.processes import Timing

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    contenders: list[str]
    repeats: int
    rows: str = ""  # only the rows whose name has this in it

    def fastest(self, measure: Callable[[], list[Timing]]) -> list[Timing]:
        """The best of each timing. They take turns, so a busy moment does not fall on one alone."""
        rounds = [measure() for _ in range(self.repeats)]
        return [min(timings) for timings in zip(*rounds, strict=True)]


def side_by_side(runs: Sequence[Callable[[], T]], seconds_apart: float = 4) -> list[T]:
    """For runs that mostly wait. Each needs the CPU most as it starts, so they start apart."""

    def later(place: int) -> T:
        time.sleep(place * seconds_apart)
        return runs[place]()

    with ThreadPoolExecutor(len(runs) or 1) as threads:
        return list(threads.map(later, range(len(runs))))

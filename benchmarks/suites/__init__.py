"""Each suite measures one thing and prints one table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    contenders: list[str]
    repeats: int  # for timings that the CPU decides; the fastest counts

"""The named benchmarks. Each is a row that picks questions, a mode, a baseline and caps."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct

from mtbench.download import fetch
from mtbench.grading.mode import Mode
from mtbench.questions import load
from mtbench.questions.settings import BenchmarkSettings
from mtbench.questions.types import JUDGE_MAX_TOKENS, MAX_TOKENS, MT_BENCH, Benchmark


class Official(Struct, frozen=True, kw_only=True):
    """A benchmark's own rules."""

    name: str
    title: str
    mode: str
    max_tokens: int
    judge_max_tokens: int
    baseline: str = ""  # The label of the stock opponent.
    # Any other judge is a departure. MT-Bench names none, since its own is retired.
    judges: tuple[str, ...] = ()
    # What its controlled figure needs to know of an answer.
    measure: Callable[[str], tuple[int, ...]] = lambda text: ()


BENCHMARKS: dict[str, Official] = {
    row.name: row
    for row in [
        Official(
            name=MT_BENCH,
            title="MT-Bench",
            mode="single",
            max_tokens=MAX_TOKENS,
            judge_max_tokens=JUDGE_MAX_TOKENS,
        ),
    ]
}


def load_benchmark(
    official: Official, mode: Mode | None, settings: BenchmarkSettings, tell: Callable[[str], None]
) -> Benchmark:
    """Its questions, with the prompts and references of `mode`. None means that nobody judges."""
    return load.load(settings, partial(fetch, settings.data_dir, tell), judged=mode is not None)


def for_grading(
    stored: Benchmark, mode: Mode, settings: BenchmarkSettings, tell: Callable[[str], None]
) -> Benchmark:
    """The same questions, with the prompts and references of `mode`."""
    return load.regrade(stored, settings, partial(fetch, settings.data_dir, tell))


def baseline_file(
    official: Official, settings: BenchmarkSettings, tell: Callable[[str], None]
) -> Path | None:
    """The stock opponent's answers, where the benchmark has one and its own questions are asked."""
    return None

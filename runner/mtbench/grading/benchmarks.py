"""The named benchmarks. Each is a row that picks questions, a mode, a baseline and caps."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mtbench import download
from mtbench.download import Tell
from mtbench.grading.mode import Mode
from mtbench.grading.modes import MODES
from mtbench.grading.style import arena_style
from mtbench.questions import load, prompts
from mtbench.questions import official as own_files
from mtbench.questions.length_table import read_length_table
from mtbench.questions.official import SETS, Files
from mtbench.questions.reading import read_questions
from mtbench.questions.settings import BenchmarkSettings
from mtbench.questions.types import JUDGE_MAX_TOKENS, MAX_TOKENS, MT_BENCH, Benchmark
from mtbench_backends.errors import UsageError

NO_LENGTH_CONTROL = "no length-controlled win rate, which needs the hub's df_gamed.csv"


class Official(Struct, frozen=True, kw_only=True):
    """A benchmark's own rules."""

    name: str  # Also of its questions in SETS.
    mode: str
    max_tokens: int
    judge_max_tokens: int
    baseline: str = ""  # The label of the stock opponent.
    baseline_answers: str = ""  # The name of their file.
    # Any other judge is a departure. MT-Bench names none, since its own is retired.
    judges: tuple[str, ...] = ()
    control: Literal["", "style", "length"] = ""  # What its controlled win rate holds equal.
    ranked_by_controlled: bool = False  # That is its leaderboard's figure, and not the plain one.
    notice: str = ""  # To be said once to whoever uses its data.

    @property
    def title(self) -> str:
        return SETS[self.name].title

    @property
    def measure(self) -> Callable[[str], tuple[int, ...]]:
        """What its controlled win rate needs to know of an answer, beyond `Answer.style`."""
        return arena_style if self.control == "style" else lambda text: ()


_ARENA_2 = Official(
    name="arena-hard-v2.0",
    mode="five-way",
    max_tokens=8192,  # It sets none, and this holds the longest answer of its baseline.
    judge_max_tokens=16000,
    baseline="o3-mini-2025-01-31",
    baseline_answers=own_files.ARENA_2_BASELINE,
    judges=("gpt-4.1", "gpt-4.1-2025-04-14"),
    control="style",
    ranked_by_controlled=True,
)
BENCHMARKS: dict[str, Official] = {
    row.name: row
    for row in [
        Official(
            name=MT_BENCH, mode="single", max_tokens=MAX_TOKENS, judge_max_tokens=JUDGE_MAX_TOKENS
        ),
        Official(
            name="arena-hard-v0.1",
            mode="five-way",
            max_tokens=4096,
            judge_max_tokens=4096,
            baseline="gpt-4-0314",
            baseline_answers=own_files.ARENA_1_BASELINE,
            judges=("gpt-4-1106-preview",),
            control="style",
        ),
        _ARENA_2,
        replace(
            _ARENA_2,
            name="arena-hard-v2.0-creative",
            baseline="gemini-2.0-flash-001",
            baseline_answers=own_files.CREATIVE_BASELINE,
            ranked_by_controlled=False,
        ),
        Official(
            name="alpaca-eval-2.0",
            mode="preference",
            max_tokens=2048,
            judge_max_tokens=1,
            baseline="gpt4_1106_preview",
            baseline_answers=own_files.ALPACA,
            judges=("gpt-4-1106-preview",),
            control="length",
            ranked_by_controlled=True,
            notice="AlpacaEval's data is for non-commercial use only (CC BY-NC 4.0).",
        ),
    ]
}


def load_benchmark(
    official: Official, mode: Mode | None, settings: BenchmarkSettings, tell: Tell
) -> Benchmark:
    """Its questions, with the prompts and references of `mode`. None means that nobody judges."""
    files = _files(settings.data_dir, tell)
    if mode is None and settings.questions:  # Own questions need no download until then.
        return load.load(settings, files, official.name, prompts.KINDS)
    mode = mode or MODES[official.mode]
    benchmark = load.load(settings, files, official.name, _prompts_of(mode, settings))
    return _ready(benchmark, mode, settings, files)


def for_grading(
    stored: Benchmark, mode: Mode, settings: BenchmarkSettings, tell: Tell
) -> Benchmark:
    """The same questions, with the prompts and references of `mode`."""
    files = _files(settings.data_dir, tell)
    benchmark = load.choose(stored, settings, files, _prompts_of(mode, settings))
    return _ready(benchmark, mode, settings, files)


def baseline_file(official: Official, settings: BenchmarkSettings, tell: Tell) -> Path | None:
    """The stock opponent's answers, where the benchmark has one and its own questions are asked."""
    if not official.baseline:
        return None
    files = _files(settings.data_dir, tell)
    if settings.questions:
        own, standard = (
            {(q.id, *q.turns, q.system) for q in read_questions(path, official.name)[0]}
            for path in (Path(settings.questions), files(SETS[official.name].file))
        )
        if not own <= standard:
            return None
    return files(official.baseline_answers)


def fetch_benchmark(official: Official, data_dir: str | None, tell: Tell) -> Path:
    """The folder of its files, after downloading all that a run by its own rules needs."""
    settings = BenchmarkSettings(data_dir=data_dir)
    if official.notice:
        tell(official.notice)
    benchmark = load_benchmark(official, None, settings, tell)
    baseline_file(official, settings, tell)
    if official.control == "length" and not benchmark.length_table:
        tell(f"The hub did not answer, so there will be {NO_LENGTH_CONTROL}.")
    return download.data_folder(data_dir)


def _files(data_dir: str | None, tell: Tell) -> Files:
    return cache(partial(download.fetch, data_dir, tell))


def _prompts_of(mode: Mode, settings: BenchmarkSettings) -> tuple[str, ...]:
    if settings.judge_prompts and not mode.prompts:
        raise UsageError(f"the {mode.name} mode has a fixed prompt, and takes no --judge-prompts")
    return mode.prompts


def _ready(
    benchmark: Benchmark, mode: Mode, settings: BenchmarkSettings, files: Files
) -> Benchmark:
    official = BENCHMARKS[benchmark.name]
    benchmark = load.complete(benchmark, files, mode.prompts)
    lacking = official.control == "length" and not benchmark.length_table
    if (
        lacking
        and mode.name == official.mode
        and (path := download.length_table(settings.data_dir))
    ):
        every, _ = read_questions(files(SETS[official.name].file), official.name)
        table = read_length_table(path, [question.id for question in every])
        benchmark = replace(benchmark, length_table=table)
    return benchmark

"""From the user's settings to a Benchmark: its questions, references and prompts."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from mtbench.questions import prompts, reading, references
from mtbench.questions.official import PROMPTS, QUESTIONS, locate
from mtbench.questions.settings import BenchmarkSettings
from mtbench.questions.types import REFERENCED_CATEGORIES, Benchmark, Question
from mtbench_backends.errors import UsageError

_OFFICIAL_NAMES = {
    "questions": reading.OFFICIAL,
    "references": references.OFFICIAL,
    "prompts": prompts.OFFICIAL,
}


def load(
    settings: BenchmarkSettings, official: Callable[[], Path], *, judged: bool = True
) -> Benchmark:
    """`official` gives the folder of MT-Bench's files. Own questions need it only when `judged`."""
    official = cache(official)
    path = Path(settings.questions) if settings.questions else locate(official(), QUESTIONS)
    every, name = reading.read_questions(path)
    asked = [question for question in every if question.held_out == settings.held_out]
    if not asked and settings.held_out:
        raise UsageError(f"{name} marks no question as held out; add a held_out column")
    if not asked:
        raise UsageError(f"every question of {name} is held out; add --held-out to run them")
    if settings.held_out:
        name += ", held out"
    trial = settings.limit is not None and settings.limit < len(asked)
    if trial and settings.limit is not None:
        name += f", {settings.limit} of {len(asked)}"
        asked = _spread(asked, settings.limit)
    benchmark = Benchmark(
        questions=asked, prompts={}, names={"questions": name}, departures=[], trial=trial
    )

    if settings.questions:
        if not settings.references and (file := references.beside(path)):
            benchmark = _referenced(benchmark, *references.by_default(asked, file, official))
        if not settings.judge_prompts and (file := prompts.beside(path)):
            benchmark = _prompted(benchmark, file)
    benchmark = _choose(benchmark, settings, official)
    return _complete(benchmark, official) if judged or not settings.questions else benchmark


def regrade(
    benchmark: Benchmark, settings: BenchmarkSettings, official: Callable[[], Path]
) -> Benchmark:
    """A stored benchmark, ready for a judge, with any references and prompts that are named."""
    official = cache(official)
    return _complete(_choose(benchmark, settings, official), official)


def reference_model(settings: BenchmarkSettings) -> str | None:
    choice = settings.references
    return choice if choice and references.is_model(choice) else None


def needing_references(benchmark: Benchmark) -> list[Question]:
    """The questions that a model is to write references for."""
    return [q for q in benchmark.questions if not q.open_ended and not q.references]


def with_references(benchmark: Benchmark, written: dict[str, list[str]], name: str) -> Benchmark:
    """`written` holds each turn's reference by question id, and `name` is their writer's."""
    attached = references.attach(benchmark.questions, written)
    return _referenced(benchmark, attached, f"written by {name}")


def _spread(asked: list[Question], limit: int) -> list[Question]:
    """Each category's first question, then each one's second, and so on: so limits nest."""
    if limit < 1:
        raise UsageError("--limit must be at least 1")
    seen: Counter[str] = Counter()
    ranks = []
    for index, question in enumerate(asked):
        seen[question.category] += 1
        ranks.append((seen[question.category], index))
    return [asked[index] for index in sorted(index for _, index in sorted(ranks)[:limit])]


def _choose(
    benchmark: Benchmark, settings: BenchmarkSettings, official: Callable[[], Path]
) -> Benchmark:
    if settings.references:
        chosen = references.chosen(benchmark.questions, settings.references, official)
        benchmark = _referenced(benchmark, *chosen)
    if settings.judge_prompts:
        benchmark = _prompted(benchmark, Path(settings.judge_prompts))
    return _named(benchmark)


def _complete(benchmark: Benchmark, official: Callable[[], Path]) -> Benchmark:
    """Take whatever is still unchosen from the official protocol."""
    if "references" not in benchmark.names:
        found = references.by_default(benchmark.questions, None, official)
        benchmark = _referenced(benchmark, *found)
    if len(benchmark.prompts) < len(prompts.NAMES):
        standard, name = prompts.read_prompts(locate(official(), PROMPTS))
        if benchmark.prompts:
            name = f"{benchmark.names['prompts']} ({', '.join(benchmark.prompts)}), else official"
        benchmark = _named(replace(benchmark, prompts=standard | benchmark.prompts), prompts=name)
    return benchmark


def _prompted(benchmark: Benchmark, path: Path) -> Benchmark:
    own, name = prompts.read_prompts(path)
    return _named(replace(benchmark, prompts=own), prompts=name)


def _referenced(benchmark: Benchmark, asked: list[Question], name: str) -> Benchmark:
    lacking = sum(q.category in REFERENCED_CATEGORIES and not q.references for q in asked)
    return _named(replace(benchmark, questions=asked, unreferenced=lacking), references=name)


def _named(benchmark: Benchmark, **changed: str) -> Benchmark:
    merged = benchmark.names | changed
    names = {part: merged[part] for part in _OFFICIAL_NAMES if part in merged}
    departures = [
        f"{part}: {name}" for part, name in names.items() if name != _OFFICIAL_NAMES[part]
    ]
    return replace(benchmark, names=names, departures=departures)

"""From the user's settings to a Benchmark: its questions, references and prompts."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from zlib import crc32

from msgspec.structs import replace

from mtbench.questions import prompts, reading, references
from mtbench.questions.official import SETS, Files
from mtbench.questions.settings import BenchmarkSettings
from mtbench.questions.types import MT_BENCH, REFERENCED_CATEGORIES, Benchmark, Prompt, Question
from mtbench_backends.errors import UsageError


def load(
    settings: BenchmarkSettings, files: Files, name: str, wanted: Collection[str]
) -> Benchmark:
    """The questions, with any references and `wanted` prompts that are named or lie beside them."""
    path = Path(settings.questions) if settings.questions else files(SETS[name].file)
    every, title = reading.read_questions(path, name)
    asked = [question for question in every if question.held_out == settings.held_out]
    if not asked and settings.held_out:
        raise UsageError(f"{title} marks no question as held out; add a held_out column")
    if not asked:
        raise UsageError(f"every question of {title} is held out; add --held-out to run them")
    if settings.held_out:
        title += ", held out"
    trial = settings.limit is not None and settings.limit < len(asked)
    if trial and settings.limit is not None:
        title += f", {settings.limit} of {len(asked)}"
        asked = _spread(asked, settings.limit, shuffled=name != MT_BENCH)
    benchmark = Benchmark(
        questions=asked,
        prompts={},
        names={"questions": title},
        departures=[],
        trial=trial,
        name=name,
    )

    if settings.questions:
        if not settings.references and (file := references.beside(path)):
            benchmark = _referenced(benchmark, *references.by_default(asked, file, files))
        if not settings.judge_prompts and (file := prompts.beside(path)):
            benchmark = _prompted(benchmark, *prompts.read_prompts(file, wanted))
    return choose(benchmark, settings, files, wanted)


def choose(
    benchmark: Benchmark, settings: BenchmarkSettings, files: Files, wanted: Collection[str]
) -> Benchmark:
    """With the references and prompts that the user named, if any."""
    if settings.references:
        chosen = references.chosen(benchmark.questions, settings.references, files)
        benchmark = _referenced(benchmark, *chosen)
    if settings.judge_prompts:
        own = prompts.read_prompts(Path(settings.judge_prompts), wanted, named=True)
        benchmark = _prompted(benchmark, *own)
    return _named(benchmark)


def complete(benchmark: Benchmark, files: Files, wanted: Collection[str]) -> Benchmark:
    """Ready for a judge: with just the `wanted` prompts, and the official choice where none is."""
    questions = benchmark.questions
    if "references" not in benchmark.names:
        # Only MT-Bench has references of its own, and the other benchmarks' modes cannot ask it.
        if benchmark.name == MT_BENCH and not {prompts.FIVE_WAY, prompts.PREFERENCE} & {*wanted}:
            benchmark = _referenced(benchmark, *references.by_default(questions, None, files))
        else:
            own = any(question.references for question in questions)
            benchmark = _named(benchmark, references=references.OWN if own else references.NONE)
    kept = {name: prompt for name, prompt in benchmark.prompts.items() if name in wanted}
    name = benchmark.names["prompts"] if kept else prompts.OFFICIAL if wanted else "mtbench's own"
    if len(kept) < len(wanted):
        if name != prompts.OFFICIAL:
            name += f" ({', '.join(kept)}), else official"
        kept = prompts.official_prompts(wanted, questions, files) | kept
    return _named(replace(benchmark, prompts=kept), prompts=name)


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


def _spread(asked: list[Question], limit: int, shuffled: bool) -> list[Question]:
    """Each category's first question, then each one's second, and so on: so limits nest.

    Files that are sorted by topic within a category are `shuffled` first, always in one way.
    """
    if limit < 1:
        raise UsageError("--limit must be at least 1")
    ordered = sorted(asked, key=lambda q: crc32(q.id.encode())) if shuffled else asked
    seen: Counter[str] = Counter()
    ranks = []
    for index, question in enumerate(ordered):
        seen[question.category] += 1
        ranks.append((seen[question.category], index, question.id))
    chosen = {id for _, _, id in sorted(ranks)[:limit]}
    return [question for question in asked if question.id in chosen]


def _prompted(benchmark: Benchmark, own: dict[str, Prompt], name: str) -> Benchmark:
    return _named(replace(benchmark, prompts=own), prompts=name) if own else benchmark


def _referenced(benchmark: Benchmark, asked: list[Question], name: str) -> Benchmark:
    lacking = sum(q.category in REFERENCED_CATEGORIES and not q.references for q in asked)
    return _named(replace(benchmark, questions=asked, unreferenced=lacking), references=name)


def _named(benchmark: Benchmark, **changed: str) -> Benchmark:
    official = {
        "questions": SETS[benchmark.name].title,
        "references": references.OFFICIAL if benchmark.name == MT_BENCH else references.NONE,
        "prompts": prompts.OFFICIAL,
    }
    merged = benchmark.names | changed
    names = {part: merged[part] for part in official if part in merged}
    departures = [f"{part}: {name}" for part, name in names.items() if name != official[part]]
    return replace(benchmark, names=names, departures=departures)

"""From the user's settings to a Benchmark: its questions, references and prompts."""

import csv
import io
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from zlib import crc32

from msgspec import UNSET, Meta
from msgspec.structs import replace

from mtbench.questions import prompts, references
from mtbench.questions.benchmarks import BENCHMARKS, LENGTH_TABLE, BenchmarkSpec, identify
from mtbench.questions.download import DataFolder
from mtbench.questions.files import at_line, read_text
from mtbench.questions.pool import QuestionPool, read_pool
from mtbench.questions.prompt_rules import FIVE_WAY, PASS_FAIL, PREFERENCE
from mtbench.questions.sources import InMemory
from mtbench.questions.types import (
    MT_BENCH,
    REFERENCED_CATEGORIES,
    Benchmark,
    LengthTable,
    Prompt,
    Question,
)
from mtbench_backends.errors import UsageError

if TYPE_CHECKING:
    Questions = str | InMemory | Any  # The API also takes a list or a DataFrame.
else:  # msgspec cannot validate that union, so `config.py` does.
    Questions = Any

_TABLE_COLUMNS = ("index", "instruction_difficulty", "std_delta_len", "preference")


@dataclass(frozen=True, kw_only=True)
class QuestionSettings:
    """Which questions, references and prompts to use. Each field is a flag and a config key."""

    questions: Annotated[
        Questions | None,
        Meta(
            description="Your own questions or chat logs: CSV, JSONL, Parquet, or "
            "hf://datasets/OWNER/NAME@COMMIT/FILE."
        ),
    ] = None
    references: Annotated[
        str | None,
        Meta(
            description="Reference answers for the judge: official, nvidia (corrected), none, a "
            "file, or "
            "a model to write them."
        ),
    ] = None
    judge_prompts: Annotated[
        str | None,
        Meta(
            description="A file of judge prompts, in the format of FastChat's "
            "judge_prompts.jsonl or "
            "AlpacaEval's .txt."
        ),
    ] = None
    limit: Annotated[
        int | None, Meta(description="Use only this many questions, spread over the categories.")
    ] = None
    held_out: Annotated[
        bool, Meta(description="Run only the held-out questions, which are otherwise left out.")
    ] = False
    data_dir: Annotated[
        str | None,
        Meta(
            description="The folder for the benchmarks' own files. "
            "Default: $MTBENCH_DATA_DIR, or your cache folder."
        ),
    ] = None


def pool_of(
    spec: BenchmarkSpec,
    settings: QuestionSettings,
    data: DataFolder,
    most: int | None = None,
    logged_replies: bool = False,
) -> QuestionPool:
    """The questions that the settings choose. `most` and `logged_replies` are as in `read_pool`."""
    if settings.limit is not None and settings.limit < 1:
        raise UsageError("--limit must be at least 1")
    pool = read_pool(
        settings.questions or data.fetch(spec.questions),
        spec.name,
        held_out=settings.held_out,
        most=settings.limit or most,
        logged_replies=logged_replies,
    )
    if not settings.limit or pool.is_log:
        return pool
    asked = _spread_over_categories(pool.questions, settings.limit, spec.name != MT_BENCH)
    return replace(pool, questions=asked)


def load_questions(
    spec: BenchmarkSpec,
    pool: QuestionPool,
    settings: QuestionSettings,
    data: DataFolder,
    wanted: Collection[str],
) -> Benchmark:
    """The questions, with any references and `wanted` prompts that are named or lie beside them."""
    asked, title, path = pool.questions, pool.title, pool.path
    if settings.held_out:
        title += ", held out"
    if trial := len(asked) < pool.size:
        title += f", {len(asked)} of {pool.size}"
    benchmark = Benchmark(
        questions=asked,
        prompts={},
        names={"questions": title},
        departures=[],
        trial=trial,
        name=spec.name,
        logged_limit=pool.logged_limit or UNSET,
    )

    if settings.questions and path:
        if not settings.references and (file := references.find_beside(path)):
            benchmark = _using_references(benchmark, *references.by_default(asked, file, data))
        if not settings.judge_prompts and (file := prompts.find_beside(path)):
            benchmark = _using_prompts(benchmark, *prompts.read_prompts(file, wanted))
    return with_user_choices(benchmark, settings, data, wanted)


def with_user_choices(
    benchmark: Benchmark, settings: QuestionSettings, data: DataFolder, wanted: Collection[str]
) -> Benchmark:
    """With the references and prompts that the user named, if any."""
    if settings.references:
        chosen = references.by_choice(benchmark.questions, settings.references, data)
        benchmark = _using_references(benchmark, *chosen)
    if settings.judge_prompts:
        own = prompts.read_prompts(Path(settings.judge_prompts), wanted, named=True)
        benchmark = _using_prompts(benchmark, *own)
    return _with_names(benchmark)


def with_defaults(benchmark: Benchmark, data: DataFolder, wanted: Collection[str]) -> Benchmark:
    """With just the `wanted` prompts, and official prompts and references where it has none."""
    questions = benchmark.questions
    if "references" not in benchmark.names:
        # Only MT-Bench has references of its own, and the other benchmarks' modes cannot ask it.
        if benchmark.name == MT_BENCH and not {FIVE_WAY, PREFERENCE, PASS_FAIL} & {*wanted}:
            benchmark = _using_references(benchmark, *references.by_default(questions, None, data))
        else:
            own = any(question.references for question in questions)
            benchmark = _with_names(
                benchmark, references=references.OWN if own else references.NONE
            )
    kept = {name: prompt for name, prompt in benchmark.prompts.items() if name in wanted}
    name = benchmark.names["prompts"] if kept else prompts.OURS
    if len(kept) < len(wanted):
        stock, whose = prompts.stock_prompts(benchmark, kept, wanted, data)
        if not kept:
            name = whose
        elif name != whose and not any(prompt.form for prompt in kept.values()):
            name += f" ({', '.join(kept)}), else official"
        kept = stock | kept
    return _with_names(replace(benchmark, prompts=kept), prompts=name)


def reference_model(settings: QuestionSettings) -> str | None:
    choice = settings.references
    return choice if choice and references.is_model(choice) else None


def needing_references(benchmark: Benchmark) -> list[Question]:
    """The questions that a model is to write references for."""
    return [q for q in benchmark.questions if not q.open_ended and not q.references]


def with_references(benchmark: Benchmark, written: dict[str, list[str]], name: str) -> Benchmark:
    """`written` holds each turn's reference by question id, and `name` is their writer's."""
    attached = references.attach(benchmark.questions, written)
    return _using_references(benchmark, attached, f"written by {name}")


def read_length_table(path: Path, ids: list[str]) -> LengthTable:
    """AlpacaEval's df_gamed.csv, without which there is no length-controlled win rate.

    `ids` are those of its questions in their official order, by which the table numbers them.
    """
    text = read_text(path)
    difficulty: dict[int, float] = {}
    gamed = []
    rows = csv.DictReader(io.StringIO(text))
    for row in rows:
        with at_line(path, rows.line_num):
            if any(row.get(name) is None for name in _TABLE_COLUMNS):
                raise ValueError(f"this table needs the columns {', '.join(_TABLE_COLUMNS)}")
            index, hard, shorter, share = (float(row[name] or "nan") for name in _TABLE_COLUMNS)
            if not math.isfinite(index + hard + shorter) or share < 0 or share > 1:
                raise ValueError("this row has a number that is missing or out of range")
        difficulty.setdefault(int(index), hard)
        if not math.isnan(share):
            gamed.append((shorter, hard, share))
    if difficulty.keys() != set(range(len(ids))):
        raise UsageError(f"{path} does not cover AlpacaEval's {len(ids)} questions; delete it")
    return LengthTable(
        difficulty={id: difficulty[index] for index, id in enumerate(ids)},
        gamed=gamed,
        is_official=LENGTH_TABLE in identify(text.encode()),
    )


def _spread_over_categories(asked: list[Question], limit: int, shuffled: bool) -> list[Question]:
    """Each category's first question, then each one's second, and so on.

    So a smaller limit asks a subset of a larger one's questions. Files that are sorted by topic
    within a category are `shuffled` first, always in the same way.
    """
    ordered = sorted(asked, key=lambda q: crc32(q.id.encode())) if shuffled else asked
    seen: Counter[str] = Counter()
    ranks = []
    for index, question in enumerate(ordered):
        seen[question.category] += 1
        ranks.append((seen[question.category], index, question.id))
    chosen = {id for _, _, id in sorted(ranks)[:limit]}
    return [question for question in asked if question.id in chosen]


def _using_prompts(benchmark: Benchmark, own: dict[str, Prompt], name: str) -> Benchmark:
    return _with_names(replace(benchmark, prompts=own), prompts=name) if own else benchmark


def _using_references(benchmark: Benchmark, asked: list[Question], name: str) -> Benchmark:
    lacking = sum(q.category in REFERENCED_CATEGORIES and not q.references for q in asked)
    return _with_names(replace(benchmark, questions=asked, unreferenced=lacking), references=name)


def _with_names(benchmark: Benchmark, **changed: str) -> Benchmark:
    """With the names of some parts changed, and the list of unofficial parts made again."""
    official = {
        "questions": BENCHMARKS[benchmark.name].title,
        "references": references.OFFICIAL if benchmark.name == MT_BENCH else references.NONE,
        "prompts": prompts.OFFICIAL,
    }
    merged = benchmark.names | changed
    names = {part: merged[part] for part in official if part in merged}
    departures = [f"{part}: {name}" for part, name in names.items() if name != official[part]]
    return replace(benchmark, names=names, departures=departures)

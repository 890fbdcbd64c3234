"""A benchmark's files, for the contenders that do not get them themselves."""

import json
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import platformdirs

from benchmarks.drivers.job import MT_BENCH, MULTICHALLENGE, read_rows
from mtbench.grading.loading import load_benchmark
from mtbench.questions import download
from mtbench.questions.benchmarks import (
    BENCHMARKS,
    MT_BENCH_PROMPTS,
    MT_BENCH_QUESTIONS,
    MT_BENCH_REFERENCES,
)
from mtbench.questions.load import QuestionSettings
from mtbench.questions.prompt_rules import FIVE_WAY
from mtbench_backends.activity import Activity

CACHE = platformdirs.user_cache_path("mtbench-benchmarks")
DATA = Path(__file__).parents[2] / "shared" / "data"  # Published answers and verdicts.


class Work(NamedTuple):
    questions: Path
    references: Path | None  # on Arena-Hard, the baseline's answers
    judge_prompts: Path
    games: int  # judgments for each turn
    clone: Path | None = None  # that holds the files, where mtbench cannot download them

    @property
    def options(self) -> dict[str, str]:
        """What mtbench must be told to use these files."""
        return {"data_dir": str(self.clone), "questions": str(self.questions)} if self.clone else {}


@cache
def work_of(benchmark: str) -> Work:
    """MT-Bench, MultiChallenge or a version of Arena-Hard."""
    if benchmark == MULTICHALLENGE:  # the 2025 questions, since the official code reads no others
        clone = Path(os.environ["MULTICHALLENGE"]).resolve()
        questions = clone / "data/benchmark_questions.jsonl"
        return Work(questions, None, clone / "src/evaluator.py", 1, clone)
    file = download.DataFolder(None, Activity()).fetch
    if benchmark == MT_BENCH:
        return Work(file(MT_BENCH_QUESTIONS), file(MT_BENCH_REFERENCES), file(MT_BENCH_PROMPTS), 1)
    rules, folder = BENCHMARKS[benchmark], CACHE / benchmark
    loaded = load_benchmark(rules, None, QuestionSettings(), Activity())
    asked = {question.id for question in loaded.questions}  # v2.0's file has creative writing too
    rows = [row for row in read_rows(file(rules.questions)) if row["uid"] in asked]
    work = Work(folder / "question.jsonl", file(rules.baseline_answers), folder / "prompt.jsonl", 2)
    if not work.judge_prompts.exists():
        folder.mkdir(parents=True, exist_ok=True)
        work.questions.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        work.judge_prompts.write_bytes(msgspec.json.encode(loaded.prompts[FIVE_WAY]))
    return work

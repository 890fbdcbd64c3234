"""How long the report page takes to write and to open.

Published answers and judgments are dealt out to the checkpoints, since simulated text is easier to
render and to compress.
"""

import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from playwright.sync_api import Browser

import mtbench
from benchmarks.drivers.job import read_rows
from benchmarks.page.browser import chromium
from benchmarks.processes import MTBENCH, timed
from benchmarks.suites import Options
from benchmarks.tables import Table, seconds
from benchmarks.work import DATA
from mtbench.grading.verdicts import read_five_way
from mtbench_backends.calls import Request


class Texts(NamedTuple):
    answers: list[str]
    judgments: list[str]


class Case(NamedTuple):
    work: str
    checkpoints: int
    texts: Texts
    options: dict[str, Any]


def cases(data: Path, scratch: Path) -> list[Case]:
    def rows(pattern: str) -> list[dict]:
        return [row for path in sorted(data.glob(pattern)) for row in read_rows(path)]

    answers = rows("judged/mamba/model_answer/*.jsonl")
    mt_bench = Texts(
        [turn for row in answers for turn in row["choices"][0]["turns"]],
        [row["judgment"] for row in rows("judged/mamba/model_judgment/*.jsonl")],
    )
    games = [game for row in rows("arena_hard/judged/replies.jsonl") for game in row["games"]]
    arena_hard = Texts(
        [row["messages"][-1]["content"]["answer"] for row in rows("arena_hard/official/*.jsonl")],
        [game["judgment"] for game in games if read_five_way(game["judgment"])],
    )
    questions = scratch / "questions.jsonl"
    own = ({"question_id": n, "category": f"topic {n}", "turns": [f"{n}?"]} for n in range(10_000))
    questions.write_text("".join(f"{json.dumps(row)}\n" for row in own))
    v1 = {"benchmark": "arena-hard-v0.1", "data_dir": data}
    return [
        Case("50 checkpoints", 50, mt_bench, {}),
        Case("200 checkpoints", 200, mt_bench, {}),
        Case("50 checkpoints on Arena-Hard v0.1", 50, arena_hard, v1),
        Case("2 checkpoints, 10,000 categories", 2, mt_bench, {"questions": questions}),
    ]


def make_run(case: Case, out: Path) -> float:
    """Fill a run folder, and return its megabytes of answers and judgments."""
    sizes = []

    def dealer(label: str, texts: list[str]) -> mtbench.Function:
        async def deal(request: Request) -> str:
            text = f"{label}\n\n{random.Random(f'{label}{request.messages}').choice(texts)}"
            sizes.append(len(text.encode()))
            return text

        return mtbench.Function(deal, label, "1")

    labels = [f"run/checkpoint-{500 * (n + 1)}" for n in range(case.checkpoints)]
    models = [dealer(label, case.texts.answers) for label in labels]
    judge = dealer("judge", case.texts.judgments)
    assert mtbench.run(models, judge=judge, out=out, **case.options).complete
    return sum(sizes) / 1e6


def duration(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def visit(browser: Browser, path: Path) -> tuple[float, float]:
    """Seconds until a table has been sorted by a click, and then until a conversation shows."""
    with browser.new_page() as tab:

        def sort() -> None:
            tab.goto(path.as_uri(), wait_until="commit")
            while not tab.query_selector("th[aria-sort]"):  # its script may be yet to come
                tab.click("table.numbers th.name button")

        def read() -> None:
            tab.click(".answer .button")
            tab.wait_for_selector(".verdict .prose")

        return duration(sort), duration(read)


def measure(case: Case, repeats: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        run, path = Path(scratch, "run"), Path(scratch, "report.html")
        text = make_run(case, run)
        command = [MTBENCH, "report", str(run), "--html", str(path)]
        writes = [timed([command]).seconds for _ in range(repeats)]
        with chromium() as browser:
            opens, reads = zip(*[visit(browser, path) for _ in range(repeats)], strict=True)
        sizes = [f"{size:.0f} MB" for size in (text, path.stat().st_size / 1e6)]
    times = [seconds(median(taken)) for taken in (writes, opens, reads)]
    return [case.work, *sizes, *times]


def page(options: Options) -> Table:
    with tempfile.TemporaryDirectory() as scratch:
        wanted = [case for case in cases(DATA, Path(scratch)) if options.rows in case.work]
        rows = [measure(case, options.repeats) for case in wanted]
    return ["Work", "Text", "File", "Written", "Usable", "First conversation"], rows

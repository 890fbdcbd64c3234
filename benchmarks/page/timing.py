"""How long the page takes to write and to open: python -m benchmarks.page.timing DATA

DATA is the folder of published answers and judgments that the tests read. Their
text is dealt out to the checkpoints, since simulated text is easier to render and to compress.
"""

import argparse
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
from benchmarks import tables
from benchmarks.drivers.job import read_rows
from benchmarks.page.browser import chromium
from benchmarks.processes import MTBENCH, timed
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
    most_seconds: float | None = None  # until it is usable


def cases(data: Path, scratch: Path) -> dict[str, Case]:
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
    return {
        "50": Case("50 checkpoints", 50, mt_bench, {}, 2),
        "200": Case("200 checkpoints", 200, mt_bench, {}),
        "arena-hard": Case("50 checkpoints on Arena-Hard v0.1", 50, arena_hard, v1, 2),
        "categories": Case(
            "2 checkpoints, 10,000 categories", 2, mt_bench, {"questions": questions}
        ),
    }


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


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def visit(browser: Browser, path: Path) -> tuple[float, float]:
    """Seconds until a table has been sorted by a click, and then until a conversation shows."""
    with browser.new_page() as page:

        def sort() -> None:
            page.goto(path.as_uri(), wait_until="commit")
            while not page.query_selector("th[aria-sort]"):  # its script may be yet to come
                page.click("table.numbers th.name button")

        def read() -> None:
            page.click(".answer .button")
            page.wait_for_selector(".verdict .prose")

        return seconds(sort), seconds(read)


def measure(case: Case, repeats: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        run, path = Path(scratch, "run"), Path(scratch, "report.html")
        text = make_run(case, run)
        command = [MTBENCH, "report", str(run), "--html", str(path)]
        writes = [timed([command]).seconds for _ in range(repeats)]
        with chromium() as browser:
            opens, reads = zip(*[visit(browser, path) for _ in range(repeats)], strict=True)
        sizes = [f"{size:.0f} MB" for size in (text, path.stat().st_size / 1e6)]
    times = [tables.seconds(median(taken)) for taken in (writes, opens, reads)]
    most = case.most_seconds
    met = tables.target(f"usable in {most} s", median(opens) <= most) if most else ""
    return [case.work, *sizes, *times, met]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=["50", "200", "arena-hard", "categories"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    header = ["Work", "Text", "File", "Written", "Usable", "First conversation", "Target"]
    with tempfile.TemporaryDirectory() as scratch:
        every = cases(arguments.data, Path(scratch))
        rows = (measure(every[name], arguments.repeats) for name in arguments.only or every)
        tables.table("The report page", header, rows)


if __name__ == "__main__":
    main()

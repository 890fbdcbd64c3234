"""How long the page takes to write and to open: python -m benchmarks.page.timing FOLDER

FOLDER holds FastChat's `model_answer/` and `model_judgment/` for MT-Bench, in single mode. Their
text is dealt out to the checkpoints, since simulated text is easier to render and to compress.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser

import mtbench
from benchmarks.page.browser import chromium
from mtbench_backends.calls import Request


def make_run(source: Path, checkpoints: int, out: Path) -> float:
    """Fill a run folder, and return its megabytes of answers and judgments."""

    def rows(folder: str) -> list[dict]:
        paths = sorted((source / folder).glob("*.jsonl"))
        return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]

    answers = [turn for row in rows("model_answer") for turn in row["choices"][0]["turns"]]
    judgments = [row["judgment"] for row in rows("model_judgment")]
    sizes = []

    def dealer(label: str, texts: list[str]) -> mtbench.Function:
        async def deal(request: Request) -> str:
            text = f"{label}\n\n{random.Random(f'{label}{request.messages}').choice(texts)}"
            sizes.append(len(text.encode()))
            return text

        return mtbench.Function(deal, label, "1")

    models = [dealer(f"run/checkpoint-{500 * (n + 1)}", answers) for n in range(checkpoints)]
    assert mtbench.run(models, judge=dealer("judge", judgments), out=out).complete
    return sum(sizes) / 1e6


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def visit(browser: Browser, path: Path) -> tuple[float, float]:
    """Seconds until a table has been sorted by a click, and then until a conversation shows."""
    with browser.new_page() as page:

        def sort() -> None:
            page.goto(path.as_uri())
            page.click("table.numbers th.name button")
            page.wait_for_selector("th[aria-sort]")

        def read() -> None:
            page.click(".answer .button")
            page.wait_for_selector(".verdict .prose")

        return seconds(sort), seconds(read)


def measure(source: Path, checkpoints: int, repeats: int, scratch: Path) -> str:
    run, path = scratch / "run", scratch / "report.html"
    text = make_run(source, checkpoints, run)
    command = [sys.executable, "-m", "mtbench", "report", run, "--html", path]
    writes = [
        seconds(lambda: subprocess.run(command, check=True, capture_output=True))
        for _ in range(repeats)
    ]
    with chromium() as browser:
        opens, reads = zip(*[visit(browser, path) for _ in range(repeats)], strict=True)
    sizes = [f"{size:.0f} MB" for size in (text, path.stat().st_size / 1e6)]
    times = [f"{median(taken):.2f} s" for taken in (writes, opens, reads)]
    return f"| {checkpoints} | {' | '.join(sizes + times)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoints", type=int, nargs="+", default=[50, 200])
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print("| Checkpoints | Text | File | Written in | Usable in | First conversation |")
    print("|---|---|---|---|---|---|")
    for checkpoints in arguments.checkpoints:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(arguments.folder, checkpoints, arguments.repeats, Path(scratch)))


if __name__ == "__main__":
    main()

"""How long the gate takes to draw from a large log, and to decide on a large set."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.processes import MTBENCH, Timing, timed
from benchmarks.simulator import BatchedEngine, Hosted, Simulator
from benchmarks.suites import Options, side_by_side
from benchmarks.tables import Table, seconds

CONVERSATIONS = 200_000
SIZES, EQUAL_CANDIDATES = (80, 2000), 5
_WORDS = [f"{word}{n}" for word in ("order", "café", "refund", "the", "of") for n in range(400)]
_TO_PARQUET = """
import sys, pyarrow.json, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.json.read_json(sys.argv[1]), sys.argv[2], row_group_size=10_000)
"""
_API = """
import json, sys, msgspec, mtbench
options = json.loads(sys.argv[1])
if options.pop("frame", False):
    import pandas
    options["questions"] = pandas.read_parquet(options["questions"])
print(msgspec.json.encode(mtbench.gate(*options.pop("models"), **options)).decode())
"""


def draw(options: Options) -> Table:
    with TemporaryDirectory() as scratch:
        rows = list(_draw_rows(Path(scratch), CONVERSATIONS))
    return ["Log", "Through", "Drawn", "First answer asked", "Peak memory", "Run folder"], rows


def stop(options: Options) -> Table:
    rows = (row for size in SIZES for row in _stop_rows(size))
    return ["Questions", "Candidate", "Through", "Time", "Answered", "Judged"], rows


def write_log(path: Path, conversations: int) -> Path:
    """About 5 KB each, in two to ten messages."""
    random = Random(0)
    texts = [" ".join(random.choices(_WORDS, k=random.randint(20, 200))) for _ in range(5000)]
    with path.open("w", encoding="utf-8") as file:
        for number in range(conversations):
            messages = [
                {"role": role, "content": f"{random.choice(texts)}\nAbout case {number}."}
                for role in ("user", "assistant") * random.randint(1, 5)
            ]
            row = {"id": f"chat-{number}", "messages": messages, "user": number % 977}
            file.write(json.dumps(row, ensure_ascii=False) + "\n")
    return path


def _draw_rows(scratch: Path, conversations: int) -> Iterator[list[str]]:
    log = write_log(scratch / "log.jsonl", conversations)
    parquet = scratch / "log.parquet"
    timed([[sys.executable, "-c", _TO_PARQUET, str(log), str(parquet)]])
    size = f"{conversations:,} conversations, {log.stat().st_size / 1e9:.2f} GB"
    ways = [("JSONL", log, "command"), ("JSONL", log, "API"), ("Parquet", parquet, "command")]
    for form, path, through in [*ways, ("DataFrame", parquet, "API")]:
        with (
            Simulator().running() as server,
            Simulator(judge=True, record=False).running() as judge,
        ):
            out = scratch / "draw"
            options = {"questions": str(path), "detect": 0.033, "out": str(out)}
            options |= {"judge": f"judge@{judge.url}", "no_controls": True, "accept_longer": True}
            options |= {"frame": True} if form == "DataFrame" else {}
            started = time.monotonic()
            timing = timed_gate(["logged", f"new@{server.url}"], options, through)
            first = server.requests[0].time - started
        stored = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
        shutil.rmtree(out)
        drawn = json.loads(timing.outputs[0])["questions"]
        figures = (
            f"{drawn:,}",
            seconds(first),
            f"{timing.peak_mib:.0f} MiB",
            f"{stored / 1e6:.0f} MB",
        )
        yield [f"{size}, as {form}", through, *figures]


def _stop_rows(size: int) -> Iterator[list[str]]:
    """The baseline's answers are stored, and each run has another candidate."""
    with TemporaryDirectory() as scratch:
        questions, stored = Path(scratch, "questions.jsonl"), Path(scratch, "stored")
        questions.write_text("".join(f'{{"prompt": "Describe case {n}."}}\n' for n in range(size)))
        with Simulator(record=False, quality={"base": 7}).running() as server:
            flags = [f"--questions={questions}", f"--out={stored}"]
            timed([[MTBENCH, "run", f"base@{server.url}", *flags]])

        def once(name: str, quality: int, through: str) -> tuple[float, int, int]:
            out = shutil.copytree(stored, Path(scratch, name))
            with (
                Simulator(
                    record=False, pace=BatchedEngine(), quality={name: quality}
                ).running() as engine,
                Simulator(judge=True, record=False, pace=Hosted()).running() as judge,
            ):
                options = {"questions": str(questions), "out": str(out), "references": "none"}
                options |= {"judge": f"judge@{judge.url}", "judge_concurrency": 256}
                timing = timed_gate(["base", f"{name}@{engine.url}"], options, through)
            judged = json.loads(timing.outputs[0])["questions_judged"]
            return timing.seconds, engine.stats.answers, judged

        for kind, quality, through, count in (
            ("equal", 7, "command", EQUAL_CANDIDATES),
            ("broken", 2, "command", 1),
            ("broken", 2, "API", 1),
        ):
            runs = side_by_side(
                [partial(once, f"{kind}-{through}-{n}", quality, through) for n in range(count)]
            )
            took, *counts = map(fmean, zip(*runs, strict=True))
            yield [f"{size:,}", kind, through, seconds(took), *(f"{n:,.0f}" for n in counts)]


def timed_gate(
    models: list[str], options: dict, through: str, environment: dict | None = None
) -> Timing:
    """By the command or the API. Its output is the decision, as JSON."""
    if through == "API":
        command = [sys.executable, "-P", "-c", _API, json.dumps(options | {"models": models})]
    else:
        flags = [
            f"--{n.replace('_', '-')}" + ("" if v is True else f"={v}") for n, v in options.items()
        ]
        command = [MTBENCH, "gate", *models, *flags, "--json"]
    return timed([command], environment, statuses=(0, 1))

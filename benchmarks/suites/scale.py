"""Time and memory as the job grows. Replies are instant."""

import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contenders import Tuning, arena, checkpoints, official
from benchmarks.drivers.job import read_rows
from benchmarks.processes import Timing
from benchmarks.suites import Options
from benchmarks.suites.peers import INSTANT_REPLIES
from benchmarks.tables import seconds, table, target


def scale(options: Options) -> None:
    """20 and 200 checkpoints, one more in a full folder, and 10,000 questions."""
    rows = itertools.chain(_many_checkpoints(options), _many_questions(options))
    table("Large jobs", ["Work", "Time", "Peak memory", "Compared", "Target"], rows)


def _many_checkpoints(options: Options) -> Iterator[list[str]]:
    few = _fastest(options, "mtbench", 20)
    yield _row("20 checkpoints", few)
    *models, newest = checkpoints(201)
    with arena() as servers:
        many = servers.run("mtbench", models).checked()
        ratio = many.seconds / few.seconds
        met = target("at most 10x, under 300 MiB", ratio <= 10 and many.peak_mib < 300)
        yield _row("200 checkpoints", many, f"{ratio:.1f}x the time for 20", met)
        yield _row("The 200 again, all cached", servers.run("mtbench", models).checked(calls=0))
        added = servers.run("mtbench", [newest]).checked()
    extra = added.seconds - _fastest(options, "mtbench", 1).seconds
    compared = f"{seconds(extra)} more than in an empty folder"
    yield _row("One more in that folder", added, compared, target("under 2 s more", extra < 2))


def _many_questions(options: Options) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        questions = Path(scratch, "questions.jsonl")
        _write_questions(questions, 10_000)
        bare = _fastest(options, "bare", 1, questions)
        yield _row("10,000 two-turn questions, bare client", bare)
        ours = _fastest(options, "mtbench", 1, questions)
    ratio = ours.seconds / bare.seconds
    met = target("at most 1.5x", ratio <= 1.5)
    yield _row("10,000 two-turn questions", ours, f"{ratio:.2f}x bare", met)


def _write_questions(path: Path, count: int) -> None:
    """The official questions over and over, numbered so that no two requests are alike."""
    originals = itertools.cycle(read_rows(official("question.jsonl")))
    with path.open("w") as file:
        for number, original in zip(range(1000, 1000 + count), originals, strict=False):
            turns = [f"{number}. {turn}" for turn in original["turns"]]
            row = {"question_id": number, "category": original["category"], "turns": turns}
            print(json.dumps(row), file=file)


def _fastest(options: Options, contender: str, count: int, questions: Path | None = None) -> Timing:
    timings = []
    for _ in range(options.repeats):
        with arena() as servers:
            tuning = INSTANT_REPLIES.get(contender, Tuning())
            timings.append(servers.run(contender, checkpoints(count), tuning, questions).checked())
    return min(timings)


def _row(work: str, timing: Timing, compared: str = "", met: str = "") -> list[str]:
    return [work, seconds(timing.seconds), f"{timing.peak_mib:.0f} MiB", compared, met]

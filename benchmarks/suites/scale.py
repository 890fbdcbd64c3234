"""Time and memory as the job grows. Replies are instant."""

import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contenders import arena, checkpoints
from benchmarks.drivers.job import MT_BENCH, read_rows
from benchmarks.processes import Timing
from benchmarks.suites import Options
from benchmarks.suites.peers import INSTANT_REPLIES
from benchmarks.tables import Table, seconds
from benchmarks.work import work_of


def scale(options: Options) -> Table:
    parts = {
        "200 checkpoints": _many_checkpoints(options),
        "10,000 two-turn questions": _many_questions(options),
        "Arena-Hard": _arena_hard(),
    }
    rows = (row for name, part in parts.items() if options.rows in name for row in part)
    return ["Work", "Time", "Peak memory", "Compared"], rows


def _many_checkpoints(options: Options) -> Iterator[list[str]]:
    *models, newest = checkpoints(201)

    def measure() -> list[Timing]:
        alone, few = _first_run("mtbench", [newest]), _first_run("mtbench", models[:20])
        with arena() as servers:
            many = servers.run("mtbench", models).checked()
            again = servers.run("mtbench", models).checked(calls=0)
            return [alone, few, many, again, servers.run("mtbench", [newest]).checked()]

    alone, few, many, again, added = options.fastest(measure)
    yield _row("20 checkpoints", few)
    ratio = many.seconds / few.seconds
    yield _row("200 checkpoints", many, f"{ratio:.1f}x the time for 20")
    yield _row("The 200 again, all cached", again)
    extra = added.seconds - alone.seconds
    compared = f"{seconds(extra)} more than in an empty folder"
    yield _row("One more in that folder", added, compared)


def _many_questions(options: Options) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        questions = Path(scratch, "questions.jsonl")
        _write_questions(questions, 10_000)
        bare, ours = options.fastest(
            lambda: [_first_run(name, checkpoints(1), questions) for name in ("bare", "mtbench")]
        )
    yield _row("10,000 two-turn questions, bare client", bare)
    ratio = ours.seconds / bare.seconds
    yield _row("10,000 two-turn questions", ours, f"{ratio:.2f}x bare")


def _arena_hard() -> Iterator[list[str]]:
    with arena(benchmark="arena-hard-v0.1") as servers:
        timing = servers.run("mtbench", checkpoints(50)).checked()
    yield _row("50 checkpoints on Arena-Hard v0.1", timing)


def _write_questions(path: Path, count: int) -> None:
    """The official questions over and over, numbered so that no two requests are alike."""
    originals = itertools.cycle(read_rows(work_of(MT_BENCH).questions))
    with path.open("w") as file:
        for number, original in zip(range(1000, 1000 + count), originals, strict=False):
            turns = [f"{number}. {turn}" for turn in original["turns"]]
            row = {"question_id": number, "category": original["category"], "turns": turns}
            print(json.dumps(row), file=file)


def _first_run(contender: str, models: list[str], questions: Path | None = None) -> Timing:
    with arena() as servers:
        return servers.run(contender, models, INSTANT_REPLIES["bare"], questions).checked()


def _row(work: str, timing: Timing, compared: str = "") -> list[str]:
    return [work, seconds(timing.seconds), f"{timing.peak_mib:.0f} MiB", compared]

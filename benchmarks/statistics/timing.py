"""How long `report` and `compare` take, as whole commands, on a folder of 200 checkpoints."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

from msgspec.structs import replace

from benchmarks.statistics.judgments import result_of
from benchmarks.statistics.racing import checkpoints
from mtbench.folder.store import RunFolder
from mtbench.questions.types import Benchmark, Question
from mtbench_backends.calls import CallRef


def write_folder(path: Path, real, categories: dict[str, str], count: int) -> None:
    """Result rows with no journal behind them, since `report` reads no call."""
    questions = [
        Question(id=id, category=category, turns=["", ""], temperature=0)
        for id, category in categories.items()
    ]
    place = CallRef("0" * 32, "20270101T000000000000-00000000.jsonl", 10**8, 3000)
    with RunFolder(path) as folder:
        inputs = folder.store_benchmark(
            Benchmark(questions=questions, prompts={}, names={}, departures=[])
        )
        for step, scores in checkpoints(real, "gentle", count, Random(0)).items():
            result = result_of(f"run/checkpoint-{step}", scores, lambda *_: {"call": place})
            folder.add(replace(result.plan, inputs=inputs, step=int(step)))
            folder.add(replace(result.single.grading, inputs=inputs))
            for answer in result.answers:
                folder.add(replace(answer, category=categories[answer.question]))
            for row in result.single.verdicts:
                folder.add(replace(row, category=categories[row.question], calls=[[place]]))


def timings(real, categories: dict[str, str]) -> Iterator[tuple[str, float]]:
    """The best of five runs of each command."""
    with tempfile.TemporaryDirectory() as name:
        write_folder(Path(name), real, categories, 200)
        for command, *more in (["report"], ["compare", "run/checkpoint-0", "run/checkpoint-199"]):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                arguments = [sys.executable, "-m", "mtbench", command, name, *more]
                subprocess.run(arguments, check=True, capture_output=True)
                times.append(time.perf_counter() - start)
            yield command, min(times)

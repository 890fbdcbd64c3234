"""The commands that call no model, and the same through the Python API."""

import itertools
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import arena, checkpoints, official
from benchmarks.drivers.job import read_rows
from benchmarks.processes import MTBENCH, timed
from benchmarks.suites import Options
from benchmarks.tables import seconds, table, target

SIZES = (20, 50, 200)  # checkpoints in the folder


class Case(NamedTuple):
    arguments: list[str]
    call: str
    most: tuple[float, int] | None = None  # the target: seconds, at a size


def commands(options: Options) -> None:
    """report, compare, export and the rest, on folders of 20, 50 and 200 checkpoints."""
    by_size = {size: _measure(size, options.repeats) for size in SIZES}
    rows = []
    for name, case in _cases(Path(), Path(), Path(), 0).items():
        cells = [" / ".join(map(seconds, by_size[size][name])) for size in SIZES]
        met = ""
        if case.most:
            most, size = case.most
            met = target(f"under {most} s at {size}", by_size[size][name][0] < most)
        rows.append([f"`{name}`", *cells, met])
    header = ["Command / API call", *(f"{size} checkpoints" for size in SIZES), "Target"]
    table("Other commands", header, rows)


def _cases(run: Path, inputs: Path, output: Path, size: int) -> dict[str, Case]:
    folder, votes, out = str(run), str(inputs / "votes.jsonl"), str(output)
    files = [str(path) for path in sorted(inputs.glob("model_*/*.jsonl"))] if size else []
    a, b = checkpoints(2)
    page = f"{out}/report.html"
    return {
        "--help": Case(["--help"], "mtbench", (0.2, 20)),
        "report": Case(["report", folder], f"api.report({folder!r})", (2, 200)),
        "report --html": Case(
            ["report", folder, "--html", page], f"api.report({folder!r}, html={page!r})", (3, 50)
        ),
        "compare": Case(
            ["compare", folder, a, b], f"api.compare({folder!r}, {a!r}, {b!r})", (1, 200)
        ),
        "show": Case(["show", folder, "81", a, b], f"api.show({folder!r}, 81, {a!r}, {b!r})"),
        "export": Case(["export", folder, "--to", out], f"api.export({folder!r}, {out!r})"),
        "import": Case(["import", *files, "--out", out], f"api.import_files({files!r}, {out!r})"),
        "agreement": Case(["agreement", folder, votes], f"api.agreement({folder!r}, {votes!r})"),
    }


def _measure(size: int, repeats: int) -> dict[str, tuple[float, float]]:
    """For each case, the seconds that the command takes and those that the API takes."""
    with arena() as servers:
        servers.run("mtbench", checkpoints(size)).checked()
        inputs = servers.folder.with_name("inputs")
        timed([[MTBENCH, "export", str(servers.folder), "--to", str(inputs)]])
        _write_votes(inputs / "votes.jsonl", checkpoints(size))

        def once(name: str, through_api: bool) -> float:
            with tempfile.TemporaryDirectory() as scratch:
                case = _cases(servers.folder, inputs, Path(scratch, "out"), size)[name]
                script = f"import mtbench; from mtbench import api; {case.call}"
                api = [sys.executable, "-c", script]
                # Status 1 is the gate's verdict.
                statuses = (0, 1) if name == "compare" and not through_api else (0,)
                return timed(
                    [api if through_api else [MTBENCH, *case.arguments]], {}, statuses
                ).seconds

        return {
            name: (
                min(once(name, through_api=False) for _ in range(repeats)),
                min(once(name, through_api=True) for _ in range(repeats)),
            )
            for name in _cases(Path(), Path(), Path(), 0)
        }


def _write_votes(path: Path, models: list[str]) -> None:
    """A vote on every turn between neighbouring checkpoints: for 20, the human study's size."""
    ids = [question["question_id"] for question in read_rows(official("question.jsonl"))]
    winners = itertools.cycle(["model_a", "model_b", "tie"])
    with path.open("w") as file:
        for (a, b), question, turn in itertools.product(itertools.pairwise(models), ids, (1, 2)):
            vote = {"question_id": question, "turn": turn, "model_a": a, "model_b": b}
            print(json.dumps(vote | {"winner": next(winners)}), file=file)

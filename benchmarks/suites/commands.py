"""The commands that call no model, and the same through the Python API."""

import itertools
import json
import shutil
import sys
from pathlib import Path

from benchmarks.contenders import arena, checkpoints
from benchmarks.drivers.job import MT_BENCH, read_rows
from benchmarks.processes import MTBENCH, Timing, timed
from benchmarks.suites import Options
from benchmarks.tables import Table, seconds
from benchmarks.work import work_of

SIZES = (20, 50, 200)  # checkpoints in the folder
VOTED_ON = "checkpoint-[1-6]00"


def commands(options: Options) -> Table:
    by_size = {size: _measure(size, options) for size in SIZES}
    rows = []
    for name in by_size[SIZES[0]]:
        cells = [" / ".join(seconds(t.seconds) for t in by_size[size][name]) for size in SIZES]
        rows.append([f"`{name}`", *cells])
    return ["Command / API call", *(f"{size} checkpoints" for size in SIZES)], rows


def _cases(run: str, files: list[str], votes: str, out: str) -> dict[str, tuple[list[str], str]]:
    """Each command's arguments, and the API call that does the same."""
    a, b = checkpoints(2)
    page, md, csv = (f"{out}/report.{kind}" for kind in ("html", "md", "csv"))
    return {
        "--help": (["--help"], "__version__"),
        "report": (["report", run], f"report({run!r})"),
        "report --html": (["report", run, "--html", page], f"report({run!r}, html={page!r})"),
        "report --markdown": (
            ["report", run, "--markdown", md],
            f"report({run!r}, markdown={md!r})",
        ),
        "report --history": (["report", run, "--history", a], f"report({run!r}, history={a!r})"),
        "report --items-csv --text": (
            ["report", run, "--items-csv", csv, "--text"],
            f"items({run!r}, text=True)",
        ),
        "sheet": (
            ["sheet", run, "--to", csv, "--ratings"],
            f"sheet({run!r}, {csv!r}, ratings=True)",
        ),
        "compare": (["compare", run, a, b], f"compare({run!r}, {a!r}, {b!r})"),
        "show": (["show", run, "81", a, b], f"show({run!r}, 81, {a!r}, {b!r})"),
        "export": (["export", run, "--to", out], f"export({run!r}, {out!r})"),
        "import": (["import", *files, "--out", out], f"import_files({files!r}, {out!r})"),
        "agreement": (
            ["agreement", run, votes, "--only", VOTED_ON],
            f"agreement({run!r}, {votes!r}, only={VOTED_ON!r})",
        ),
    }


def _measure(size: int, options: Options) -> dict[str, list[Timing]]:
    with arena() as servers:
        servers.run("mtbench", checkpoints(size)).checked()
        exported, votes, out = map(servers.folder.with_name, ("exported", "votes.jsonl", "out"))
        timed([[MTBENCH, "export", str(servers.folder), "--to", str(exported)]])
        files = sorted(map(str, exported.rglob("model_*/*.jsonl")))
        _write_votes(votes, voters=size // SIZES[0])

        def once(command: list[str]) -> Timing:
            shutil.rmtree(out, ignore_errors=True)
            return timed([command], statuses=(0, 1) if "compare" in command else (0,))

        def both_ways(arguments: list[str], call: str) -> list[Timing]:
            script = [sys.executable, "-c", f"import mtbench; mtbench.{call}"]
            return options.fastest(lambda: [once([MTBENCH, *arguments]), once(script)])

        cases = _cases(str(servers.folder), files, str(votes), str(out))
        return {name: both_ways(*case) for name, case in cases.items()}


def _write_votes(path: Path, voters: int) -> None:
    """Each voter casts 2,400 votes on six models, which is about the size of the human study."""
    ids = [question["question_id"] for question in read_rows(work_of(MT_BENCH).questions)]
    games = itertools.product(range(voters), itertools.combinations(checkpoints(6), 2), ids, (1, 2))
    winners = itertools.cycle(["model_a", "model_b", "tie"])
    with path.open("w") as file:
        for voter, (a, b), question, turn in games:
            vote = {"question_id": question, "turn": turn, "model_a": a, "model_b": b}
            print(
                json.dumps(vote | {"judge": f"voter-{voter}", "winner": next(winners)}), file=file
            )

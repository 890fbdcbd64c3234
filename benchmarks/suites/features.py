"""Each way to run, at two sizes, by the command and through the Python API. Replies are instant."""

import json
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.contenders import JUDGE, checkpoints
from benchmarks.processes import MTBENCH, Timing, simulator, timed
from benchmarks.suites import Options
from benchmarks.tables import Table, seconds

SIZES = (3, 13)  # checkpoints
OURS = f"openai:{JUDGE}"


class Case(NamedTuple):
    options: dict[str, Any]  # as the API names them
    function: str = "run"
    engine: str = ""  # the simulator's options


CASES = {
    "MT-Bench": Case({}),
    "Two judges": Case({"judge": [OURS, "openai:gpt-4.1"]}),
    "A model that thinks": Case({}, engine="--thinking-tokens 1500"),
    "Arena-Hard v0.1": Case({"benchmark": "arena-hard-v0.1"}, engine="--lengths arena-hard-v0.1"),
    "Arena-Hard v2.0": Case({"benchmark": "arena-hard-v2.0"}, engine="--lengths arena-hard-v2.0"),
    "Arena-Hard v2.0 creative": Case(
        {"benchmark": "arena-hard-v2.0-creative"}, engine="--lengths arena-hard-v2.0"
    ),
    "AlpacaEval": Case({"benchmark": "alpaca-eval-2.0"}),
    "`--dry-run` on MT-Bench": Case({}, "dry_run"),
    "`--dry-run` on Arena-Hard v2.0": Case({"benchmark": "arena-hard-v2.0"}, "dry_run"),
    "`gate` on MT-Bench, by samples": Case({}, "gate"),
    "`gate` on Arena-Hard v0.1, by samples": Case({"benchmark": "arena-hard-v0.1"}, "gate"),
}


def features(options: Options) -> Table:
    def rows() -> Iterator[list[str]]:
        for name, case in CASES.items():
            measured = [_measure(case, size, options) for size in SIZES]
            cells = [" / ".join(seconds(t.seconds) for t in pair) for pair, _ in measured]
            (largest, _), calls = measured[-1]
            yield [name, *cells, f"{calls:,}", f"{largest.peak_mib:.0f} MiB"]

    sizes = [f"{size} checkpoints" for size in SIZES]
    header = ["Command / API call", *sizes, "Requests", "Peak memory"]
    return header, rows()


def _measure(case: Case, size: int, options: Options) -> tuple[list[Timing], int]:
    """The command's timing and the API's, and the requests that each makes."""
    with simulator(case.engine) as engine, simulator("--judge --provider openai") as judge:
        models = [f"{name}@{engine.url}" for name in checkpoints(size)]
        given = {"judge": OURS} | case.options
        if case.function == "gate":
            models, given = models[:2], given | {"samples": size}

        def once(by_command: bool) -> Timing:
            with tempfile.TemporaryDirectory() as out:
                build = _command if by_command else _script
                command = build(case.function, models, given | {"out": out})
                statuses = (0, 1) if by_command and case.function == "gate" else (0,)
                return timed([command], judge.environment, statuses)

        timings = options.fastest(lambda: [once(True), once(False)])
        requests = sum(server.stats()["requests"] for server in (engine, judge))
        return timings, int(requests) // (2 * options.repeats)


def _command(function: str, models: list[str], options: dict[str, Any]) -> list[str]:
    words = ["run", "--dry-run"] if function == "dry_run" else [function]
    flags = [
        f"--{name}={value}"
        for name, values in options.items()
        for value in (values if isinstance(values, list) else [values])
    ]
    return [MTBENCH, *words, *models, *flags]


def _script(function: str, models: list[str], options: dict[str, Any]) -> list[str]:
    arguments = f"{'*' if function == 'gate' else ''}{models!r}, **{json.dumps(options)}"
    whole = ".complete" if function == "run" else ""
    return [sys.executable, "-c", f"import mtbench; assert mtbench.{function}({arguments}){whole}"]

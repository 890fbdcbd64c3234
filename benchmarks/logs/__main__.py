"""The gate on chat logs and large sets: what --detect catches, and how long a gate takes."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.logs import replays, timing
from benchmarks.statistics.judgments import DATA
from benchmarks.tables import table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.logs", description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    add = parts.add_parser("detect", help="replay published verdicts").add_argument
    add("--runs", type=int, default=400, help="for each cell")
    add("--data", type=Path, default=DATA, help="the published judgments' folder")
    add = parts.add_parser("draw", help="draw 2,000 from a large log").add_argument
    add("--conversations", type=int, default=200_000)
    add = parts.add_parser("stop", help="time a gate against an earlier version").add_argument
    add("before", type=Path, help="a checkout of that version")
    add("--questions", type=int, nargs="+", default=[80, 2000])
    add("--runs", type=int, default=5, help="of equal candidates")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if given.part == "detect":
            table("What --detect catches", replays.HEADER, replays.rows(given.data, given.runs))
        elif given.part == "draw":
            rows = timing.draw_rows(Path(scratch), given.conversations)
            table("Drawing from a log", timing.DRAW_HEADER, rows)
        else:
            rows = timing.stop_rows(Path(scratch), given.before, given.questions, given.runs)
            table("Stopping early", timing.STOP_HEADER, rows)


if __name__ == "__main__":
    main()

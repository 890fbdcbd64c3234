"""Check the intervals, the gate and --best in seeded simulations on published judgments."""

import argparse
from pathlib import Path

from benchmarks.statistics import coverage, judgments, nights, racing, timing
from benchmarks.tables import seconds, table, target


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.statistics", description=__doc__)
    parser.add_argument("--data", type=Path, default=judgments.DATA, help="the judgments' folder")
    parser.add_argument("--trials", type=int, default=10_000, help="a tenth for the slow ones")
    arguments = parser.parse_args()
    data, trials = arguments.data, arguments.trials
    if not (data / "judged").is_dir():
        parser.error(f"{data} holds no published judgments; docs/numbers.md names their sources")
    real, categories = judgments.real_scores(data), judgments.categories(data)
    games = judgments.real_games(data)
    table("Coverage", ["95% interval of", "Holds the truth"], _coverage(real, games, trials))
    table("The gate", ["Nights", "Fail"], _gate(real, trials))
    headings = ["Field", "Same winner", "Winner, or within noise", "Calls", "Mean loss"]
    table("--best 1", headings, _races(real, categories, trials // 10))
    table("200 checkpoints", ["Command", "Time", "Target"], _speed(real, categories))


def _coverage(real, games, trials):
    models = list(real.values())
    yield "A score", f"{coverage.of_means(models, (1, 10), trials):.1%}"
    yield "A paired difference", f"{coverage.of_differences(models, trials):.1%}"
    for name, adjusted in (("A win rate", False), ("An adjusted win rate", True)):
        records = coverage.records(games, adjusted=adjusted)
        yield name, f"{coverage.of_means(records, (0, 1), trials):.1%}"
    yield "A rating", f"{coverage.of_ratings(games, trials // 10):.1%}"


def _gate(real, trials):
    yield "Equal quality", f"{nights.alarms(real, trials):.1%}"
    yield "Equal quality, with all ten tests busy", f"{nights.alarms(real, trials, noisy=True):.1%}"
    drop, caught = nights.power(real, trials // 10)
    yield f"Worse by the stated detectable drop ({drop:.2f} on average)", f"{caught:.1%}"


def _races(real, categories, trials):
    for run in (*racing.RUNS, "real"):
        same, close, calls, loss = racing.replay(real, categories, run, 30, trials)
        name = f"The {len(real)} real models" if run == "real" else f"30 checkpoints, a {run} run"
        yield name, f"{same:.0%}", f"{close:.1%}", f"{calls:.1%}", f"{loss:.2f}"


def _speed(real, categories):
    for command, took in timing.timings(real, categories):
        limit = {"report": 2, "compare": 1}[command]
        yield command, seconds(took), target(f"under {limit} s", took < limit)


if __name__ == "__main__":
    main()

"""Replays of `--best 1` on made-up training runs whose every score is a real one."""

from random import Random

from benchmarks.statistics.judgments import Scores, mean
from mtbench.statistics.intervals import mean_of
from mtbench.statistics.race import FEW_ROUND_ENDS, ROUND_ENDS, split_into_rounds, survivors

# The real models, by rank from the worst, that a run starts from and ends at.
RUNS = {"steep": (0, 8), "gentle": (1, 6), "flat": (3.5, 3.5)}


def checkpoints(real: dict[str, Scores], run: str, count: int, random: Random) -> dict[str, Scores]:
    """On each question, a checkpoint does as one of the real models near its own level did."""
    models, (first, last) = list(real.values()), RUNS[run]

    def at(level: float) -> Scores:
        ranks = (round(level + random.uniform(-2.5, 2.5)) for _ in models[0])
        return {
            question: models[min(len(models) - 1, max(min(1, int(first)), rank))][question]
            for question, rank in zip(models[0], ranks, strict=True)
        }

    # Gains come early and then level off, as they do in training.
    return {str(n): at(first + (last - first) * (n / (count - 1)) ** 0.5) for n in range(count)}


def race(field: dict[str, Scores], categories: dict[str, str], random: Random, few: bool):
    """Whether the pick is the full run's winner, whether it is within noise, and the calls used."""
    # The order of the questions follows from their ids, so new ids give a new order.
    ids = {f"{random.random()}": question for question in categories}
    ends = FEW_ROUND_ENDS if few else ROUND_ENDS
    schedule = split_into_rounds(
        [(name, categories[question]) for name, question in ids.items()], ends
    )
    seen: dict[str, dict[str, float]] = {label: {} for label in field}
    calls = 0
    for index, names in enumerate(schedule):
        for label, scores in seen.items():
            scores |= {name: sum(field[label][ids[name]]) / 2 for name in names}
            calls += len(names)
        alive = survivors(seen, 1, index, len(schedule))
        seen = {label: scores for label, scores in seen.items() if label in alive}
    pick, winner = (
        field[max(among, key=lambda name: mean(field[name]))] for among in (seen, field)
    )
    gap = mean_of({(q,): (sum(winner[q]) - sum(pick[q])) / 2 for q in winner})
    return gap.value <= 0, gap.value <= gap.margin(), calls / len(field) / len(ids), gap.value


def replay(real, categories, run: str, count: int, trials: int, *, few=False) -> list[float]:
    """The means of what `race` returns. The run "real" races the nine real models themselves."""
    random = Random(0)
    fields = (
        real if run == "real" else checkpoints(real, run, count, random) for _ in range(trials)
    )
    outcomes = [race(field, categories, random, few) for field in fields]
    return [sum(column) / trials for column in zip(*outcomes, strict=True)]

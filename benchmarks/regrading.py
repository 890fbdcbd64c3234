"""How often grading stored items again takes a noisy judge for another, or misses a lenient one.

python -m benchmarks.regrading [NIGHTS]
"""

import asyncio
import random
import sys
from collections.abc import Callable
from types import SimpleNamespace

from benchmarks.tables import table
from mtbench_backends.calls import Reply, Request
from mtbench_backends.identity.history import UnstoredReplies
from mtbench_backends.identity.regrading import grades_alike, oldest_graded
from mtbench_backends.store.journal import CallRow

# How often GPT-4 gave each rating from 1 to 10, in 960 published MT-Bench judgments.
RATINGS = [82, 157, 57, 20, 6, 27, 28, 80, 183, 320]
STORED = 160

Judge = Callable[[float, random.Random], float]  # From an item's worth to a share of the scale.


def rater(off_by_one: float = 0.0, deviation: float = 0.0, leniency: float = 0.0) -> Judge:
    def rate(worth: float, luck: random.Random) -> float:
        slip = luck.choice([-1, 1]) * (luck.random() < off_by_one) + luck.gauss(0, deviation)
        return (min(max(round(worth + slip) + (leniency + luck.random()) // 1, 1), 10) - 1) / 9

    return rate


def umpire(other_way: float) -> Judge:
    return lambda worth, luck: float((worth % 2 == 0) != (luck.random() < other_way))


def checker(other_way: float, leniency: float = 0.0) -> Judge:
    """On criteria, of which about half are met. `leniency` is its change in pass rate."""

    def check(worth: float, luck: random.Random) -> float:
        met = float((worth >= 9) != (luck.random() < other_way))
        return float(leniency > 0) if luck.random() < 2 * abs(leniency) else met

    return check


async def night(
    then: Judge, now: Judge, luck: random.Random, pass_or_fail: bool = False
) -> tuple[bool, int]:
    """Whether the two pass for one judge, and the judgments that it took."""
    worths = luck.choices(range(1, 11), RATINGS, k=STORED)
    stored = [
        CallRow(2, "", 0, "", Request([], 0, 1, seed=worth), Reply(str(then(worth, luck))))
        for worth in worths
    ]
    asked = []

    async def ask(request: Request) -> Reply:
        asked.append(request)
        return Reply(str(now(request.seed or 0, luck)))

    reader = SimpleNamespace(
        share_of_scale=lambda reply, stored: float(reply.text), pass_or_fail=pass_or_fail
    )
    return await grades_alike(oldest_graded(stored, reader), ask, reader, UnstoredReplies()), len(
        asked
    )


async def rates(
    then: Judge, now: Judge, nights: int, pass_or_fail: bool = False
) -> tuple[float, float]:
    """The share of nights on which they pass for one, and the mean number of judgments."""
    luck = random.Random(0)
    outcomes = [await night(then, now, luck, pass_or_fail) for _ in range(nights)]
    return sum(alike for alike, _ in outcomes) / nights, sum(n for _, n in outcomes) / nights


async def main(nights: int) -> None:
    rows = []
    for name, noise in [
        ("None", {}),
        ("One rating in ten off by one", {"off_by_one": 0.1}),
        ("Three in ten off by one", {"off_by_one": 0.3}),
        ("A deviation of 0.7 points", {"deviation": 0.7}),
        ("A deviation of 1 point", {"deviation": 1.0}),
    ]:
        same, asked = await rates(rater(**noise), rater(**noise), nights)
        missed = [
            (await rates(rater(**noise), rater(**noise, leniency=shift), nights))[0]
            for shift in (0.9, -0.9, 0.5)
        ]
        rows.append([name, f"{asked:.0f}", *(f"{share:.2%}" for share in (1 - same, *missed))])
    for share in (0.05, 0.15):
        same, asked = await rates(umpire(share), umpire(share), nights)
        rows.append([f"{share:.0%} of games the other way", f"{asked:.0f}", f"{1 - same:.2%}"])
        rows[-1] += [""] * 3
    header = ["Noise", "Judgments", "False alarms", "Misses +0.9", "Misses -0.9", "Misses +0.5"]
    table(f"Grading again, {nights:,} nights each", header, rows)

    rows = []
    for share in (0.0, 0.02, 0.05):
        same, asked = await rates(checker(share), checker(share), nights, True)
        missed = [
            (await rates(checker(share), checker(share, shift), nights, True))[0]
            for shift in (0.15, -0.15, 0.05)
        ]
        figures = (f"{each:.2%}" for each in (1 - same, *missed))
        rows.append([f"{share:.0%} of verdicts the other way", f"{asked:.0f}", *figures])
    header[3:] = ["Misses +15 points", "Misses -15 points", "Misses +5 points"]
    table("The same for yes-or-no verdicts", header, rows)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 2000))

"""Whether --detect catches the drop that it was asked for, on published verdicts."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks.statistics.gating import GateRuns, calls, fails
from benchmarks.statistics.judgments import Duel, Played, near_equals, one_token_duels, table
from mtbench.statistics.sequential import questions_to_catch

HEADER = ["Verdicts", "--detect", "Questions", "Caught", "False alarms", "Judged, if equal"]
FOR_SECOND = {"A>>B": -2, "A>B": -1, "A=B": 0, "B>A": 1, "B>>A": 2}

Leads = tuple[int, int]  # A model's, from -2 to 2: with its answer shown second, and shown first.


def rows(data: Path, runs: int) -> Iterator[list[str]]:
    sets = [
        ("Korean Arena-Hard, explained", "pairwise", _korean(data, ties=True)),
        ("Korean Arena-Hard, with no ties", "one-token", _korean(data, ties=False)),
        ("Arena-Hard's siblings, explained", "pairwise", _siblings(data)),
        ("AlpacaEval, one token", "one-token", one_token_duels(data)),
    ]
    for name, mode, duels in sets:
        for drop in (0.03, 0.05):
            questions = questions_to_catch(drop, mode)
            equal = GateRuns(near_equals(duels), mode, questions=questions)
            between_equals, worse = equal.replay(runs), equal._replace(drop=drop).replay(runs)
            shares = fails(worse), fails(between_equals), calls(between_equals)
            yield [name, str(drop), f"{questions:,}", *(f"{share:.1%}" for share in shares)]


def korean_verdicts(data: Path) -> list[list[Leads]]:
    """Each model's games against the baseline."""
    games = defaultdict(list)
    for row in table(data / "arena_hard/judged/korean.csv"):
        leads = FOR_SECOND[row["baseline_first"]], -FOR_SECOND[row["model_first"]]
        games[row["model"]].append(leads)
    return list(games.values())


def played(leads: Leads, random: Random, *, ties: bool) -> Played:
    """An explained game is won only in both orders. With no ties, the stronger verdict wins."""
    one, other = leads
    if ties:
        share = 0.5 if one * other <= 0 else float(one > 0)
    else:
        share = float(one + other + random.uniform(-0.5, 0.5) > 0)
    return _with_any_lengths(share, random)


def _korean(data: Path, *, ties: bool) -> list[Duel]:
    random = Random(0)
    return [[[played(g, random, ties=ties)] for g in games] for games in korean_verdicts(data)]


def _siblings(data: Path) -> list[Duel]:
    duels, random = defaultdict(list), Random(0)
    for row in table(data / "arena_hard/judged/siblings.csv"):
        share = float(row["points"]) / float(row["battles"])
        share = share if share in (0, 1) else 0.5
        duels[row["model"]].append([_with_any_lengths(share, random)])
    return list(duels.values())


def _with_any_lengths(share: float, random: Random) -> Played:
    """These files keep no answers."""
    return Played(share, *((random.randint(500, 2500), 0, 0, 0) for _ in range(2)))

"""Seeded runs of the gate on simulated games, with the product's controls, rounds and decision."""

from contextlib import suppress
from random import Random
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.gate.candidates import (
    CATEGORIES,
    QUESTIONS,
    Candidate,
    Game,
    between_equals,
    shifted,
)
from benchmarks.gate.judges import LEAD_SPREAD, WORTHLESS, Judge
from benchmarks.statistics.comparing import chance_failures
from benchmarks.statistics.gating import decided, pair_of
from benchmarks.statistics.judgments import result_of
from mtbench.folder.records import scored_verdict
from mtbench.folder.results import Result
from mtbench.folder.rows import POINTS, Verdict
from mtbench.statistics.controls import control_pairs, counted_controls
from mtbench.statistics.decision import Decision
from mtbench.statistics.gate_rounds import gate_rounds
from mtbench_backends.errors import UsageError

_UNJUDGED = Verdict(v=2, grading="", question="", category="", turn=1, state="failed")


class Outcomes(NamedTuple):
    """Of many runs. A decision of None is status 2."""

    decisions: list[Decision | None]

    def share(self, status: int) -> float:
        return fmean((each.status if each else 2) == status for each in self.decisions)

    @property
    def questions(self) -> float:
        return fmean(each.questions_judged / each.questions for each in self.decisions if each)

    @property
    def stated_drop(self) -> float:
        return fmean(each.detectable for each in self.decisions if each)


def runs(
    candidate: Candidate, judge: Judge, count: int, *, checks: bool = False, batches: bool = False
) -> Outcomes:
    """With `checks`, both sides also fail checks, and are empty and truncated, by chance."""
    return Outcomes([_run(candidate, judge, Random(n), checks, batches) for n in range(count)])


def worse_by(drop: float, judge: Judge) -> Candidate:
    """A candidate that wins this much less than half of the games before this judge."""
    low, high = -WORTHLESS, 0.0
    for _ in range(10):
        middle, random = (low + high) / 2, Random(0)
        verdicts = [_verdict(g, judge, random) for g in _games(shifted(middle), 5000, random)]
        too_good = fmean(POINTS[row.winner] for row in verdicts) > 0.5 - drop
        low, high = (low, middle) if too_good else (middle, high)
    return shifted((low + high) / 2)


def _run(
    candidate: Candidate, judge: Judge, random: Random, checks: bool, batches: bool
) -> Decision | None:
    games = _games(candidate, QUESTIONS, random)
    failures = chance_failures([str(n) for n in range(QUESTIONS)], random) if checks else None
    baseline = _answers("baseline", games, "baseline_length", failures)
    if not _wins_controls(judge, baseline, random):
        return None
    answers = _answers("candidate", games, "length", failures)
    verdicts = [_verdict(game, judge, random) for game in games]
    questions = list({row.question: row.category for row in answers.answers}.items())
    rounds = gate_rounds(questions, str(random.random()), few=batches)
    with suppress(UsageError):
        return decided(pair_of(baseline, answers, verdicts, judge.mode.name), rounds)
    return None


def _games(candidate: Candidate, questions: int, random: Random) -> list[Game]:
    return [g for n in range(questions) for g in candidate(between_equals(n, random), random)]


def _verdict(game: Game, judge: Judge, random: Random) -> Verdict:
    readings = judge.readings(game.lead, (game.length, game.baseline_length), random)
    row = replace(_UNJUDGED, question=str(game.question), turn=game.turn)
    row = replace(row, category=str(game.question % CATEGORIES))
    return scored_verdict(row, judge.mode, readings)


def _answers(label: str, games: list[Game], length: str, failures) -> Result:
    lengths = {(str(game.question), game.turn): getattr(game, length) for game in games}
    cut = {(str(g.question), g.turn) for g in games if g.truncated and label == "candidate"}
    more = failures() if failures else lambda question, turn: {}

    def answer(question: str, turn: int) -> dict:
        own = {"style": (lengths[question, turn], 0, 0, 0), "text": f"{label} {question} {turn}"}
        own |= {"category": str(int(question) % CATEGORIES), "truncated": (question, turn) in cut}
        return own | more(question, turn)

    return result_of(label, {question: (0, 0) for question, _ in lengths}, answer)


def _wins_controls(judge: Judge, baseline: Result, random: Random) -> bool:
    firsts = {row.question: row for row in baseline.answers if row.turn == 1}
    verdicts = []
    for own, rival in control_pairs(list(firsts.values())):
        lengths = firsts[own].style[0], firsts[rival].style[0]
        game = Game(0, 1, random.gauss(WORTHLESS, LEAD_SPREAD), *lengths)
        verdicts.append(_verdict(game, judge, random))
    return counted_controls(verdicts, judge.mode).passed

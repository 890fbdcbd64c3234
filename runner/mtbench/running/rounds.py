"""Rules that have questions judged a round at a time, and stop judging what is decided.

A rule keeps no state. The schedule hands it what has been judged, and gets back who plays on.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from msgspec import Struct

from mtbench.folder.results import Result
from mtbench.folder.rows import Grading, Plan
from mtbench.folder.select import GradingFilter, doubt_about, result_of
from mtbench.folder.store import RunFolder
from mtbench.questions.types import Benchmark
from mtbench.running.context import Problems
from mtbench.running.models import Judge
from mtbench.settings import GateSettings
from mtbench.statistics import race, sequential
from mtbench.statistics.controls import Controls
from mtbench.statistics.decision import needs_another_round

Rounds = list[list[str]]  # The questions' ids in each round.


class JudgePass(Struct, frozen=True):
    """What one judge has done in one pass."""

    judge: Judge
    plans: list[Plan]
    gradings: list[Grading]
    controls: Controls | None = None
    stopped_after: int | None = None  # How many rounds were played, if the rule ended them early.
    fewest_calls: int | None = None  # In a dry run, the calls before the rule could first stop.


class Rule(Protocol):
    def rounds(self, grading: Grading) -> Rounds: ...

    def gradings_to_continue(
        self, playing: list[Grading], done: int, so_far: JudgePass, problems: Problems
    ) -> list[Grading]:
        """Those that need another round, after `done` of them. 0 follows any control games."""


@dataclass(frozen=True)
class BestRule:
    """--best K: stop judging the models that fall behind. Each benchmark has a race of its own."""

    folder: RunFolder
    k: int
    slow_judge: bool

    def rounds(self, grading: Grading) -> Rounds:
        ends = race.FEW_ROUND_ENDS if self.slow_judge else race.ROUND_ENDS
        return _race_rounds(tuple(_categories(self.folder.benchmark(grading.inputs))), ends)

    def gradings_to_continue(
        self, playing: list[Grading], done: int, so_far: JudgePass, problems: Problems
    ) -> list[Grading]:
        plans = {plan.id: plan for plan in so_far.plans}
        races: dict[str, dict[str, Grading]] = defaultdict(dict)  # By questions, then by plan.
        for grading in playing:
            # A model that cannot win must not knock another out.
            if not doubt_about(self.folder, grading.plan) and grading.label not in problems:
                races[grading.protocol["questions"]][grading.plan] = grading
        behind = set[str]()
        for racing in races.values():
            ours = GradingFilter({grading.id for grading in racing.values()})
            results = [result_of(self.folder, plans[id], ours) for id in racing]
            ahead = race.plans_to_continue(
                results, self.rounds(next(iter(racing.values()))), done, self.k
            )
            behind |= {grading.id for id, grading in racing.items() if id not in ahead}
        return [grading for grading in playing if grading.id not in behind]


@dataclass(frozen=True)
class GateRule:
    """The gate: one grading, which is played until its result is clear either way."""

    folder: RunFolder
    settings: GateSettings
    labels: Sequence[str]  # The baseline's, and the candidate's.
    slow_judge: bool
    may_explain_instead: bool  # The games are one-token ones, and the user did not ask for that.

    def rounds(self, grading: Grading) -> Rounds:
        # Seeded by the candidate, so that the same few questions do not decide every gate run.
        benchmark = self.folder.benchmark(grading.inputs)
        return gate_rounds(benchmark, grading.plan, slow_judge=self.slow_judge)

    def gradings_to_continue(
        self, playing: list[Grading], done: int, so_far: JudgePass, problems: Problems
    ) -> list[Grading]:
        # A run that cannot be decided is not worth more verdicts.
        if not playing or problems or (so_far.controls and not so_far.controls.passed):
            return []
        if not done:
            return playing
        if self.needs_explained_games(so_far):
            return []
        baseline, candidate = self.results(so_far.plans, playing[0])
        rounds, tolerance = self.rounds(playing[0]), self.settings.win_rate_tolerance
        return (
            playing
            if needs_another_round(baseline, candidate, rounds, done, tolerance=tolerance)
            else []
        )

    def needs_explained_games(self, so_far: JudgePass) -> bool:
        """Whether games show what the start check could not: that one token will not decide."""
        if not (so_far.gradings and self.may_explain_instead):
            return False
        if (controls := so_far.controls) and not controls.passed:
            return controls.unreadable > max(0, controls.games - controls.needed)
        states = [row.state for row in self.folder.verdicts_of(so_far.gradings[0]).values()]
        return states.count("unparsed") > self.settings.allow_missing or {*states} == {"refused"}

    def results(self, plans: list[Plan], grading: Grading | None) -> tuple[Result, Result]:
        """The baseline's and the candidate's in this run, whatever else the folder holds."""
        by_label, ours = {plan.label: plan for plan in plans}, {grading.id} if grading else set()
        a, b = (
            result_of(self.folder, by_label[label], GradingFilter(ours)) for label in self.labels
        )
        return a, b


def gate_rounds(benchmark: Benchmark, seed: str, *, slow_judge: bool) -> Rounds:
    """Raises UsageError if there are too few questions."""
    return sequential.gate_rounds(_categories(benchmark), seed, few=slow_judge)


def _categories(benchmark: Benchmark) -> list[tuple[str, str]]:
    return [(question.id, question.category) for question in benchmark.questions]


@lru_cache(maxsize=8)  # Hundreds of checkpoints share one benchmark's rounds.
def _race_rounds(categories: tuple[tuple[str, str], ...], ends: tuple[float, ...]) -> Rounds:
    return race.split_into_rounds(list(categories), ends)

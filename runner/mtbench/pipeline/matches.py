"""Who is graded against whom, and when an item is ready for the judge."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mtbench.folder.rows import Answer, Plan


class Match(NamedTuple):
    """One plan's answers to be graded: alone, or against a second plan's."""

    plan: Plan
    opponent: Plan | None = None


class Job(NamedTuple):
    """An item in the queue. It holds no text, and sorts in the order of judging."""

    match: int  # Its place in `Schedule.matches`.
    question: str
    turn: int
    sample: int
    judge_sample: int


class _Player:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.answered: set[tuple[str, int, int]] = set()
        # By match. A player that is graded alone waits only for itself.
        self.waits_for: dict[int, _Player] = {}


class Schedule:
    def __init__(
        self, submit: Callable[[Job], None], baseline: str | None, all_pairs: bool, samples: int
    ) -> None:
        self.matches: list[Match] = []
        self._submit, self._samples = submit, samples
        self._baseline, self._all_pairs = baseline, all_pairs
        self._players: list[_Player] = []

    def enter(self, plan: Plan) -> Callable[[Answer], None]:
        """Add a plan's matches, and return what takes its answers."""
        player = _Player(plan)
        if not (self._baseline or self._all_pairs):
            self._add(Match(plan), player, player)
        else:
            for other in self._players:
                labels = {plan.label, other.plan.label}  # One, if --watch saw it saved again.
                if len(labels) == 2 and (self._all_pairs or self._baseline in labels):
                    self._pair(player, other)
        self._players.append(player)
        return partial(self._offer, player)

    def _pair(self, one: _Player, other: _Player) -> None:
        # In a fixed order, whichever came first: a resume must find the same match.
        plans = sorted([one.plan, other.plan], key=lambda p: (p.label == self._baseline, p.label))
        self._add(Match(*plans), one, other)

    def _add(self, match: Match, one: _Player, other: _Player) -> None:
        number = len(self.matches)
        self.matches.append(match)
        one.waits_for[number], other.waits_for[number] = other, one

    def _offer(self, player: _Player, answer: Answer) -> None:
        item = answer.item
        player.answered.add(item)
        for match, other in player.waits_for.items():
            if item in other.answered:
                for judge_sample in range(self._samples):
                    self._submit(Job(match, *item, judge_sample))

"""What both loops of a run share."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from msgspec import Struct

from mtbench.folder.rows import Plan, Verdict
from mtbench.folder.store import RunFolder
from mtbench.grading.mode import Mode
from mtbench.progress import Progress
from mtbench.questions.types import Benchmark
from mtbench.running.models import Labelled
from mtbench.settings import RunSettings
from mtbench_backends.activity import Activity
from mtbench_backends.errors import Doubt, Error, Pending, Refused, Transient

Outcome = TypeVar("Outcome")


class Setup(Struct, frozen=True):
    """One benchmark, as this run asks and grades it."""

    mode: Mode
    benchmark: Benchmark
    baseline: str = ""  # A label.
    # In the gate, the judge is shown a system prompt that both players had, and its token limit
    # is for explanations only.
    gated: bool = False
    controls: bool = False  # Whether control games come first.
    once: bool = False  # As in ToJudge.


@dataclass
class Run:
    settings: RunSettings
    folder: RunFolder
    activity: Activity
    progress: Progress = field(default_factory=Progress)
    # What its candidates are asked.
    asked: list[Benchmark] = field(default_factory=list)
    # Every model that may be called, with the parts of cascades.
    models: list[Labelled] = field(default_factory=list)
    # The plans that have taken part so far.
    plans: list[Plan] = field(default_factory=list)
    # The verdicts of each grading's control games, by its id. They enter no result.
    controls: dict[str, list[Verdict]] = field(default_factory=dict)
    # What stopped a whole model, by its label. The others go on.
    problems: dict[str, Error] = field(default_factory=dict)

    def give_up(self, label: str, error: Error) -> None:
        """The first cause is kept, unless a later one puts all that went before in doubt."""
        known = self.problems.get(label)
        if not known or (isinstance(error, Doubt) and not isinstance(known, Doubt)):
            self.problems[label] = error
            if not isinstance(error, Pending):  # Its batch has said how many wait, and until when.
                self.activity.tell(f"{label}: {error}")

    def state_after(self, label: str, error: Error, items: int = 1) -> Literal["failed", "refused"]:
        """Note a failed call, and give the state of the item that needed it."""
        if isinstance(error, Pending):
            self.progress.pending += items
        else:
            self.progress.failed += items
        if not isinstance(error, Refused | Transient):
            self.give_up(label, error)
        return "refused" if isinstance(error, Refused) else "failed"


async def all_of(calls: Iterable[Awaitable[Outcome]]) -> list[Outcome]:
    """Raise the first failure only when all have ended, as the rest may be paid for already."""
    outcomes = []
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        outcomes.append(outcome)
    return outcomes


def first_of(group: BaseException) -> BaseException:
    """Task groups wrap errors. When a run ends on one, the rest are that same failure again."""
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group

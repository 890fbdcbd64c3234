"""What both loops of a run share."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from mtbench.folder.store import RunFolder
from mtbench.progress import Progress
from mtbench.settings import ModelTable
from mtbench_backends.activity import Activity
from mtbench_backends.errors import Error, Refused, Transient
from mtbench_backends.journal import Journal
from mtbench_backends.model import Model
from mtbench_backends.remembered import Remembered

Outcome = TypeVar("Outcome")


class Participant(Remembered):
    """A candidate, a judge or a helper, under the label that results give it."""

    def __init__(self, journal: Journal, model: Model, label: str, table: ModelTable) -> None:
        super().__init__(journal, model, table.affecting_replies())
        self.label, self.system = label, table.system
        # Of a checkpoint.
        self.step: int | None = None
        self.path: Path | None = None


@dataclass
class Context:
    folder: RunFolder
    activity: Activity
    progress: Progress = field(default_factory=Progress)
    # Every model that may be called, with the parts of cascades.
    participants: list[Participant] = field(default_factory=list)
    # What stopped a whole model, by its label. The others go on.
    problems: dict[str, Error] = field(default_factory=dict)

    def give_up(self, label: str, error: Error) -> None:
        if self.problems.setdefault(label, error) is error:
            self.activity.tell(f"{label}: {error}")

    def state_after(self, label: str, error: Error) -> Literal["failed", "refused"]:
        """Note a failed call, and give the state of the item that needed it."""
        self.progress.failed += 1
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

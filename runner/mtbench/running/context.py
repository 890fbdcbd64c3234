"""What both loops of a run share."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from msgspec import Struct

from mtbench.folder.store import RunFolder
from mtbench.grading.mode import Mode
from mtbench.progress import Progress
from mtbench.questions.types import Benchmark
from mtbench.settings import RunSettings
from mtbench_backends.activity import Activity
from mtbench_backends.errors import Changed, Error, Pending, Refused, Transient

Value = TypeVar("Value")
Problems = Mapping[str, Error]  # What stopped a whole model, by its label. The others go on.


class JudgingSetup(Struct, frozen=True):
    """How this run has one benchmark's answers judged."""

    mode: Mode
    benchmark: Benchmark
    baseline: str = ""  # A label.
    # In the gate, the judge is shown a system prompt that both players had, and its token limit
    # is for explanations only.
    gated: bool = False
    controls: bool = False  # Whether control games come first.
    one_attempt: bool = False  # As in Item.


@dataclass(frozen=True)
class RunContext:
    settings: RunSettings
    folder: RunFolder
    activity: Activity
    dry_run: bool = False


class Tally:
    """One pass's counts, and the models that can do no more work."""

    def __init__(
        self, activity: Activity, problems: Problems | None = None, start: Progress | None = None
    ) -> None:
        self._activity, self._problems = activity, dict(problems or {})
        self._start = start or Progress()
        self._added = Counter[str]()  # By the fields of `Progress`.
        self._failed_answers = self._start.failed

    @property
    def problems(self) -> Problems:
        return dict(self._problems)

    def for_next_pass(self, judges: Collection[str]) -> "Tally":
        """The answers still count. Judging starts over, and these judges may have changed."""
        problems = {
            label: error
            for label, error in self._problems.items()
            if not (label in judges and isinstance(error, Changed))
        }
        start = replace(
            self.progress(), failed=self._failed_answers, judged=0, judgments_expected=0
        )
        return Tally(self._activity, problems, start)

    def progress(self, cached: int = 0) -> Progress:
        retrying, waiting = self._activity.retrying, self._activity.longest_wait()
        counts = {name: getattr(self._start, name) + n for name, n in self._added.items()}
        return replace(self._start, **counts, cached=cached, retrying=retrying, waiting=waiting)

    def expect(self, *, answers: int = 0, judgments: int = 0) -> None:
        self._add(answers_expected=answers, judgments_expected=judgments)

    def count(self, *, answered: int = 0, judged: int = 0, failed: int = 0) -> None:
        self._add(answered=answered, judged=judged, failed=failed)

    def _add(self, **more: int) -> None:
        for name, n in more.items():
            self._added[name] += n

    def count_failed_call(
        self, label: str, error: Error, answers: int = 0
    ) -> Literal["failed", "refused"]:
        """It was needed for so many `answers`, or else for one verdict. Returns their state."""
        if isinstance(error, Pending):
            self._add(pending=answers or 1)
        else:
            self._add(failed=answers or 1)
            self._failed_answers += answers
        if not isinstance(error, Refused | Transient):
            self.give_up(label, error)
        return "refused" if isinstance(error, Refused) else "failed"

    def give_up(self, label: str, error: Error) -> None:
        """The first cause is kept, unless a later one puts all that went before in doubt."""
        known = self._problems.get(label)
        if not known or (error.casts_doubt and not known.casts_doubt):
            self._problems[label] = error
            if not isinstance(error, Pending):  # Its batch has said how many wait, and until when.
                self._activity.tell(f"{label}: {error}")


def problem_lines(problems: Problems) -> list[str]:
    return [f"{label}: {error}" for label, error in problems.items()]


def raise_worst(problems: Problems) -> None:
    """Wrong usage goes before an outage, since running again would not mend it."""
    if problems:
        label, error = min(problems.items(), key=lambda problem: problem[1].status)
        raise type(error)(f"{label}: {error}")


async def all_of(calls: Iterable[Awaitable[Value]]) -> list[Value]:
    """Raise the first failure only when all have ended, as the rest may be paid for already."""
    values = []
    for value in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(value, BaseException):
            raise value
        values.append(value)
    return values


def first_of(group: BaseException) -> BaseException:
    """Task groups wrap errors. When a run ends on one, the rest are that same failure again."""
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group

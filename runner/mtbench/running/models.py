"""The models of a run: each stands behind the journal, under the label that results give it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mtbench.grading.mode import Mode
from mtbench.settings import SUGGESTED_JUDGES, ModelTable
from mtbench_backends.calls import Request
from mtbench_backends.errors import Error, Refused, Status, Transient, Unavailable, UsageError
from mtbench_backends.model.cache import Remembered
from mtbench_backends.model.contract import Model
from mtbench_backends.store.journal import Journal, key_of


class WrongJudge(Error):
    """Unlike a failed call it ends the whole run, before more is spent."""

    status = Status.WRONG_USAGE


class Labelled(Remembered):
    def __init__(
        self, journal: Journal, model: Model, label: str, table: ModelTable, thinking_tokens: int
    ) -> None:
        super().__init__(journal, model, table.affecting_replies(), thinking_tokens)
        self.label, self.table = label, table


class Judge(Labelled):
    def __init__(
        self,
        journal: Journal,
        model: Model,
        label: str,
        table: ModelTable,
        modes: Sequence[Mode],
        path: Path | None,
    ) -> None:
        super().__init__(journal, model, label, table, thinking_tokens=0)
        self.path = path  # Of a checkpoint that we serve.
        self._needs_logprobs = next((mode for mode in modes if mode.logprobs), None)
        self._checking, self._checked = asyncio.Lock(), False
        self._wrong: WrongJudge | None = None

    async def before_asking(self) -> None:
        """Only a miss in the journal starts the check, so a finished run needs no judge at all."""
        if not self._checked:
            async with self._checking:
                if not self._checked:
                    await self._check()
                    self._checked = True
        if self._wrong:
            raise self._wrong

    def has_stored(self, request: Request) -> bool:
        key = key_of(self.identity, self.settings, request)
        return bool(self.journal.find(key, self.model.trusts))

    def wrong(self, error: UsageError) -> WrongJudge:
        return WrongJudge(f"cannot judge with {self.label}: {error}\n{SUGGESTED_JUDGES}")

    def no_logprobs(self, mode: Mode) -> WrongJudge:
        return WrongJudge(
            f"{self.label} gives no logprobs for its first token, and the {mode.name} mode reads "
            "nothing else. Add --judge-effort none if it reasons first, or choose another judge "
            "or --mode"
        )

    async def _check(self) -> None:
        try:
            # An outage or an empty account shows again at the first judgment.
            with suppress(Transient, Unavailable, Refused):
                await self.model.check()
                if self._needs_logprobs and not await self.model.gives_logprobs():
                    self._wrong = self.no_logprobs(self._needs_logprobs)
        except UsageError as error:
            self._wrong = self.wrong(error)


class Candidate(Labelled):
    """A model that answers: one under test, a part of a cascade, or the writer of references."""

    def __init__(
        self,
        journal: Journal,
        model: Model,
        label: str,
        table: ModelTable,
        judges: Sequence[Judge],
        *,
        source: str,
        step: int | None = None,
        path: Path | None = None,
    ) -> None:
        super().__init__(journal, model, label, table, table.thinking_tokens)
        self.source, self.step, self.path = source, step, path
        self._judges = judges

    async def before_asking(self) -> None:
        """No answer is paid for until the judges are known to work."""
        if not self.model.free:
            for judge in self._judges:
                await judge.before_asking()

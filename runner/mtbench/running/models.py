"""The models of a run, each with its cache and the label that results give it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mtbench.grading.mode import Mode
from mtbench.settings import SUGGESTED_JUDGES, ModelTable
from mtbench_backends.calls import Request, Usage
from mtbench_backends.cascade import Cascade
from mtbench_backends.errors import Error, Refused, Status, Transient, Unavailable, UsageError
from mtbench_backends.model.cache import Cache
from mtbench_backends.model.caller import Caller
from mtbench_backends.model.contract import Model
from mtbench_backends.store.journal import Journal


class WrongJudge(Error):
    """Unlike a failed call it ends the whole run, before more is spent."""

    status = Status.WRONG_USAGE


class JudgeCheck:
    """Finds out once whether a judge works, and gives logprobs if a mode reads them."""

    def __init__(self, model: Model, label: str, modes: Sequence[Mode]) -> None:
        self._model, self._label = model, label
        self._needs_logprobs = next((mode for mode in modes if mode.logprobs), None)
        self._checking, self._checked = asyncio.Lock(), False
        self._problem: WrongJudge | None = None

    async def require(self) -> None:
        if not self._checked:
            async with self._checking:
                if not self._checked:
                    self._problem = await self._find_problem()
                    self._checked = True
        if self._problem:
            raise self._problem

    async def _find_problem(self) -> WrongJudge | None:
        try:
            # An outage or an empty account shows again at the first judgment.
            with suppress(Transient, Unavailable, Refused):
                await self._model.check()
                if self._needs_logprobs and not await _gives_logprobs(self._model):
                    return _no_logprobs(self._label, self._needs_logprobs)
        except UsageError as error:
            return _cannot_judge(self._label, error)
        return None


class LabelledModel(Caller):
    def __init__(
        self,
        journal: Journal,
        model: Model,
        label: str,
        table: ModelTable,
        thinking_budget: int,
        checks: Sequence[JudgeCheck],
    ) -> None:
        cache = Cache(journal, model, table.affecting_replies())
        super().__init__(model, cache, thinking_budget, checks)
        self.label, self.table = label, table

    @property
    def identity(self) -> str:
        return self.cache.identity

    @property
    def settings(self) -> dict[str, Any]:
        return self.cache.settings

    @property
    def new(self) -> Usage:
        """What this run paid for."""
        return self.cache.new

    @property
    def cached(self) -> Usage:
        """What this run found in the journal."""
        return self.cache.cached


class Judge(LabelledModel):
    def __init__(
        self,
        journal: Journal,
        model: Model,
        label: str,
        table: ModelTable,
        modes: Sequence[Mode],
        path: Path | None,
    ) -> None:
        self.start_check = JudgeCheck(model, label, modes)
        self.path = path  # Of a checkpoint that we serve.
        # A judge's thinking budget is added to each attempt by its backend, and not here.
        super().__init__(journal, model, label, table, thinking_budget=0, checks=[self.start_check])

    def for_modes(self, modes: Sequence[Mode]) -> "Judge":
        """The same model, checked only for what these modes need."""
        return Judge(self.cache.journal, self.model, self.label, self.table, modes, self.path)

    def has_stored(self, request: Request) -> bool:
        return self.cache.has(request)

    def wrong(self, error: UsageError) -> WrongJudge:
        return _cannot_judge(self.label, error)

    def no_logprobs(self, mode: Mode) -> WrongJudge:
        return _no_logprobs(self.label, mode)


class Candidate(LabelledModel):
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
        # No answer is paid for until the judges are known to work.
        checks = [] if model.free else [judge.start_check for judge in judges]
        super().__init__(journal, model, label, table, table.thinking_tokens, checks)
        self.source, self.step, self.path = source, step, path

    @property
    def runs_on_own_gpus(self) -> bool:
        """As against a provider's model, or a cascade or function that may call one."""
        return bool(self.path or (self.model.free and not isinstance(self.model, Cascade)))


async def _gives_logprobs(model: Model) -> bool:
    request = Request([{"role": "user", "content": "Reply with A or B."}], 0.0, 1, logprobs=5)
    reply = await model.try_logprobs(request)
    if isinstance(reply, bool):
        return reply
    # A model that begins by thinking has no verdict in its first token.
    return bool(reply.tokens) and reply.text.lstrip()[:1] not in ("", "<")


def _cannot_judge(label: str, error: UsageError) -> WrongJudge:
    return WrongJudge(f"cannot judge with {label}: {error}\n{SUGGESTED_JUDGES}")


def _no_logprobs(label: str, mode: Mode) -> WrongJudge:
    return WrongJudge(
        f"{label} gives no logprobs for its first token, and the {mode.name} mode reads "
        "nothing else. Add --judge-effort none if it reasons first, or choose another judge "
        "or --mode"
    )

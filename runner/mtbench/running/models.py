"""The models of a run, each with its cache and the label that results give it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtbench.grading.mode import Mode
from mtbench.settings import ModelTable
from mtbench_backends.calls import Request, Usage
from mtbench_backends.cascade import Cascade
from mtbench_backends.errors import UsageError
from mtbench_backends.model.cache import Cache
from mtbench_backends.model.cached import CachedModel
from mtbench_backends.model.contract import Model
from mtbench_backends.model.judge_check import JudgeCheck, WrongJudge, cannot_judge, no_logprobs
from mtbench_backends.store.journal import Journal


class LabelledModel(CachedModel):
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
        *,
        asks_logprobs: bool = True,
    ) -> None:
        needs_logprobs = next((mode.name for mode in modes if mode.logprobs and asks_logprobs), "")
        self.start_check = JudgeCheck(model, label, needs_logprobs)
        self.modes = modes
        self.path = path  # Of a checkpoint that we serve.
        # A judge's thinking budget is added to each attempt by its backend, and not here.
        super().__init__(journal, model, label, table, thinking_budget=0, checks=[self.start_check])

    def without_logprobs(self) -> "Judge":
        """The same model, for a run that will use none of its modes that read logprobs."""
        journal, modes = self.cache.journal, self.modes
        return Judge(
            journal, self.model, self.label, self.table, modes, self.path, asks_logprobs=False
        )

    def has_stored(self, request: Request) -> bool:
        return self.cache.has(request)

    def cannot_judge(self, error: UsageError) -> WrongJudge:
        return cannot_judge(self.label, error)

    def no_logprobs(self, mode: Mode) -> WrongJudge:
        return no_logprobs(self.label, mode.name)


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

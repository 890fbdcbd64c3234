"""The `Model`s of this package, and the choice of their trackers."""

import asyncio
from typing import Protocol

from mtbench_backends.calls import NOTHING, CallRef, Reply, Request, Usage
from mtbench_backends.errors import Changed, Refused
from mtbench_backends.identity.by_name import (
    Freshness,
    OwnName,
    PinnedRevision,
    ProviderCandidate,
    ProviderJudge,
)
from mtbench_backends.identity.guard import CheckedBackend, Guard, Identified
from mtbench_backends.identity.history import ModelHistory
from mtbench_backends.identity.probed import ProbedCandidate, ProbedJudge
from mtbench_backends.model.contract import Model, VerdictReader
from mtbench_backends.remote import Remote


class WeightsTracker(Protocol):
    """One way to know a hosted model's weights. They are in `probed.py` and `by_name.py`."""

    async def identify(self, reader: VerdictReader | None) -> Identified:
        """Awaited once before any call, and again after a judge has changed."""

    async def identify_for_dry_run(self) -> Identified:
        """For estimates, which must ask nothing again and pay for nothing."""


class TrackedModel(Model):
    """A model whose `tracker` finds its revision, and gives the way to call that one."""

    def __init__(self, tracker: WeightsTracker, history: ModelHistory) -> None:
        self.tracker, self._history = tracker, history
        self._backend: CheckedBackend | None = None  # Once it is identified.
        self._reader: VerdictReader | None = None
        self._identifying = asyncio.Lock()

    async def identify(self, reader: VerdictReader | None = None) -> str:
        async with self._identifying:
            if not self._backend or self._is_outdated(self._backend.guard, reader):
                self._backend = None
                found = await self.tracker.identify(reader)
                self._backend, self._reader = found.backend, reader
                self.weights, self.engine = found.weights, found.engine
                self.thinks = self.thinks or found.thinks
            return self._backend.guard.identity

    def _is_outdated(self, guard: Guard, reader: VerdictReader | None) -> bool:
        """A judge that has changed can be identified again, and go on. No other doubt ends."""
        return isinstance(guard.doubt, Changed) if guard.doubt else reader != self._reader

    async def likely_identity(self) -> str:
        found = await self.tracker.identify_for_dry_run()
        self._backend, self.thinks = found.backend, self.thinks or found.thinks
        return found.backend.guard.identity

    async def __call__(self, request: Request) -> Reply:
        assert self._backend
        return await self._backend(request)

    async def confirm(self) -> None:
        if backend := self._backend:
            await backend.confirm()
            backend.guard.raise_shared_doubt()

    async def finish(self) -> None:
        if backend := self._backend:
            await backend.finish()
            backend.guard.raise_shared_doubt()

    def count_reused(self, at: float) -> None:
        assert self._backend
        self._backend.guard.count_reused(at)

    def trusts(self, ref: CallRef, at: float) -> bool:
        assert self._backend
        return self._backend.guard.trusts(ref, at)


class Hosted(TrackedModel):
    """A model that someone else serves. `remote` knows its costs."""

    def __init__(self, remote: Remote, tracker: WeightsTracker, history: ModelHistory) -> None:
        super().__init__(tracker, history)
        self.remote = remote
        self.slots, self.free = remote.slots, not remote.paid
        self.deferred, self.thinks = remote.deferred, remote.thinks

    @property
    def resume_revision(self) -> str:
        if self._backend and (self._backend.guard.doubt or self._backend.guard.change_seen_by()):
            return ""
        return self.tracker.resume_revision if isinstance(self.tracker, ProbedCandidate) else ""

    async def check(self) -> None:
        await self.remote.check()
        self.thinks = self.remote.thinks

    async def try_logprobs(self, request: Request) -> Reply | bool:
        if self.remote.only_batches:  # Asking would take hours.
            return True
        try:
            return await self.remote.probe(request)
        except Refused:
            return False

    def expect(self, calls: int) -> None:
        self.remote.expect(calls)

    @property
    def overhead(self) -> Usage:
        return self.remote.overhead + self._history.unstored.usage if self.remote.paid else NOTHING


class UnprobedModel(TrackedModel):
    """A model that is not ours to probe, such as a function. Only a new name in replies shows."""

    def __init__(self, model: Model, history: ModelHistory) -> None:
        super().__init__(OwnName(model, history), history)
        self.slots, self._model = model.slots, model

    async def try_logprobs(self, request: Request) -> Reply | bool:
        return await self._model.try_logprobs(request)

    @property
    def overhead(self) -> Usage:
        return self._history.unstored.usage


def hosted_model(
    remote: Remote,
    name: str,
    history: ModelHistory,
    *,
    pinned: str | None,
    freshness: Freshness | None = None,
) -> Model:
    """A model that someone else serves. `pinned` is its #REV."""
    return Hosted(remote, _tracker_for(remote, name, history, pinned, freshness), history)


def _tracker_for(
    remote: Remote, name: str, history: ModelHistory, pinned: str | None, fresh: Freshness | None
) -> WeightsTracker:
    is_server = name.startswith("server:")
    # A probe cannot confirm replies that are written hours later, in a batch.
    provided = not is_server and (remote.official or remote.uses_batches)
    if pinned and (history.judge or not provided or history.revisions.latest(name, pinned)):
        return PinnedRevision(name, pinned, history, remote)
    if history.judge:
        return (ProbedJudge if is_server else ProviderJudge)(name, history, remote)
    if pinned:
        return ProviderCandidate(f"{name}#{pinned}", history, remote, None)
    if provided:
        return ProviderCandidate(name, history, remote, fresh)
    return ProbedCandidate(name, history, remote)


def is_pinned(model: Model) -> bool:
    return isinstance(model, Hosted) and isinstance(model.tracker, PinnedRevision)


def is_provider_candidate(model: Model) -> bool:
    return isinstance(model, Hosted) and isinstance(model.tracker, ProviderCandidate)


def keep_submitted_revision(model: Model, id: str) -> None:
    """Verdicts on this revision's answers wait in a batch. Only a probed candidate need know."""
    if isinstance(model, Hosted) and isinstance(model.tracker, ProbedCandidate):
        model.tracker.keep_submitted(id)

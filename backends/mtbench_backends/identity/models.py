"""The `Model`s of this package, and the choice and assembly of their trackers."""

import asyncio
from typing import Protocol

from mtbench_backends.calls import NOTHING, CallRef, Reply, Request, Usage
from mtbench_backends.errors import Refused
from mtbench_backends.identity.by_name import (
    Freshness,
    PinnedRevision,
    ProviderCandidate,
    ProviderJudge,
    UnprobedRevisionLog,
    latest_by_name,
)
from mtbench_backends.identity.guard import Guard, Identified
from mtbench_backends.identity.history import ModelHistory
from mtbench_backends.identity.matching import RevisionMatcher
from mtbench_backends.identity.monitor import Monitor, ProbedRevisionLog
from mtbench_backends.identity.probed import ProbedCandidate, ProbedJudge, Recogniser, Replayer
from mtbench_backends.identity.regrading import Regrader, VerdictReader
from mtbench_backends.model.contract import Model
from mtbench_backends.remote import Remote


class WeightsTracker(Protocol):
    """One way to know a hosted model's weights. The five are in `probed.py` and `by_name.py`."""

    async def identify(self) -> Identified:
        """Awaited once before any call, and again after a judge has changed."""

    async def guess(self) -> Identified:
        """For estimates, which must ask nothing again and pay for nothing."""

    async def __call__(self, request: Request) -> Reply:
        """Make a call, with whatever checks are due before it."""

    async def confirm(self) -> None:
        """Raise if the replies so far may not be the identified weights'. More calls may come."""

    async def finish(self) -> None:
        """The same, when no more calls will come."""


class Hosted(Model):
    """A model that someone else serves. `remote` knows its costs, and `tracker` its weights."""

    def __init__(self, remote: Remote, guard: Guard, tracker: WeightsTracker) -> None:
        self.remote, self.tracker = remote, tracker
        self.slots, self.free = remote.slots, not remote.paid
        self.deferred, self.thinks = remote.deferred, remote.thinks
        self._guard = guard
        self._identifying = asyncio.Lock()

    async def identify(self) -> str:
        async with self._identifying:
            self._guard.forget_changed_judge()
            if not self._guard.identity:
                found = await self.tracker.identify()
                self._guard.start(found.revision)
                self.weights, self.engine = found.weights, found.engine
                self.thinks = self.thinks or found.thinks
        return self._guard.identity

    async def likely_identity(self) -> str:
        found = await self.tracker.guess()
        self.thinks = self.thinks or found.thinks
        return found.revision.identity

    async def __call__(self, request: Request) -> Reply:
        return await self.tracker(request)

    async def confirm(self) -> None:
        await self.tracker.confirm()
        self._guard.raise_shared_doubt()

    async def finish(self) -> None:
        await self.tracker.finish()
        self._guard.raise_shared_doubt()

    def count_reused(self, at: float) -> None:
        self._guard.count_reused(at)

    def trusts(self, ref: CallRef, at: float) -> bool:
        return self._guard.trusts(ref, at)

    @property
    def resume_revision(self) -> str:
        if isinstance(self.tracker, ProbedCandidate) and not self._guard.change_seen_by():
            return self.tracker.resume_revision
        return ""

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
        return self.remote.overhead + self._guard.unstored.usage if self.remote.paid else NOTHING


class UnprobedModel(Model):
    """A model that is not ours to probe, such as a function. Only a new name in replies shows."""

    def __init__(self, model: Model, history: ModelHistory, guard: Guard) -> None:
        self.slots = model.slots
        self._model, self._history, self._guard = model, history, guard
        self._name = ""  # Asked once, since a function without a revision gives a random one.
        self._identifying = asyncio.Lock()

    async def identify(self) -> str:
        async with self._identifying:
            self._guard.forget_changed_judge()
            if not self._guard.identity:
                self._name = self._name or await self._model.identify()
                self._guard.start(latest_by_name(self._history, self._name))
        return self._guard.identity

    async def __call__(self, request: Request) -> Reply:
        reply = self._guard.before_call(request) or await self._model(request)
        return self._guard.accept(request, reply)

    async def confirm(self) -> None:
        self._guard.raise_doubt()

    async def finish(self) -> None:
        self._guard.raise_doubt()

    @property
    def overhead(self) -> Usage:
        return self._guard.unstored.usage


def hosted_model(
    remote: Remote,
    name: str,
    history: ModelHistory,
    *,
    pinned: str | None,
    reader: VerdictReader | None,
    freshness: Freshness | None = None,
) -> Model:
    """A model that someone else serves. `pinned` is its #REV. Only a judge has a `reader`."""
    is_server = name.startswith("server:")
    # A probe cannot confirm replies that are written hours later, in a batch.
    provided = not is_server and (remote.official or remote.uses_batches)
    if pinned and (reader or not provided or history.revisions.latest(name, pinned)):
        return _pinned(name, pinned, history, remote)
    if reader and is_server:
        return _probed_judge(name, history, remote, reader)
    if reader:
        return _provider_judge(name, history, remote, reader)
    if pinned:
        return _provider_candidate(f"{name}#{pinned}", history, remote, None)
    if provided:
        return _provider_candidate(name, history, remote, freshness)
    return _probed_candidate(name, history, remote)


def unprobed_model(model: Model, history: ModelHistory) -> Model:
    """A model whose identity is the user's word."""
    return UnprobedModel(model, history, Guard(history, UnprobedRevisionLog(history)))


def is_pinned(model: Model) -> bool:
    return isinstance(model, Hosted) and isinstance(model.tracker, PinnedRevision)


def is_provider_candidate(model: Model) -> bool:
    return isinstance(model, Hosted) and isinstance(model.tracker, ProviderCandidate)


def keep_submitted_revision(model: Model, id: str) -> None:
    """Verdicts on this revision's answers wait in a batch. Only a probed candidate need know."""
    if isinstance(model, Hosted) and isinstance(model.tracker, ProbedCandidate):
        model.tracker.keep_submitted(id)


def _pinned(name: str, id: str, history: ModelHistory, remote: Remote) -> Hosted:
    guard = Guard(history, UnprobedRevisionLog(history, name_when_probed=name))
    return Hosted(remote, guard, PinnedRevision(name, id, history, remote, guard))


def _provider_candidate(
    name: str, history: ModelHistory, remote: Remote, freshness: Freshness | None
) -> Hosted:
    guard = Guard(history, UnprobedRevisionLog(history, name_when_probed=name))
    return Hosted(remote, guard, ProviderCandidate(name, history, remote, guard, freshness))


def _provider_judge(
    name: str, history: ModelHistory, remote: Remote, reader: VerdictReader
) -> Hosted:
    guard = Guard(history, UnprobedRevisionLog(history))
    regrader = Regrader(history, remote, guard, reader)
    return Hosted(remote, guard, ProviderJudge(name, history, remote, guard, regrader))


def _probed_candidate(name: str, history: ModelHistory, remote: Remote) -> Hosted:
    matcher = RevisionMatcher(name, history)
    log = ProbedRevisionLog(history, matcher)
    # Its weights are known by better evidence, so a new name since the last run is no change.
    guard = Guard(history, log, check_name_across_runs=False)
    monitor = Monitor(remote, guard, log)
    replayer = Replayer(remote, guard.unstored)
    recogniser = Recogniser(history, remote, monitor, matcher, replayer)
    tracker = ProbedCandidate(history, remote, guard, monitor, matcher, recogniser, replayer)
    return Hosted(remote, guard, tracker)


def _probed_judge(
    name: str, history: ModelHistory, remote: Remote, reader: VerdictReader
) -> Hosted:
    matcher = RevisionMatcher(name, history)
    log = ProbedRevisionLog(history, matcher)
    guard = Guard(history, log)
    regrader = Regrader(history, remote, guard, reader)
    monitor = Monitor(remote, guard, log, regrader)
    recogniser = Recogniser(
        history, remote, monitor, matcher, Replayer(remote, guard.unstored, reader)
    )
    return Hosted(remote, guard, ProbedJudge(guard, monitor, matcher, recogniser, regrader))

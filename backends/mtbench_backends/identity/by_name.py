"""Trackers that rest on a name: a provider's candidate or judge, a user's #REV and a function."""

import time
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from mtbench_backends.calls import Backend, CallRef
from mtbench_backends.errors import CALL_ERRORS
from mtbench_backends.identity.guard import Guard, GuardedBackend, Identified
from mtbench_backends.identity.history import ModelHistory
from mtbench_backends.identity.probe import within_rounding
from mtbench_backends.identity.regrading import RegradedBackend, Regrader
from mtbench_backends.identity.revisions import Revision
from mtbench_backends.identity.server import probe_server
from mtbench_backends.model.contract import Model, VerdictReader
from mtbench_backends.remote import Remote
from mtbench_backends.store.migrations import FORMAT_1_RUN, is_format_1, is_recognisable

FRESH_HOURS = 12  # A CI job's retry falls within them, and the next day's gate run does not.
_RECENT = 64


class Freshness(NamedTuple):
    """The gate's demand for answers of today."""

    scope: str  # Gates with another scope keep their own answers, as does every other command.
    began: float  # Answers' age counts up to this time.
    resuming: bool  # It began in an earlier command.


class UnprobedRevisionLog:
    """The `RevisionLog` of a model that is not probed during the run."""

    def __init__(self, history: ModelHistory, name_when_probed: str = "") -> None:
        """`name_when_probed` is given if earlier runs may have probed it, and discarded replies."""
        self._history, self._name_when_probed = history, name_when_probed

    def trusts(self, identity: str, ref: CallRef, at: float) -> bool:
        name = self._name_when_probed
        return not (name and self._history.is_discarded(name, identity, ref, at))

    def count_reused(self, revision: Revision, at: float) -> None:
        pass

    def retire(self, revision: Revision) -> None:
        self._history.add(self._history.new_revision(revision.name))


def unprobed_backend(
    history: ModelHistory, backend: Backend, revision: Revision, name_when_probed: str = ""
) -> GuardedBackend:
    log = UnprobedRevisionLog(history, name_when_probed)
    return GuardedBackend(Guard(history, log, revision), backend)


def latest_by_name(history: ModelHistory, name: str) -> Revision:
    """The revision in use since the model behind this name was last seen to change."""
    rows = (row for _, row in history.revisions.of_name(name) if _is_by_name(row))
    return next(rows, None) or _first_revision(history, name)


def _is_by_name(row: Revision) -> bool:
    """The other rows are of a server that had this name under another base URL.

    Format 1 wrote rows only for servers.
    """
    return not (row.probe or is_format_1(row.v))


def _first_revision(history: ModelHistory, name: str) -> Revision:
    """It has no id and needs no row, so its identity is the name."""
    return replace(Revision.of(name, "", history.label), at=0.0)


class OwnName:
    """A model that says itself which it is, as a user's function does."""

    def __init__(self, model: Model, history: ModelHistory) -> None:
        self._model, self._history = model, history
        self._name = ""  # Asked once, since a function without a revision gives a random one.

    async def identify(self, reader: VerdictReader | None) -> Identified:
        self._name = self._name or await self._model.identify()
        revision = latest_by_name(self._history, self._name)
        return Identified(unprobed_backend(self._history, self._model, revision))

    async def identify_for_dry_run(self) -> Identified:
        return await self.identify(None)


class PinnedRevision:
    """A model with the user's #REV, which stands in for every probe."""

    def __init__(self, name: str, id: str, history: ModelHistory, remote: Remote) -> None:
        self._name, self._id, self._history, self._remote = name, id, history, remote

    async def identify(self, reader: VerdictReader | None) -> Identified:
        # Only the last run's doubt is cleared: a later run has replaced an earlier one's replies.
        revisions = self._history.revisions
        if latest := revisions.latest(self._name, self._id):
            run, row = latest
            if row.doubt and run not in (FORMAT_1_RUN, self._history.run):
                revisions.amend(row, run, until=None, doubt=False)
        return Identified(unprobed_backend(self._history, self._remote, self._claim(), self._name))

    async def identify_for_dry_run(self) -> Identified:
        """It counts every stored reply, since `identify` would clear the last run's doubt."""
        return Identified(unprobed_backend(self._history, self._remote, self._claim()))

    def _claim(self) -> Revision:
        row = latest_by_name(self._history, f"{self._name}#{self._id}")
        self._history.registry.claim(row.identity, self._history)
        return row


class ProviderJudge:
    """It is not probed, so it grades a few stored items again before it grades a new one."""

    def __init__(self, name: str, history: ModelHistory, remote: Remote) -> None:
        self._name, self._history, self._remote = name, history, remote

    async def identify(self, reader: VerdictReader | None) -> Identified:
        assert reader
        backend = self._latest()
        regrader = Regrader(self._history, self._remote, backend.guard, reader)
        return Identified(RegradedBackend(backend, regrader))

    async def identify_for_dry_run(self) -> Identified:
        return Identified(self._latest())

    def _latest(self) -> GuardedBackend:
        revision = latest_by_name(self._history, self._name)
        return unprobed_backend(self._history, self._remote, revision)


class ProviderCandidate:
    """It is not probed during a run, and its answers cannot be expected to repeat."""

    def __init__(
        self, name: str, history: ModelHistory, remote: Remote, freshness: Freshness | None
    ) -> None:
        self._name, self._history, self._remote = name, history, remote
        self._freshness = freshness

    async def identify(self, reader: VerdictReader | None) -> Identified:
        history, remote = self._history, self._remote
        row = await self._by_age(may_probe=True)
        try:
            await remote.check()
        except CALL_ERRORS as error:
            if self._freshness and not self._freshness.resuming:
                raise
            # Stored answers, and batches, must not need a provider that is down or out of credit.
            if any(history.stored(row.identity)):
                history.tell(f"Could not check whether {history.label} has changed: {error}")
            return self._identified(row)
        now, then = remote.served_as, row.served_as or history.served_as(row.identity)
        if now and then and now != then:
            history.tell(
                f"The provider now reports {history.label} as {now} instead of {then}, so its "
                "stored replies are not reused."
            )
            row = history.new_revision(row.name)
        if now and now != row.served_as:
            row = replace(row, served_as=now, until=None, doubt=False)
            history.add(row)
        return self._identified(row, thinks=remote.thinks)

    async def identify_for_dry_run(self) -> Identified:
        return self._identified(await self._by_age(may_probe=False))

    def _identified(self, row: Revision, *, thinks: bool = False) -> Identified:
        backend = unprobed_backend(self._history, self._remote, row, self._name)
        return Identified(backend, thinks=thinks)

    async def _by_age(self, *, may_probe: bool) -> Revision:
        """The latest revision; or for the gate a new one, if that one's answers are too old."""
        name, history, fresh = self._name, self._history, self._freshness
        if not fresh:
            return await self._latest(name, may_probe=may_probe)
        # The rows of this name hold nothing but the #REV under which this gate answers.
        scoped = f"{name} in {fresh.scope}"
        earlier = (row for _, row in history.revisions.of_name(scoped) if row.at <= fresh.began)
        own = max(islice(earlier, _RECENT), key=lambda row: row.at, default=None)
        row = await self._latest(f"{name}#{own.id}" if own else name, may_probe=may_probe)
        stored = history.stored(row.identity, oldest_first=True)
        oldest = next((call.at for _, call in stored), time.time())
        hours = (time.time() - oldest) / 3600
        age = f"The stored answers of {history.label} are {hours:,.0f} hours old"
        if fresh.began - oldest < FRESH_HOURS * 3600:
            if hours >= FRESH_HOURS:
                history.tell(f"{age}. They are reused to finish the gate run that generated them.")
            return row
        history.tell(
            f"{age}, and a provider can change a model behind its name, so they are generated "
            "again. To keep using one set of answers, add a revision such as #v1 after the "
            "model's name."
        )
        renewed = replace(history.new_revision(scoped), at=fresh.began)
        history.add(renewed)
        return Revision.of(f"{name}#{renewed.id}", "", history.label)

    async def _latest(self, name: str, *, may_probe: bool) -> Revision:
        """Under another base URL it was probed before it used batches, and keeps those answers."""
        history, remote = self._history, self._remote
        first = _first_revision(history, name)
        rows = (row for _, row in history.revisions.of_name(name) if is_recognisable(row))
        if remote.official:
            rows = (row for row in rows if _is_by_name(row))
        elif any(history.stored(first.identity)):  # 0.2.0 gave it new answers for its batches.
            rows = (row for row in rows if row.served_as or _is_by_name(row))
        row = next(rows, first)
        if row.probe and may_probe and not remote.only_batches:
            result = await probe_server(remote)
            near = not result.fingerprint and within_rounding(result.probe, row.probe)
            if not (near or result.proves_weights_of(row.probe)):
                row = history.new_revision(name)
                history.add(row)
        return row

"""A probed model during a run: its replies stand only once a later probe finds the same weights."""

import asyncio
import time
from contextlib import suppress

from msgspec.structs import replace

from mtbench_backends.calls import CallRef, Reply, Request
from mtbench_backends.errors import Transient
from mtbench_backends.identity.guard import Guard, SeveralModels
from mtbench_backends.identity.history import ModelHistory
from mtbench_backends.identity.matching import RevisionMatcher
from mtbench_backends.identity.regrading import Regrader
from mtbench_backends.identity.revisions import Revision
from mtbench_backends.identity.server import Drift, DriftDetector
from mtbench_backends.remote import CallState, Remote

# A probe is due after this many replies, or after a few of them once some seconds have passed.
_REPLIES, _FEW_REPLIES, _SECONDS = 32, 8, 5.0


class ProbedRevisionLog:
    """The `RevisionLog` of a probed model: up to when probes have confirmed this run's replies."""

    def __init__(self, history: ModelHistory, matcher: RevisionMatcher, began: float) -> None:
        """The first probe `began` at this time."""
        self._history, self._matcher = history, matcher
        # When the last probe began that showed no change, and the last that ruled one out.
        self._probed_at = self._conclusive_at = began
        self.is_open = False  # Whether calls have been made since the last `close`.
        self.unprobed = 0  # Replies since the last probe began.

    @property
    def probe_is_due(self) -> bool:
        if self.unprobed < _FEW_REPLIES:
            return False
        return self.unprobed >= _REPLIES or time.time() - self._probed_at > _SECONDS

    @property
    def all_replies_confirmed(self) -> bool:
        """Whether a probe that ruled out a change has followed every reply."""
        return not self.unprobed and self._conclusive_at >= self._probed_at

    def trusts(self, identity: str, ref: CallRef, at: float) -> bool:
        row = self._history.revisions.of_run(self._matcher.name, ref.file).get(identity)
        if row is None or row.until is None or at < row.until:
            return True
        return ref.file == self._history.run and not row.doubt

    def open(self, revision: Revision) -> None:
        """Before a call leaves, so that a killed run leaves its replies marked as unconfirmed."""
        if not self.is_open:
            self.is_open = True
            self._write(revision, until=self._probed_at)

    def count_reused(self, revision: Revision, at: float) -> None:
        if at >= self._probed_at:
            self.open(revision)
            self.count_reply()

    def count_reply(self) -> None:
        self.unprobed += 1

    def confirm(self, revision: Revision, began: float, replies: int, *, conclusive: bool) -> None:
        """A probe that began then, after so many replies, showed no change."""
        if conclusive:
            self._conclusive_at = began
        self._probed_at, self.unprobed = began, max(0, self.unprobed - replies)
        self._write(revision, until=began)

    def close(self, revision: Revision) -> None:
        """Every reply of the run stands."""
        self.is_open = False
        self._write(revision, until=None)

    def distrust_noisy_probes(self) -> None:
        """The probes that could not rule out a change may have taken one for noise."""
        self._probed_at = self._conclusive_at

    def retire(self, revision: Revision) -> None:
        if self._history.judge:  # Its grades can show a change that earlier probes took for noise.
            self.distrust_noisy_probes()
        self._matcher.exclude(revision.id)
        if self.is_open:
            self._write(revision, until=self._probed_at, doubt=True)

    def discard_run(self, revision: Revision) -> None:
        self._write(revision, until=0.0, doubt=True)

    def _write(self, revision: Revision, *, until: float | None, doubt: bool = False) -> None:
        self._history.add(replace(revision, at=time.time(), until=until, doubt=doubt))


class Monitor:
    """The `CheckedBackend` of a probed model. It probes between them, and before a score."""

    def __init__(
        self,
        remote: Remote,
        guard: Guard,
        log: ProbedRevisionLog,
        detector: DriftDetector,
        regrader: Regrader | None = None,
    ) -> None:
        """Only a judge has a `regrader`, which settles what a probe leaves in doubt."""
        self._remote, self.guard, self._log, self._regrader = remote, guard, log, regrader
        self._detector, self._probing = detector, asyncio.Lock()
        # The remote's `lost_connections` when the last good probe began.
        self._lost_at_probe = detector.first.lost_connections

    async def __call__(self, request: Request) -> Reply:
        guard = self.guard
        if not guard.doubt:
            self._log.open(guard.revision)
        reply = guard.before_call(request) or await self._ask(request)
        guard.accept(request, reply)
        self._log.count_reply()
        return reply

    async def confirm(self) -> None:
        async with self._probing:
            if self._log.is_open and self._log.unprobed:
                await self._probe(for_a_score=True)
        self.guard.raise_doubt()

    async def finish(self) -> None:
        async with self._probing:
            if self._log.is_open and not self._log.all_replies_confirmed:
                await self._probe(thorough=True, for_a_score=True)
        self.guard.raise_doubt()
        if self._log.is_open:
            self._log.close(self.guard.revision)

    async def _ask(self, request: Request) -> Reply:
        remote = self._remote
        if self._log.probe_is_due and not self._probing.locked():
            with suppress(Transient):  # The probe is then still due.
                async with self._probing:
                    await self._probe()
        self.guard.raise_doubt()
        outcome = await remote.call_unless_disconnected(request, self._lost_at_probe)
        while isinstance(outcome, CallState):  # The server may have restarted with other weights.
            async with self._probing:
                if remote.lost_connections != self._lost_at_probe:
                    await self._probe(thorough=True)
            self.guard.raise_doubt()
            outcome = await remote.call_unless_disconnected(request, self._lost_at_probe, outcome)
        return outcome

    async def _probe(self, *, thorough: bool = False, for_a_score: bool = False) -> None:
        """Record up to when the replies stand, or that they no longer do."""
        guard, log = self.guard, self._log
        if guard.doubt:
            return
        began, lost, replies = time.time(), self._remote.lost_connections, log.unprobed
        try:
            drift = await self._detector.measure(thorough=thorough)
        except SeveralModels as error:
            guard.stop(error)
            log.discard_run(guard.revision)
            return
        if drift is Drift.NEAR:
            log.distrust_noisy_probes()
        if drift in (Drift.NEAR, Drift.FAR):
            guard.model_changed("the server's weights were swapped during the run")
            return
        conclusive = await self._rules_out_change(drift, for_a_score=for_a_score)
        if not guard.doubt:
            log.confirm(guard.revision, began, replies, conclusive=conclusive)
            self._lost_at_probe = lost

    async def _rules_out_change(self, drift: Drift, *, for_a_score: bool) -> bool:
        """After a probe that showed none. A judge needs equal logprobs, or its old grades again."""
        if not self._regrader:
            return drift is Drift.NONE
        if drift is Drift.NONE and self._detector.first.result.has_logprobs:
            self._regrader.mark_unchanged(time.time())
            return True
        if for_a_score:
            await self._regrader.regrade()
        return for_a_score

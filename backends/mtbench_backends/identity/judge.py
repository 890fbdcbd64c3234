"""A judge that nothing vouches for grades a few stored items again before it grades a new one."""

import asyncio
import time
from collections.abc import Iterator

from msgspec.structs import replace

from mtbench_backends.calls import Reply, Request
from mtbench_backends.errors import Transient, Unavailable
from mtbench_backends.identity.hosted import Hosted
from mtbench_backends.identity.named import Known
from mtbench_backends.identity.probed import Probed
from mtbench_backends.identity.regrading import Grade, grades_alike
from mtbench_backends.identity.revisions import Revision
from mtbench_backends.identity.watch import Sign
from mtbench_backends.remote import Remote
from mtbench_backends.store.journal import CallRow

_SECONDS = 600.0  # In a longer run, it grades them again this often, and before a score.
_SECONDS_WITH_BATCHES = 12 * 3600.0
_ONE_POINT = 0.12  # Of the scale.


class Regraded(Hosted):
    """A provider's judge, or the part of a served one that needs no probe."""

    def __init__(self, remote: Remote, name: str, known: Known, grade: Grade) -> None:
        super().__init__(remote, name, known)
        self._grade = grade
        self._regrading = asyncio.Lock()
        self._alike_at = 0.0  # When it was last known to be the judge of its stored replies.
        self._judged_since = False

    async def __call__(self, request: Request) -> Reply:
        await self._regrade_if_due()
        reply = await super().__call__(request)
        self._judged_since = True
        return reply

    async def confirm(self) -> None:
        await super().confirm()
        if self._judged_since:
            await self._regrade_if_due()
        self._raise_doubt()

    async def _recognise(self) -> Revision:
        self._alike_at = 0.0
        return await super()._recognise()

    async def _regrade_if_due(self) -> None:
        if self._needs_regrading():
            async with self._regrading:
                if self._needs_regrading():
                    await self._regrade()

    def _needs_regrading(self) -> bool:
        if self.deferred:  # The runs that send and collect a batch share one, by its row.
            last = max(self._alike_at, self._revision.at)
            return time.time() - last > _SECONDS_WITH_BATCHES and not self.remote.only_batches
        return time.time() - self._alike_at > _SECONDS

    async def _regrade(self) -> None:
        if self._doubt:
            return
        began = time.time()
        try:
            alike = await grades_alike(self._trusted(), self._ask_again, self._grade)
        except Transient as error:  # Or every call that waits would try again in turn.
            self._doubt = Unavailable(str(error))
            return
        except Unavailable:  # Nothing new can be sent now, but a batch can still be collected.
            if not self.deferred:
                raise
            self._alike_at = began
            return
        if not alike:
            self._changed("it no longer grades the stored items as it did")
            return
        self._alike_at, self._judged_since = began, False
        if self.deferred and not self._doubt:
            self._known.revisions.add(replace(self._revision, at=began), self._run)

    async def _ask_again(self, request: Request) -> Reply:
        if self.deferred:
            self._known.revisions.tell(
                f"To see that {self._known.label} is the same judge, a few stored items are graded "
                "again outside the batch, at full price."
            )
        reply = await self._ask_aside(request)
        self._unused += reply.usage
        return reply

    def _trusted(self) -> Iterator[CallRow]:
        for place, call in self._stored(self._identity, oldest_first=True):
            if self.trusts(place, call.at):
                yield call


class ProbedJudge(Regraded, Probed):
    """A served judge, which grades again only where its probe leaves doubt."""

    _in_question = False

    async def _recognise(self) -> Revision:
        self._in_question = False
        revision = await super()._recognise()
        if not self._in_question:
            self._alike_at = self._sure_at
        return revision

    async def _passes_for(self, row: Revision) -> bool:
        """For now: a run that needs no new verdict need not know."""
        self._in_question = True
        return True

    def _agree(self, stored: Reply, fresh: Reply) -> bool:
        if stored.text == fresh.text or self._watch.first.fingerprint:
            return stored.text == fresh.text
        then, now = self._grade(stored), self._grade(fresh)
        return then is not None and now is not None and abs(now - then) < _ONE_POINT

    async def _is_sure(self, sign: Sign, for_a_score: bool) -> bool:
        if sign is Sign.SAME and self._watch.first.has_logprobs:
            self._alike_at = time.time()
            return True
        if for_a_score:
            await self._regrade()
        return for_a_score and not self._doubt

    def _give_way(self) -> None:
        self._probed_at = self._sure_at  # Whatever it was, a probe took it for noise.
        super()._give_way()

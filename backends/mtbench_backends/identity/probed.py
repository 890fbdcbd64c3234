"""A model whose replies stand only once a later probe has found the same weights."""

import asyncio
import time
from abc import abstractmethod
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from mtbench_backends.calls import Place, Reply, Request
from mtbench_backends.errors import Refused, Transient, Unavailable
from mtbench_backends.identity.company import introduce
from mtbench_backends.identity.hosted import Hosted
from mtbench_backends.identity.named import Known, new_id
from mtbench_backends.identity.past import Past
from mtbench_backends.identity.probe import has_conversation, together
from mtbench_backends.identity.revisions import Revision, Sighting
from mtbench_backends.identity.server import server_of
from mtbench_backends.identity.watch import Several, Sign, Watch, look_alone, look_at
from mtbench_backends.remote import Reconnected, Remote
from mtbench_backends.store.journal import CallRow

# A probe is due after this many replies, or after a few of them once some seconds have passed.
_REPLIES, _FEW_REPLIES, _SECONDS = 32, 8, 5.0
_LAST_REPLIES = 3  # Of a stopped run, asked again to confirm the rest.
_LATER_TURNS = 5


class Probed(Hosted):
    _watch: Watch

    def __init__(self, remote: Remote, name: str, known: Known) -> None:
        super().__init__(remote, name, known)
        self._past = Past(name, known)
        self._probing = asyncio.Lock()
        # When the last probe began that showed no change, and the last that ruled one out.
        self._probed_at = self._sure_at = time.time()
        self._open = False  # Whether calls have been made since the last `finish`.
        self._unprobed = 0

    def trusts(self, place: Place, at: float) -> bool:
        row = self._known.revisions.of_run(self.name, place.file).get(self._identity)
        if row is None or row.until is None or at < row.until:
            return True
        return place.file == self._run and not row.doubt

    async def likely_identity(self) -> str:
        if self.remote.paid:
            row = next(iter(self._past.recent()), None)
        else:
            await self._begin_watching()
            first = self._watch.first
            row = self._past.same(first, self._watch.server.process)
            row = row or (self._past.alike(first) if self._known.judge else None)
        self._identity = (row or Revision.of(self.name, new_id(), "")).identity
        return self._identity

    async def confirm(self) -> None:
        async with self._probing:
            if self._open and self._unprobed:
                await self._probe(for_a_score=True)
        await super().confirm()

    async def finish(self) -> None:
        async with self._probing:
            if self._open and (self._unprobed or self._sure_at < self._probed_at):
                await self._probe(closely=True, for_a_score=True)
        await super().finish()
        if self._open:
            self._open = False
            self._record(until=None)

    @abstractmethod
    async def _passes_for(self, row: Revision) -> bool:
        """Whether to go on as a revision that the probe neither shows nor rules out."""

    @abstractmethod
    def _agree(self, stored: Reply, fresh: Reply) -> bool: ...

    async def _recognise(self) -> Revision:
        known, past, remote = self._known, self._past, self.remote
        self._probed_at = self._sure_at = time.time()
        self._open, self._unprobed = False, 0
        try:
            await self._begin_watching()
        except (Transient, Unavailable) as error:
            latest = next(iter(past.recent()), None)
            if isinstance(error, Several) or not latest or latest.doubt or not latest.id:
                raise
            hint = f"To use its stored replies without it, add #{latest.id} to the model"
            raise Unavailable(f"{str(error).rstrip('.')}. {hint}") from error
        first, server = self._watch.first, self._watch.server

        row = past.same(first, server.process)
        one_turn_only = row and not (known.judge or has_conversation(row.probe))
        if row and one_turn_only and not await self._later_turns_begin_alike(row):
            past.leave(row.id)
            row = None
        if not row and (alike := past.alike(first)) and await self._passes_for(alike):
            row = alike
        if row:
            await self._confirm_stopped_runs(row)
        revision = Revision.of(self.name, row.id if row else past.new_id(first), known.label)
        us = Sighting(known.label, remote.name, remote.where, revision.identity, known.judge, first)
        self.weights = introduce(us, known.revisions) or first.fingerprint
        self.engine = server.engine
        revision = replace(revision, probe=first.probe, process=server.process)
        if one_turn_only:  # From now on its probe has the conversation too.
            known.revisions.add(revision, self._run)
        return revision

    async def _later_turns_begin_alike(self, row: Revision) -> bool:
        """For a stored probe with no conversation. Rounding seldom changes a reply's opening."""
        stored = (call for _, call in self._stored(row.identity))
        later = (c for c in stored if c.request.temperature == 0 and len(c.request.messages) > 2)

        async def begins_alike(call: CallRow) -> bool:
            assert call.reply
            with suppress(Refused):
                fresh = await self.remote.probe(Request(call.request.messages, 0.0, 16))
                then, now = (each.reasoning + each.text for each in (call.reply, fresh))
                return then[:8] == now[:8]
            return False

        alike = await together(map(begins_alike, islice(later, _LATER_TURNS)))
        return 2 * sum(alike) >= len(alike)

    async def _begin_watching(self) -> None:
        remote, losses = self.remote, self.remote.losses
        asking = asyncio.ensure_future(server_of(remote))
        try:
            first = await look_at(remote)
            server = await asking
        finally:
            asking.cancel()
        if remote.losses != losses:  # It was still starting.
            losses, server = remote.losses, await server_of(remote)
        # Noise from our own calls would cost a candidate its stored answers, and a judge little.
        if not (first.steady or self._known.judge):
            first = await look_alone(remote, first)
        self._watch = Watch(remote, first, server)
        remote.vouch(losses)
        self._follow_remote()

    async def _confirm_stopped_runs(self, revision: Revision) -> None:
        """The weights may have been swapped before a run was stopped, and swapped back since."""
        for run, row in self._past.runs():
            if row.identity != revision.identity or row.until is None or row.doubt:
                continue
            if not (tail := self._unconfirmed(row.identity, run, row.until)):
                continue
            # Sampled replies may never repeat. Those that follow the last greedy one are then void.
            greedy = [call for call in tail if call.request.temperature == 0]
            until = row.until
            for calls in (tail, greedy):
                if calls and await self._repeat(calls[:_LAST_REPLIES]):
                    until = calls[0].at + 1e-6
                    break
            self._known.revisions.amend(row, run, until=until, doubt=until <= tail[0].at)

    def _unconfirmed(self, identity: str, run: str, since: float) -> list[CallRow]:
        """The latest first."""
        tail = []
        for place, call in self._stored(identity):
            if place.file < run and call.at < since:
                break
            if place.file == run and call.at >= since:
                tail.append(call)
        return tail

    async def _repeat(self, calls: list[CallRow]) -> bool:
        """Ask these again. Should the stored replies not stand, the new ones take their place."""
        return all(await together(map(self._repeats, calls)))

    async def _repeats(self, call: CallRow) -> bool:
        assert call.reply
        if not (fresh := self._kept(call.request)):
            try:
                fresh = await self._ask_aside(call.request)
            except Refused:
                return False
            self._keep(call.request, fresh)
        return self._agree(call.reply, fresh)

    async def _ask_aside(self, request: Request) -> Reply:
        """This is part of a check, so a lost connection starts no other: it makes a probe due."""
        tries = None
        while True:
            try:
                return await self.remote(request, tries)
            except Reconnected as lost:
                tries = lost.tries
                self._unprobed = _REPLIES
                self.remote.vouch(self.remote.losses)

    async def __call__(self, request: Request) -> Reply:
        if not (self._open or self._doubt):
            self._open = True
            self._record(until=self._probed_at)
        reply = await super().__call__(request)
        self._unprobed += 1
        return reply

    async def _ask(self, request: Request) -> Reply:
        if self._is_due() and not self._probing.locked():
            with suppress(Transient):  # It is then still due.
                async with self._probing:
                    await self._probe()
        tries = None
        while True:
            try:
                self._raise_doubt()
                return await self.remote(request, tries)
            except Reconnected as lost:
                tries = lost.tries
                async with self._probing:
                    if self.remote.losses != self.remote.vouched:
                        await self._probe(closely=True)

    def _is_due(self) -> bool:
        if self._unprobed < _FEW_REPLIES:
            return False
        return self._unprobed >= _REPLIES or time.time() - self._probed_at > _SECONDS

    async def _probe(self, *, closely: bool = False, for_a_score: bool = False) -> None:
        """Record up to when the replies stand, or that they no longer do."""
        if self._doubt:
            return
        began, losses, replies = time.time(), self.remote.losses, self._unprobed
        try:
            sign = await self._watch.sign(closely=closely)
        except Several as error:
            self._doubt, self.revision = error, ""
            self._record(until=0.0, doubt=True)
            return
        if sign is Sign.NEAR:
            self._probed_at = self._sure_at
        if sign in (Sign.NEAR, Sign.FAR):
            self._changed("the server's weights were swapped during the run")
        elif await self._is_sure(sign, for_a_score):
            self._sure_at = began
        if not self._doubt:
            self._probed_at, self._unprobed = began, max(0, self._unprobed - replies)
            self._record(until=began)
            self.remote.vouch(losses)

    async def _is_sure(self, sign: Sign, for_a_score: bool) -> bool:
        """Whether a probe that showed no change also rules one out."""
        return sign is Sign.SAME

    def _give_way(self) -> None:
        self._past.leave(self._revision.id)
        if self._open:
            self._record(until=self._probed_at, doubt=True)

    def _record(self, *, until: float | None, doubt: bool = False) -> None:
        row = replace(self._revision, at=time.time(), until=until, doubt=doubt)
        self._known.revisions.add(row, self._run)

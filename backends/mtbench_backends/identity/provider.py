"""A provider's candidate. No probe vouches for it, and its answers cannot be expected to repeat."""

import time
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from mtbench_backends.calls import Place
from mtbench_backends.errors import CALL_ERRORS
from mtbench_backends.identity.hosted import Hosted
from mtbench_backends.identity.named import Known, new_id
from mtbench_backends.identity.probe import ROUNDING, distance
from mtbench_backends.identity.revisions import Revision
from mtbench_backends.identity.watch import look_at
from mtbench_backends.remote import Remote

FRESH_HOURS = 12  # A CI job's retry falls within them, and its next night does not.
_RECENT = 64


class Freshness(NamedTuple):
    """The gate's wish for answers of today."""

    scope: str  # Gates with another scope keep their own answers, as does every other command.
    began: float  # Answers' age counts up to this time.
    resuming: bool  # It began in an earlier command.


class ProviderCandidate(Hosted):
    def __init__(
        self, remote: Remote, name: str, known: Known, freshness: Freshness | None = None
    ) -> None:
        super().__init__(remote, name, known)
        self._freshness = freshness

    def trusts(self, place: Place, at: float) -> bool:
        row = self._known.revisions.of_run(self.name, place.file).get(self._identity)
        return not (row and row.voids(at))

    async def likely_identity(self) -> str:
        return (await self._by_age(probe=False)).identity

    async def _recognise(self) -> Revision:
        row, known = await self._by_age(probe=True), self._known
        try:
            await self.check()
        except CALL_ERRORS as error:
            if self._freshness and not self._freshness.resuming:
                raise
            # Stored answers, and batches, must not need a provider that is down or out of credit.
            if any(self._stored(row.identity)):
                known.revisions.tell(f"Cannot see whether {known.label} has changed: {error}")
            return row
        now, then = self.remote.served_as, row.served_as or self._name_in_replies(row.identity)
        if now and then and now != then:
            known.revisions.tell(
                f"The replies of {known.label} now name {now}, and no longer {then}, so it "
                "answers afresh."
            )
            row = Revision.of(row.name, new_id(), known.label)
        if now and now != row.served_as:
            row = replace(row, served_as=now, until=None, doubt=False)
            known.revisions.add(row, self._run)
        return row

    async def _by_age(self, *, probe: bool) -> Revision:
        """The latest revision; or for the gate a new one, if that one's answers are too old."""
        known, fresh = self._known, self._freshness
        if not fresh:
            return await self._latest(self.name, probe=probe)
        # Its rows hold nothing but the #REV under which this gate answers.
        scoped = f"{self.name} in {fresh.scope}"
        earlier = (row for _, row in known.revisions.history(scoped) if row.at <= fresh.began)
        own = max(islice(earlier, _RECENT), key=lambda row: row.at, default=None)
        row = await self._latest(f"{self.name}#{own.id}" if own else self.name, probe=probe)
        stored = self._stored(row.identity, oldest_first=True)
        oldest = next((call.at for _, call in stored), time.time())
        hours = (time.time() - oldest) / 3600
        age = f"The stored answers of {known.label} are {hours:,.0f} hours old"
        if fresh.began - oldest < FRESH_HOURS * 3600:
            if hours >= FRESH_HOURS:
                known.revisions.tell(f"{age}. They are kept, to finish the gate that began then.")
            return row
        known.revisions.tell(
            f"{age}, and a provider can change a model behind its name, so it answers afresh. "
            "With a #REV after its name, the gate keeps one set of answers."
        )
        renewed = replace(Revision.of(scoped, new_id(), known.label), at=fresh.began)
        known.revisions.add(renewed, self._run)
        return Revision.of(f"{self.name}#{renewed.id}", "", known.label)

    async def _latest(self, name: str, *, probe: bool) -> Revision:
        """Under another base URL it was probed before it used batches, and keeps those answers."""
        known = self._known
        unseen = replace(Revision.of(name, "", known.label), at=0.0)
        rows = (row for _, row in known.revisions.history(name) if not row.stated)
        if self.remote.official:
            rows = (row for row in rows if row.v > 1 and not row.probe)
        elif any(self._stored(unseen.identity)):  # 0.2.0 gave it new answers for its batches.
            rows = (row for row in rows if row.served_as or (row.v > 1 and not row.probe))
        row = next((row for row in rows if not (row.doubt and row.until is None)), unseen)
        if row.probe and probe and not self.remote.only_batches:
            seen = await look_at(self.remote)
            near = not seen.fingerprint and distance(seen.probe, row.probe) <= ROUNDING
            if not (near or seen.shows(row.probe)):
                known.revisions.add(row := Revision.of(name, new_id(), known.label), self._run)
        return row

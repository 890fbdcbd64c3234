"""Which weights are behind a served name? When we cannot tell, the user must say."""

import os
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from mtbench_backends.calls import Backend
from mtbench_backends.errors import Transient, Unavailable, UsageError
from mtbench_backends.identity.probe import (
    TOLERANCE,
    Probe,
    distance,
    greedy_texts,
    probe_at_once,
    probe_in_turn,
)
from mtbench_backends.identity.revisions import Revision, Revisions
from mtbench_backends.jsonl import FORMAT, digest
from mtbench_backends.remote import Remote


class Sighting(Struct, frozen=True):
    """A revision, with the signs by which a change would show. One taken on trust has none."""

    revision: Revision
    probe: Probe | None = None
    texts: list[str] = []  # In place of a probe, where they repeat.

    @property
    def can_be_confirmed(self) -> bool:
        return bool(self.probe or self.texts)

    async def still_holds(self, remote: Remote) -> bool:
        if await self._matches(remote.probe, probe_at_once):
            return True
        async with remote.alone() as ask:  # The mismatch may only have been noise from other calls.
            return await self._matches(ask, probe_in_turn)

    async def _matches(
        self, ask: Backend, take: Callable[[Backend], Awaitable[Probe | None]]
    ) -> bool:
        if self.probe:
            return distance(await take(ask), self.probe) <= TOLERANCE
        texts = await greedy_texts(ask)
        # A near tie can flip one text.
        return sum(now != then for now, then in zip(texts, self.texts, strict=True)) <= 1


class Recognition:
    def __init__(self, remote: Remote, name: str, label: str, revisions: Revisions) -> None:
        self.stored = revisions.stored(name)
        self._remote, self._name, self._label, self._revisions = remote, name, label, revisions

    def on_trust(self, id: str) -> Sighting:
        known = next((row for row in self.stored if row.id == id), None)
        if known and known.doubt:
            known = replace(known, at=time.time(), doubt=False)
            self._revisions.add(known)
        return Sighting(known or replace(self._new(id), stated=True))

    async def by_probe(self, *, judge: bool) -> Sighting | None:
        """None for a judge that is to be known by its name alone."""
        remote = self._remote
        try:
            if any(row.probe for row in self.stored) and (
                known := self._matching(await probe_at_once(remote.probe))
            ):
                return known
            async with remote.alone() as ask:
                probe = await probe_in_turn(ask)
                again = await probe_in_turn(ask) if probe else None
        except (Transient, Unavailable) as error:
            if self.stored:
                raise Unavailable(self._ways_on(str(error))) from error
            raise
        if known := self._matching(probe) or self._matching(again):
            return known
        if distance(probe, again) <= TOLERANCE:
            return self._new_weights(probe)
        if judge:  # Its keys hold the answers' text, so nothing stale can reach a new model.
            # A noisy moment must not cost every judgment again.
            return self.on_trust(self.stored[0].id) if probe and self.stored else None
        return await self._without_probe("disagrees with itself" if probe else "gives no logprobs")

    def _matching(self, probe: Probe | None) -> Sighting | None:
        nearest = min(self.stored, key=lambda row: distance(probe, row.probe), default=None)
        if nearest is None or distance(probe, nearest.probe) > TOLERANCE:
            return None
        if nearest.doubt:
            cause = "the server's weights changed while it gave them"
            raise UsageError(self._ways_on(cause, [nearest]))
        return Sighting(nearest, nearest.probe)

    def _new_weights(self, probe: Probe | None) -> Sighting:
        if self.stored and not (self.stored[0].probe or self.stored[0].stated):
            raise UsageError(self._ways_on("the last run could not probe this server"))
        return Sighting(self._new(digest(to_builtins(probe))[:12], probe), probe)

    async def _without_probe(self, fault: str) -> Sighting:
        """Only a first run can do without, since it has no stored replies to mistake."""
        if self.stored:
            raise UsageError(self._ways_on(f"the server {fault}"))
        texts = await greedy_texts(self._remote.probe)
        repeats = texts == await greedy_texts(self._remote.probe)
        return Sighting(self._new(os.urandom(6).hex()), texts=texts if repeats else [])

    def _new(self, id: str, probe: Probe | None = None) -> Revision:
        return Revision(
            v=FORMAT, name=self._name, id=id, at=time.time(), label=self._label, probe=probe
        )

    def _ways_on(self, cause: str, choices: list[Revision] | None = None) -> str:
        stored = ", ".join(
            f"#{row.id} ({row.label}, {datetime.fromtimestamp(row.at, UTC):%Y-%m-%d %H:%M} UTC)"
            for row in (choices or self.stored)[:3]
        )
        return (
            f"cannot tell whether the stored replies are this server's: {cause.rstrip('.')}.\n"
            f"  To use them, add their revision after the URL: {stored}\n"
            f"  To start again, add a new one, such as #{os.urandom(3).hex()}"
        )

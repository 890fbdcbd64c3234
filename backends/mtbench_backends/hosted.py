"""A model that someone else serves, and how we know which weights it is."""

import os
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from msgspec import to_builtins
from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Backend, Reply, Request, Usage
from mtbench_backends.errors import Doubt, Transient, Unavailable, UsageError
from mtbench_backends.jsonl import FORMAT, digest
from mtbench_backends.model import Model
from mtbench_backends.probe import (
    TOLERANCE,
    Probe,
    distance,
    greedy_texts,
    probe_at_once,
    probe_in_turn,
)
from mtbench_backends.remote import Remote
from mtbench_backends.revisions import Revision, Revisions


class Hosted(Model):
    """Known by its name alone, as a provider's models are."""

    def __init__(self, remote: Remote, name: str) -> None:
        self.remote = remote
        self.room = remote.room
        self.name = name
        self.free = not remote.paid

    async def identify(self) -> str:
        return self.name

    async def __call__(self, request: Request) -> Reply:
        return await self.remote(request)

    async def check(self) -> None:
        await self.remote.check()

    def expect(self, calls: int) -> None:
        self.remote.expect(calls)

    def estimate(self, usage: Usage) -> Usage:
        return self.remote.estimate(usage)

    @property
    def overhead(self) -> Usage:
        return self.remote.overhead if self.remote.paid else NOTHING


class Probed(Hosted):
    """Known by its name and a revision, which a probe finds or the user states."""

    def __init__(
        self,
        remote: Remote,
        name: str,
        revisions: Revisions,
        *,
        label: str,
        stated: str | None,
        judge: bool,
    ) -> None:
        super().__init__(remote, name)
        self._revisions = revisions
        self._stored = revisions.stored(name)
        self._label, self._stated, self._judge = label, stated, judge
        self._revision: Revision | None = None
        self._texts: list[str] = []  # In place of a probe, where they repeat.
        self._called = False
        self._doubt: Doubt | None = None

    async def identify(self) -> str:
        self._revision = self._on_trust(self._stated) if self._stated else await self._by_probe()
        if self._revision and not self._stated and (self._revision.probe or self._texts):
            self.remote.on_reconnect = self._confirm
        return self._identity(self._revision.id if self._revision else None)

    def likely_identity(self) -> str:
        """For estimates, which must not pay for a probe."""
        return self._identity(self._stated or next((row.id for row in self._stored), None))

    async def __call__(self, request: Request) -> Reply:
        if self._doubt:
            raise Doubt(str(self._doubt))
        if not self._called and self._revision and self._revision not in self._stored:
            self._revisions.add(self._revision)
        self._called = True
        return await self.remote(request)

    async def finish(self) -> None:
        if self._called and self.remote.on_reconnect:
            await self._confirm()

    def _identity(self, revision: str | None) -> str:
        if revision:
            return f"{self.name}#{revision}"
        # Two judges that cannot be probed may share a name, such as "default", but not a label.
        return (
            self.name if self.name.endswith(f":{self._label}") else f"{self.name} as {self._label}"
        )

    def _new(self, id: str, probe: Probe | None = None) -> Revision:
        return Revision(
            v=FORMAT, name=self.name, id=id, at=time.time(), label=self._label, probe=probe
        )

    def _on_trust(self, id: str) -> Revision:
        known = next((row for row in self._stored if row.id == id), None)
        if known and known.doubt:
            known = replace(known, at=time.time(), doubt=False)
            self._revisions.add(known)
        return known or replace(self._new(id), stated=True)

    async def _by_probe(self) -> Revision | None:
        try:
            if any(row.probe for row in self._stored) and (
                known := self._matching(await probe_at_once(self.remote.probe))
            ):
                return known
            async with self.remote.alone():
                probe = await probe_in_turn(self.remote.probe)
                again = probe and await probe_in_turn(self.remote.probe)
        except (Transient, Unavailable) as error:
            if self._stored:
                raise Unavailable(self._ways_on(str(error))) from error
            raise
        if known := self._matching(probe) or self._matching(again):
            return known
        if distance(probe, again) <= TOLERANCE:
            unprobed = self._stored and not (self._stored[0].probe or self._stored[0].stated)
            if unprobed:
                raise UsageError(self._ways_on("the last run could not probe this server"))
            return self._new(digest(to_builtins(probe))[:12], probe)
        if self._judge:  # Its keys hold the answers' text, so nothing stale can reach a new model.
            # A noisy moment must not cost every judgment again.
            self._stated = self._stored[0].id if probe and self._stored else None
            return self._on_trust(self._stated) if self._stated else None
        if self._stored:
            cause = "disagrees with itself" if probe else "gives no logprobs"
            raise UsageError(self._ways_on(f"the server {cause}"))
        texts = await greedy_texts(self.remote.probe)
        self._texts = texts if texts == await greedy_texts(self.remote.probe) else []
        return self._new(os.urandom(6).hex())

    def _matching(self, probe: Probe | None) -> Revision | None:
        nearest = min(self._stored, key=lambda row: distance(probe, row.probe), default=None)
        if nearest is None or distance(probe, nearest.probe) > TOLERANCE:
            return None
        if nearest.doubt:
            cause = "the server's weights changed while it gave them"
            raise UsageError(self._ways_on(cause, [nearest]))
        return nearest

    async def _confirm(self) -> None:
        """Raise unless the server still has the weights that were identified."""
        assert self._revision
        if self._doubt:
            raise Doubt(str(self._doubt))
        if await self._unchanged(probe_at_once):
            return
        async with self.remote.alone():
            if await self._unchanged(probe_in_turn):
                return
        self._revisions.add(replace(self._revision, at=time.time(), doubt=True))
        self._doubt = Doubt(
            "the server's weights changed during the run, so its replies are kept but give no "
            "score. Run again to evaluate the weights that it has now, or add "
            f"#{self._revision.id} to the model if you know that they are the same"
        )
        raise self._doubt

    async def _unchanged(self, take: Callable[[Backend], Awaitable[Probe | None]]) -> bool:
        if self._revision and self._revision.probe:
            return distance(await take(self.remote.probe), self._revision.probe) <= TOLERANCE
        texts = await greedy_texts(self.remote.probe)
        # A near tie can flip one text.
        return sum(now != then for now, then in zip(texts, self._texts, strict=True)) <= 1

    def _ways_on(self, cause: str, choices: list[Revision] | None = None) -> str:
        stored = ", ".join(
            f"#{row.id} ({row.label}, {datetime.fromtimestamp(row.at, UTC):%Y-%m-%d %H:%M} UTC)"
            for row in (choices or self._stored)[:3]
        )
        return (
            f"cannot tell whether the stored replies are this server's: {cause.rstrip('.')}.\n"
            f"  To use them, add their revision after the URL: {stored}\n"
            f"  To start again, add a new one, such as #{os.urandom(3).hex()}"
        )

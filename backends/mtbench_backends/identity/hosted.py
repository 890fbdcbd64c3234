"""A model that someone else serves."""

import time

from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Reply, Request, Usage
from mtbench_backends.errors import Doubt
from mtbench_backends.identity.recognition import Recognition, Sighting
from mtbench_backends.identity.revisions import Revisions
from mtbench_backends.model import Model
from mtbench_backends.remote import Remote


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
        self._revisions, self._recognition = revisions, Recognition(remote, name, label, revisions)
        self._label, self._stated, self._judge = label, stated, judge
        self._seen: Sighting | None = None
        self._called = False
        self._doubt = ""  # Once set, no further call is made.

    async def identify(self) -> str:
        if self._stated:
            self._seen = self._recognition.on_trust(self._stated)
        else:
            self._seen = await self._recognition.by_probe(judge=self._judge)
        if self._seen and self._seen.can_be_confirmed:
            self.remote.on_reconnect = self._confirm
        return self._identity(self._seen.revision.id if self._seen else None)

    def likely_identity(self) -> str:
        """For estimates, which must not pay for a probe."""
        latest = next((row.id for row in self._recognition.stored), None)
        return self._identity(self._stated or latest)

    async def __call__(self, request: Request) -> Reply:
        if self._doubt:
            raise Doubt(self._doubt)
        if not self._called:
            # Not before: a revision with no replies would only make a later run stop and ask.
            if self._seen and self._seen.revision not in self._recognition.stored:
                self._revisions.add(self._seen.revision)
            self._called = True
        return await self.remote(request)

    async def finish(self) -> None:
        if self._called and self._seen and self._seen.can_be_confirmed:
            await self._confirm()

    async def _confirm(self) -> None:
        """Raise unless the server still has the weights that were identified."""
        assert self._seen
        if not self._doubt and not await self._seen.still_holds(self.remote):
            revision = self._seen.revision
            self._revisions.add(replace(revision, at=time.time(), doubt=True))
            self._doubt = (
                "the server's weights changed during the run, so its replies are kept but give no "
                "score. Run again to evaluate the weights that it has now, or add "
                f"#{revision.id} to the model if you know that they are the same"
            )
        if self._doubt:
            raise Doubt(self._doubt)

    def _identity(self, revision: str | None) -> str:
        if revision:
            return f"{self.name}#{revision}"
        if self.name.endswith(f":{self._label}"):
            return self.name
        # Two judges that cannot be probed may share a name, such as "default", but not a label.
        return f"{self.name} as {self._label}"

"""A model that someone else serves, taken on trust: a provider's, or one with the user's #REV."""

from mtbench_backends.calls import NOTHING, Place, Reply, Request, Usage
from mtbench_backends.errors import Refused
from mtbench_backends.identity.named import Known, Named
from mtbench_backends.model.contract import ANY_LOGPROBS, LogprobsCheck
from mtbench_backends.remote import Remote


class Hosted(Named):
    def __init__(self, remote: Remote, name: str, known: Known) -> None:
        super().__init__(known)
        self.remote, self.name = remote, name
        self.room, self.free = remote.room, not remote.paid
        self._follow_remote()

    async def likely_identity(self) -> str:
        return (await self._recognise()).identity

    async def check(self) -> None:
        await self.remote.check()
        self._follow_remote()

    async def gives_logprobs(self, check: LogprobsCheck = ANY_LOGPROBS) -> bool:
        if self.remote.only_batches:  # Asking would take hours.
            return True
        try:
            return check.passes(await self.remote.probe(check.request))
        except Refused:
            return False

    def expect(self, calls: int) -> None:
        self.remote.expect(calls)

    def estimate(self, usage: Usage, half_price: bool | None = None) -> Usage:
        return self.remote.estimate(usage, half_price)

    @property
    def overhead(self) -> Usage:
        return self.remote.overhead + super().overhead if self.remote.paid else NOTHING

    async def _name(self) -> str:
        return self.name

    async def _ask(self, request: Request) -> Reply:
        return await self.remote(request)

    async def _ask_aside(self, request: Request) -> Reply:
        """A stored request has no key, so it goes into no batch."""
        return await self.remote(request)

    def _follow_remote(self) -> None:
        self.deferred, self.thinks = self.remote.deferred, self.remote.thinks


class Stated(Hosted):
    """The user's word stands in for every probe."""

    def __init__(self, remote: Remote, name: str, known: Known, stated: str) -> None:
        super().__init__(remote, f"{name}#{stated}", known)
        self._plain_name, self._stated = name, stated

    def trusts(self, place: Place, at: float) -> bool:
        row = self._known.revisions.of_run(self._plain_name, place.file).get(self._identity)
        return not (row and row.voids(at))

    async def identify(self) -> str:
        # Only the last run's doubt is cleared: a later run has replaced an earlier one's replies.
        revisions = self._known.revisions
        run, row = revisions.latest(self._plain_name, self._stated) or ("", None)
        if run and row and row.doubt:
            revisions.amend(row, run, until=None, doubt=False)
        return await super().identify()

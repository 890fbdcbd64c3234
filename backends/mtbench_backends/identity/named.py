"""A model that is known by a name, for as long as its replies name one model."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Place, Reply, Request, Usage
from mtbench_backends.errors import Changed, Doubt, Error
from mtbench_backends.identity.revisions import Revision, Revisions
from mtbench_backends.identity.watch import several
from mtbench_backends.model.contract import Model
from mtbench_backends.store.journal import CallRow, Journal, key_of


class Known(Struct, frozen=True):
    """What a run knows of a model before it calls it."""

    label: str
    settings: dict[str, object]  # Those that can change a reply.
    judge: bool
    revisions: Revisions
    journal: Journal


class Named(Model):
    """When another model answers under the name, it gets a revision of its own."""

    _revision: Revision

    def __init__(self, known: Known) -> None:
        self._known, self._run = known, known.journal.file_name
        self._identifying = asyncio.Lock()
        self._identity = ""
        self._doubt: Error | None = None  # Once set, no further call is made.
        self._served_as: str | None = None
        self._formerly: set[str] = set()
        # Replies that are paid for and not yet in the journal, as they may be another revision's.
        self._spare: dict[str, Reply] = {}
        self._unused = NOTHING  # Of those that never will be.

    async def identify(self) -> str:
        async with self._identifying:
            if isinstance(self._doubt, Changed):
                self._identity, self._doubt, self._served_as = "", None, None
            if not self._identity:
                self._revision = await self._recognise()
                self._identity = self._revision.identity
        return self._identity

    async def __call__(self, request: Request) -> Reply:
        self._raise_doubt()
        if self._served_as is None:  # Now, since storing a paid reply must not wait for a file.
            self._served_as = self._stored_name()
        reply = self._spare.pop(_asked(request), None) if self._spare else None
        reply = reply or await self._ask(request)
        if reply.model != self._served_as and not self._is_ours(reply):
            self._keep(request, reply)
            self._raise_doubt()
        return reply

    async def confirm(self) -> None:
        self._raise_doubt()

    async def finish(self) -> None:
        self._raise_doubt()

    @property
    def overhead(self) -> Usage:
        return sum((reply.usage for reply in self._spare.values()), self._unused)

    @abstractmethod
    async def _name(self) -> str: ...

    @abstractmethod
    async def _ask(self, request: Request) -> Reply: ...

    async def _recognise(self) -> Revision:
        known, name = self._known, await self._name()
        # Rows with a probe, and all of format 1, are of this name under another base URL.
        rows = (row for _, row in known.revisions.history(name) if row.v > 1 and not row.probe)
        return next(rows, None) or replace(Revision.of(name, "", known.label), at=0.0)

    def _stored(
        self, identity: str, *, oldest_first: bool = False
    ) -> Iterator[tuple[Place, CallRow]]:
        known = self._known
        stored = known.journal.replies_of(identity, known.settings, oldest_first=oldest_first)
        return (each for each in stored if each[1].reply and not each[1].reply.parts)

    def _keep(self, request: Request, reply: Reply) -> None:
        self._spare[_asked(request)] = reply

    def _kept(self, request: Request) -> Reply | None:
        return self._spare.get(_asked(request))

    def _is_ours(self, reply: Reply) -> bool:
        """Whether it names the model that the replies before it did. If not, there is doubt."""
        if not (reply.model and self._served_as) or reply.model == self._served_as:
            self._served_as = self._served_as or reply.model
            return True
        if reply.model in self._formerly and not self._doubt:
            self._doubt = several([self._served_as, reply.model])
        self._formerly.add(self._served_as)
        self._changed(f"its replies now name {reply.model}, and no longer {self._served_as}")
        return False

    def _stored_name(self) -> str:
        return self._name_in_replies(self._identity)

    def _name_in_replies(self, identity: str) -> str:
        latest = next(self._stored(identity), None)
        return latest[1].reply.model if latest and latest[1].reply else ""

    def _changed(self, cause: str) -> None:
        if self._doubt:
            return
        self.revision = ""
        while self._spare:  # They are of the model that has left.
            self._unused += self._spare.popitem()[1].usage
        if self._known.judge:
            self._doubt = Changed(f"another judge now answers under this name: {cause}")
        else:
            self._doubt = Doubt(
                f"the model changed ({cause}), so its answers give no score. Run the same command "
                "again to evaluate the one that answers now"
            )
        self._give_way()

    def _give_way(self) -> None:
        """See to it that the model is next recognised as another."""
        successor = Revision.of(self._revision.name, new_id(), self._known.label)
        self._known.revisions.add(successor, self._run)

    def _raise_doubt(self) -> None:
        if self._doubt:
            raise type(self._doubt)(str(self._doubt))


class OnTrust(Named):
    """A model that is not ours to probe, such as a function."""

    def __init__(self, model: Model, known: Known) -> None:
        super().__init__(known)
        self._model, self.room, self._own = model, model.room, ""

    async def _name(self) -> str:
        self._own = self._own or await self._model.identify()
        return self._own

    async def _ask(self, request: Request) -> Reply:
        return await self._model(request)


def new_id() -> str:
    return os.urandom(6).hex()


def _asked(request: Request) -> str:
    return key_of(f"with a cap of {request.max_tokens}", {}, request)

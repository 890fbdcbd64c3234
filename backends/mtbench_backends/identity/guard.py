"""What every tracker shares: the revision in use, and the end of it once the model has changed."""

from typing import Protocol

from msgspec import Struct

from mtbench_backends.calls import Backend, CallRef, Reply, Request
from mtbench_backends.errors import Changed, Doubt, Error, UsageError
from mtbench_backends.identity.history import ModelHistory
from mtbench_backends.identity.revisions import Revision


class SeveralModels(UsageError):
    """Running again cannot help, and what was answered meanwhile is in doubt."""

    casts_doubt = True


def several_models(names: list[str]) -> SeveralModels:
    named = f" ({' and '.join(names[:3])})" if len(names) > 1 else ""
    return SeveralModels(
        f"several models answer at this address{named}, so a score would mix their results. Give "
        "the address of one replica, or wait until all have the same weights"
    )


class RevisionLog(Protocol):
    """A model's rows under `revisions/`. There is one kind for probed models, one for others."""

    def trusts(self, identity: str, ref: CallRef, at: float) -> bool:
        """Whether a reply that was stored under this identity, at this time, may be used."""

    def count_reused(self, revision: Revision, at: float) -> None:
        """A reply of this run, from that time, is used again. Another label may have asked it."""

    def retire(self, revision: Revision) -> None:
        """Record that another model has taken this one's place, so that it is identified anew."""


class Guard:
    """Lets replies through for as long as nothing says that they are another model's.

    Every call is `guard.before_call(request)`, then the request if that gave no reply, and then
    `guard.accept(request, reply)`.
    """

    def __init__(
        self,
        history: ModelHistory,
        log: RevisionLog,
        revision: Revision,
        *,
        check_name_across_runs: bool = True,
    ) -> None:
        """With `check_name_across_runs`, replies must name the model that stored ones do."""
        self.revision, self.identity = revision, revision.identity
        self.doubt: Error | None = None  # Once it is set, no further call is made.
        self._history, self._log = history, log
        self._check_name_across_runs = check_name_across_runs
        self._served_as: str | None = None  # The model that replies name. None before any call.
        self._has_reused = False  # A reply of this run.

    def trusts(self, ref: CallRef, at: float) -> bool:
        return self._log.trusts(self.identity, ref, at)

    def count_reused(self, at: float) -> None:
        self._has_reused = True
        if not self.doubt:
            self._log.count_reused(self.revision, at)

    def raise_shared_doubt(self) -> None:
        """Another label may have seen a change that was undone before this one's probe."""
        if self._has_reused and (other := self.change_seen_by()):
            self.model_changed(f"it shares stored replies with {other}, whose weights changed")
            self.raise_doubt()

    def change_seen_by(self) -> str:
        return self._history.registry.change_seen_by(self.identity, self._history)

    def before_call(self, request: Request) -> Reply | None:
        """Raises if there is doubt. Gives an unstored reply to this request, if there is one."""
        self.raise_doubt()
        if self._served_as is None:  # Now, since storing a paid reply must not wait for a file.
            stored = self._check_name_across_runs
            self._served_as = self._history.served_as(self.identity) if stored else ""
        return self._history.unstored.take(request)

    def accept(self, request: Request, reply: Reply) -> Reply:
        """Raises if it names another model than the replies before it did."""
        before, now = self._served_as, reply.model
        if before and now and now != before:
            if self._history.registry.is_former_name(now, self._history) and not self.doubt:
                self.stop(several_models([before, now]))
            self._history.registry.record_former_name(before, self._history)
            self.model_changed(f"the server now reports it as {now} instead of {before}")
            self._history.unstored.keep(request, reply)  # The new revision can use it.
            self.raise_doubt()
        self._served_as = before or now
        return reply

    def model_changed(self, cause: str) -> None:
        if self.doubt:
            return
        self._history.unstored.discard_all()  # They are of the model that has left.
        if self._history.judge:
            self.doubt = Changed(f"the model behind the judge's name has changed: {cause}")
        else:
            self.doubt = Doubt(
                f"the model changed ({cause}), so its answers are not scored. Run the same command "
                "again to evaluate the current model"
            )
        self._log.retire(self.revision)

    def stop(self, error: Error) -> None:
        """Fail every later call with this error, without saying that the model has changed."""
        self.doubt = error

    def raise_doubt(self) -> None:
        if self.doubt:
            raise type(self.doubt)(str(self.doubt))


class CheckedBackend(Protocol):
    """The way to call one identified revision, with whatever checks are due between calls."""

    @property
    def guard(self) -> Guard: ...

    async def __call__(self, request: Request) -> Reply: ...

    async def confirm(self) -> None:
        """Raise if the replies so far may not be the identified weights'."""

    async def finish(self) -> None:
        """The same, after the last call."""


class GuardedBackend(Struct, frozen=True):
    """A `CheckedBackend` whose only check is the model that each reply names."""

    guard: Guard
    backend: Backend

    async def __call__(self, request: Request) -> Reply:
        reply = self.guard.before_call(request) or await self.backend(request)
        return self.guard.accept(request, reply)

    async def confirm(self) -> None:
        self.guard.raise_doubt()

    async def finish(self) -> None:
        self.guard.raise_doubt()


class Identified(Struct, frozen=True):
    """The answer to "which revision is this?". The other fields are those of `Model`."""

    backend: CheckedBackend
    weights: str = ""
    engine: str = ""
    thinks: bool = False

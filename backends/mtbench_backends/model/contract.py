"""A model: a backend that knows which weights it is."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Protocol

from mtbench_backends.calls import NOTHING, CallRef, Reply, Request, Usage
from mtbench_backends.errors import Refused


class VerdictReader(Protocol):
    """How a judge's replies are read. It is a frozen value, made of the run's grading modes."""

    @property
    def pass_or_fail(self) -> bool:
        """Whether its verdicts are only those two, so that a lenient judge changes just a few."""

    def share_of_scale(self, reply: Reply, stored: Reply) -> float | None:
        """A judge's verdict from 0 to 1, read as `stored` is; or None if the reply holds none."""

    def follow_up(self, request: Request, reply: Reply, stored: Reply) -> Request | None:
        """What asks for the verdict alone after that reply, if the mode of `stored` does so."""


class Model(ABC):
    # One for each conversation, which bounds the text in memory. Models at one endpoint share them.
    slots: asyncio.Semaphore
    free: bool = False  # Calls cost neither dollars nor a lease, as on a server that runs anyway.
    deferred: bool = False  # Replies come hours later, so callers should ask for much at once.
    gpu_seconds: float = 0.0  # Time on leased GPUs, summed over the GPUs.
    # The rest are known once it is identified.
    weights: str = ""  # Equal for equal weights under any two names. Empty if unknown.
    engine: str = ""  # What runs them, such as "vLLM 0.36.0".
    thinks: bool = False  # Its template, name or probes suggest that it thinks first.
    opens_thinking: bool | None = None  # Its chat template does so. None if we cannot see it.

    @abstractmethod
    async def identify(self, reader: VerdictReader | None = None) -> str:
        """A string that changes whenever the weights may have. Awaited before any call.

        A judge gets a `reader`, since its grades may be the only sign that it has changed.
        """

    @abstractmethod
    async def __call__(self, request: Request) -> Reply: ...

    async def check(self) -> None:  # noqa: B027
        """Raise if no call could succeed, at next to no cost."""

    async def confirm(self) -> None:  # noqa: B027
        """Raise if the replies so far may not be the identified weights'. More calls may come."""

    async def finish(self) -> None:  # noqa: B027
        """Like `confirm`, but thorough, and it frees the model's GPUs until any later call."""

    def trusts(self, ref: CallRef, at: float) -> bool:
        """Whether a reply that was stored under this identity, at this time, may be used."""
        return True

    def count_reused(self, at: float) -> None:  # noqa: B027
        """A reply that this run stored at that time, perhaps for another label, is used again."""

    async def try_logprobs(self, request: Request) -> Reply | bool:
        """The reply to this tiny request, or without one, whether the model gives logprobs."""
        with suppress(Refused):
            return await self(request)
        return False

    def expect(self, calls: int) -> None:  # noqa: B027
        """About this many more calls are coming."""

    @property
    def resume_revision(self) -> str:
        """The #REV that resumes an unfinished run, where the server cannot say."""
        return ""

    @property
    def overhead(self) -> Usage:
        """What checks and probes were billed."""
        return NOTHING

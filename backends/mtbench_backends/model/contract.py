"""A model: a backend that knows which weights it is."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Place, Reply, Request, Usage
from mtbench_backends.errors import Refused


class LogprobsCheck(NamedTuple):
    request: Request
    passes: Callable[[Reply], bool]


def _has_logprobs(reply: Reply) -> bool:
    """A model that begins by thinking has no verdict in its first token."""
    return bool(reply.tokens) and reply.text.lstrip()[:1] not in ("", "<")


ANY_LOGPROBS = LogprobsCheck(
    Request([{"role": "user", "content": "Reply with A or B."}], 0.0, 1, logprobs=5), _has_logprobs
)


class Model(ABC):
    # A caller holds a place here for each conversation, so the text in memory stays bounded.
    # Models behind one endpoint share it.
    room: asyncio.Semaphore
    # Time on leased GPUs so far, summed over the GPUs.
    gpu_seconds: float = 0.0
    # Whether a call costs neither dollars nor a lease, as on a server that is running anyway.
    free: bool = False
    # Whether replies come hours later, so that callers had better ask for much at once.
    deferred: bool = False
    # Known once it is identified. `weights` is equal for equal weights under any two names, and
    # is empty where only the identity can say. `engine` is what runs them, such as "vLLM 0.36.0".
    weights: str = ""
    engine: str = ""
    thinks: bool = False  # A sign that it thinks first, once it is identified and checked.
    opens_thinking: bool | None = None  # Whether its chat template does. None if we cannot see it.
    # The #REV that resumes an unfinished run for free, where the server itself cannot say.
    revision: str = ""

    @abstractmethod
    async def identify(self) -> str:
        """A string that changes whenever the weights may have. Awaited before any call."""

    @abstractmethod
    async def __call__(self, request: Request) -> Reply: ...

    async def likely_identity(self) -> str:
        """For estimates, which must ask nothing again and pay for nothing."""
        return await self.identify()

    async def confirm(self) -> None:  # noqa: B027
        """Raise if the replies so far may not be the identified weights'. More calls may come."""

    def trusts(self, place: Place, at: float) -> bool:
        """Whether a reply that was stored under this identity, at this time, may be used."""
        return True

    async def check(self) -> None:  # noqa: B027
        """Raise if no call could succeed, at next to no cost."""

    async def gives_logprobs(self, check: LogprobsCheck = ANY_LOGPROBS) -> bool:
        """Whether a reply's first token comes with logprobs. It may cost one tiny call."""
        try:
            return check.passes(await self(check.request))
        except Refused:
            return False

    def expect(self, calls: int) -> None:  # noqa: B027
        """About this many more calls are coming."""

    def estimate(self, usage: Usage, half_price: bool | None = None) -> Usage:
        """Calls and tokens, with the dollars and wall seconds that they would take, if known."""
        return replace(usage, dollars=None)

    @property
    def overhead(self) -> Usage:
        """What checks and probes were billed."""
        return NOTHING

    async def finish(self) -> None:  # noqa: B027
        """No more calls will come. Raises if the replies may not be the identified weights'."""

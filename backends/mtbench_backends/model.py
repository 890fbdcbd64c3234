"""A model: a backend that knows which weights it is, with the user's settings for it."""

import asyncio
from abc import ABC, abstractmethod
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Reply, Request, Usage

Count = Annotated[int, Meta(gt=0, le=10**12)]
Dollars = Annotated[float, Meta(ge=0, le=1e9)]

# The most sequences that vLLM batches by default, on its largest GPUs.
DEFAULT_CONCURRENCY = 1024


class ModelSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a user can set for one model."""

    # These change replies, so they are part of the journal's key.
    effort: str | None = None
    extra: dict[str, Any] = {}
    chat_template_kwargs: dict[str, Any] = {}

    # These do not.
    key_env: str | None = None
    concurrency: Count | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None  # Seconds for one attempt.
    wait: Annotated[float, Meta(ge=0, le=1e9)] | None = None  # For a server to come up.
    rpm: Count | None = None
    tpm: Count | None = None
    output_tpm: Count | None = None
    price: tuple[Dollars, Dollars] | None = None  # Per million input and output tokens.

    def affecting_replies(self) -> dict[str, Any]:
        names = ("effort", "extra", "chat_template_kwargs")
        return {name: value for name in names if (value := getattr(self, name))}


class Model(ABC):
    # A caller holds a place here for each conversation, so the text in memory stays bounded.
    # Models behind one endpoint share it.
    room: asyncio.Semaphore
    # Time on leased GPUs so far, summed over the GPUs.
    gpu_seconds: float = 0.0
    # Whether a call costs neither dollars nor a lease, as on a server that is running anyway.
    free: bool = False

    @abstractmethod
    async def identify(self) -> str:
        """A string that changes whenever the weights may have. Awaited before any call."""

    @abstractmethod
    async def __call__(self, request: Request) -> Reply: ...

    async def check(self) -> None:  # noqa: B027
        """Raise if no call could succeed, at next to no cost."""

    def expect(self, calls: int) -> None:  # noqa: B027
        """About this many more calls are coming."""

    def estimate(self, usage: Usage) -> Usage:
        """Calls and tokens, with the dollars and wall seconds that they would take, if known."""
        return replace(usage, dollars=None)

    @property
    def overhead(self) -> Usage:
        """What checks and probes were billed."""
        return NOTHING

    async def finish(self) -> None:  # noqa: B027
        """No more calls will come. Raises if the replies may not be the identified weights'."""

"""What the layers pass down: one request, and what has happened to it so far."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from mtbench_backends.calls import NOTHING, Reply, Request, Usage
from mtbench_backends.errors import Unavailable, UsageError
from mtbench_backends.pacing.line import Rank


class Stop:
    """Set once no call to a model can succeed, so that those still waiting fail unsent."""

    def __init__(self) -> None:
        self._error: UsageError | Unavailable | None = None
        self._event = asyncio.Event()

    def set(self, error: UsageError | Unavailable) -> None:
        self._error = self._error or error
        self._event.set()

    def check(self) -> None:
        if self._error:
            raise type(self._error)(str(self._error))

    async def sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()
        self.check()


class Call(Struct):
    request: Request
    stop: Stop
    # Its place in every line. A retry keeps it, so results arrive in order.
    rank: Rank
    # The output cap to send, and a way to lower it, asked at the last moment.
    cap: int
    fit: Callable[["Call"], int] | None = None
    # Send no cap, as the context is known to end first.
    to_context_end: bool = False
    probe: bool = False
    alone: bool = False  # A probe for which the server has been cleared.
    # Keeps a probe out of vLLM's prefix cache, whose entries carry the noise of their batch.
    salt: str = ""
    paid: Usage = NOTHING
    # From the latest attempt.
    headers: Mapping[str, str] = {}
    thought: bool = False

    @property
    def characters(self) -> int:
        return sum([len(message["content"]) for message in self.request.messages])


Send = Callable[[Call], Awaitable[Reply]]

"""Ending every wait for a model at once."""

import asyncio
import contextlib

from mtbench_backends.errors import Unavailable, UsageError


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

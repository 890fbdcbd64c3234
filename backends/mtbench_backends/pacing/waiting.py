"""What calls wait on: a semaphore with priorities, and a signal that ends every wait at once."""

import asyncio
import contextlib
import heapq
import itertools
import math

from mtbench_backends.errors import Unavailable, UsageError

# A priority, then the order of arrival.
Rank = tuple[float, int]
FIRST: Rank = (-math.inf, 0)


class PrioritySemaphore:
    """A semaphore that serves the lowest rank first, and whose size can change."""

    def __init__(self, slots: float) -> None:
        self.taken = 0
        self._slots = slots
        self._waiting: list[tuple[Rank, int, asyncio.Future[None]]] = []
        self._tiebreak = itertools.count()

    def __len__(self) -> int:
        return len(self._waiting)

    async def enter(self, rank: Rank) -> None:
        if self.taken < self._slots:
            self.taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (rank, next(self._tiebreak), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # It was given a slot at the same moment.
                self.leave()
            raise

    def leave(self) -> None:
        self.taken -= 1
        if self._waiting:
            self.resize(self._slots)

    def resize(self, slots: float) -> None:
        self._slots = slots
        while self._waiting and self.taken < slots:
            turn = heapq.heappop(self._waiting)[-1]
            if not turn.done():
                self.taken += 1
                turn.set_result(None)


class StopSignal:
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

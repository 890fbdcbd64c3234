"""How long a reply takes."""

import asyncio
import heapq
import itertools
from dataclasses import dataclass
from typing import Protocol


class Pace(Protocol):
    async def generate(self, tokens: int) -> None:
        """Return when a reply of this length is finished."""


class Instant:
    async def generate(self, tokens: int) -> None:
        return


@dataclass
class Hosted:
    """A provider's model, whose speed does not depend on one customer's load."""

    first_token_seconds: float = 0.5
    tokens_per_second: float = 70

    async def generate(self, tokens: int) -> None:
        await asyncio.sleep(self.first_token_seconds + tokens / self.tokens_per_second)


class BatchedEngine:
    """Continuous batching: each step gives every running sequence one token.

    Steps are counted, not run. The engine wakes only when a sequence joins or leaves, so it costs
    almost no CPU.
    """

    def __init__(
        self,
        step_seconds: float = 0.007,
        sequence_seconds: float = 0.00004,
        max_sequences: int = 256,
    ) -> None:
        self._step_seconds = step_seconds
        self._sequence_seconds = sequence_seconds
        self._slots = asyncio.Semaphore(max_sequences)
        self._running: list[tuple[float, int, asyncio.Future[None]]] = []  # a heap, by last step
        self._arrivals = itertools.count()
        self._steps = 0.0
        self._counted_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def generate(self, tokens: int) -> None:
        async with self._slots:
            finished = asyncio.get_running_loop().create_future()
            self._catch_up()
            sequence = (self._steps + tokens, next(self._arrivals), finished)
            heapq.heappush(self._running, sequence)
            self._schedule()
            try:
                await finished
            except asyncio.CancelledError:  # the client hung up, which aborts its sequence
                self._catch_up()
                self._running = sorted(other for other in self._running if other is not sequence)
                self._schedule()
                raise

    def _step(self) -> float:
        return self._step_seconds + self._sequence_seconds * len(self._running)

    def _catch_up(self) -> None:
        now = asyncio.get_running_loop().time()
        if self._running:
            self._steps += (now - self._counted_at) / self._step()
        self._counted_at = now
        while self._running and self._running[0][0] <= self._steps:
            finished = heapq.heappop(self._running)[2]
            if not finished.done():
                finished.set_result(None)

    def _schedule(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._running:
            wait = (self._running[0][0] - self._steps) * self._step()
            self._timer = asyncio.get_running_loop().call_later(wait, self._wake)

    def _wake(self) -> None:
        self._catch_up()
        self._schedule()

"""The attempts in flight at one endpoint: fewer when it is overloaded, none while it is probed."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mtbench_backends.calls import Usage
from mtbench_backends.pacing.line import Rank, WaitingLine
from mtbench_backends.wire.failures import Lost, Overloaded, RateLimited, SharedContext, TimedOut

# Fewer failures in a row than this are taken for strays.
_STREAK = 4
# A new connection costs more than a call, so places are added in steps, and only while the ones
# that we have are slow to come free. A real model has a thousand within a fifth of a second.
_STEP = 32
_STEP_SECONDS = 0.005


class Traffic:
    def __init__(self, *, limits_concurrency: bool) -> None:
        self.losses = 0
        self._limits_concurrency = limits_concurrency
        self._line = WaitingLine(_STEP)
        self._opened = _STEP
        self._finished = 0
        self._widening = False
        self._bearable = math.inf
        self._successes = 0  # Since it was last overloaded.
        self._streak = 0
        self._alone = asyncio.Lock()
        self._quiet = asyncio.Event()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        try:
            async with self._alone:
                self._resize()
                while self._line.taken:
                    self._quiet.clear()
                    await self._quiet.wait()
                yield
        finally:
            # By then the next caller has the lock, so all who wait for it share one lull.
            asyncio.get_running_loop().call_soon(self._resize)

    async def enter(self, rank: Rank) -> int:
        """Wait for a place, and say how many are taken."""
        if self._line.taken >= self._opened and not self._widening:
            self._widen_later()
        await self._line.enter(rank)
        return self._line.taken

    def leave(self, crowd: int, outcome: Usage | BaseException) -> None:
        # It bears the others. If it turns everyone away, it is down rather than busy.
        others = self._line.taken - 1 or math.inf
        match outcome:
            case Usage():
                self._streak = 0
                self._successes += 1
                if self._bearable < math.inf:
                    self._resize()
            case Lost():
                self.losses += 1
            case SharedContext():
                self._bearable, self._successes = max(1, min(self._bearable, crowd) // 2), 0
                self._resize()
            case Overloaded():
                self._overloaded(others)
            case RateLimited() if self._limits_concurrency:
                self._successes = 0
                self._overloaded(others)
            case TimedOut():
                self._overloaded(min(self._bearable, max(1, crowd // 2)))
        self._finished += 1
        self._line.leave()
        if not self._line.taken:
            self._quiet.set()

    def _overloaded(self, bearable: float) -> None:
        self._streak += 1
        if self._streak >= _STREAK:
            self._bearable, self._successes = bearable, 0
        self._resize()

    def _widen_later(self) -> None:
        self._widening, self._finished = True, 0
        asyncio.get_running_loop().call_later(_STEP_SECONDS, self._widen)

    def _widen(self) -> None:
        self._widening = False
        if len(self._line) and self._line.taken >= self._opened:
            if self._finished < self._opened / 4:
                self._opened += _STEP
            self._resize()

    def _resize(self) -> None:
        # Try for more, slowly at first and then ever faster.
        patience = 250 if self._limits_concurrency else 30
        places = self._bearable + self._successes**2 // patience**2
        self._line.resize(0 if self._alone.locked() else min(places, self._opened))
        if len(self._line) and self._line.taken >= self._opened and not self._widening:
            self._widen_later()

"""The attempts in flight at one endpoint: fewer when it is overloaded, none while it is probed."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from mtbench_backends.calls import Reply
from mtbench_backends.errors import Error
from mtbench_backends.pacing.line import Line
from mtbench_backends.wire.call import Call, Send
from mtbench_backends.wire.failures import Lost, Overloaded, RateLimited, TimedOut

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
        self._line = Line(_STEP)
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

    async def attempt(self, send: Send, call: Call, ready: Callable[[], bool]) -> Reply | None:
        """Send in turn, unless the model has stopped being `ready` by then."""
        if self._line.taken >= self._opened and not self._widening:
            self._widen_later()
        await self._line.enter(call.rank)
        crowd = self._line.taken
        try:
            if not ready():
                return None
            reply = await send(call)
        except Lost:
            self.losses += 1
            raise
        except Overloaded:
            # It bears the others. If it turns everyone away, it is down rather than busy.
            self._overloaded(self._line.taken - 1 or math.inf)
            raise
        except RateLimited:
            if self._limits_concurrency:
                self._successes = 0
                self._overloaded(self._line.taken - 1 or math.inf)
            raise
        except TimedOut:
            self._overloaded(min(self._bearable, max(1, crowd // 2)))
            raise
        else:
            self._streak = 0
            self._successes += 1
            self._resize()
            return reply
        finally:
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


class Reconnection:
    """Holds one model's attempts back after a lost connection, until `hook` has passed it."""

    def __init__(self, traffic: Traffic, send: Send) -> None:
        self.hook: Callable[[], Awaitable[None]] | None = None
        self._traffic = traffic
        self._send = send
        self._losses_seen = traffic.losses
        self._lock = asyncio.Lock()
        self._failure: Error | None = None

    async def send(self, call: Call) -> Reply:
        if call.probe:
            reply = await (self._send(call) if call.alone else self._in_turn(call))
            if not self._lock.locked():  # These weights are being identified anyway.
                self._losses_seen = self._traffic.losses
            return reply
        while True:
            if not self._ready():
                await self._run_hook()
            if sent := await self._traffic.attempt(self._send, call, self._ready):
                return sent

    async def _in_turn(self, call: Call) -> Reply:
        reply = await self._traffic.attempt(self._send, call, lambda: True)
        assert reply
        return reply

    def _ready(self) -> bool:
        return not self._failure and (not self.hook or self._losses_seen == self._traffic.losses)

    async def _run_hook(self) -> None:
        async with self._lock:
            if self._failure:
                raise self._failure.with_traceback(None)
            if self.hook and not self._ready():
                try:
                    await self.hook()
                except Error as error:
                    self._failure = error
                    raise
                self._losses_seen = self._traffic.losses

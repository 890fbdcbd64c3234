"""How many attempts may be in flight: at one server, by its load, and in all, by open files."""

import asyncio
import math
import os
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mtbench_backends.calls import Usage
from mtbench_backends.pacing.waiting import PrioritySemaphore, Rank
from mtbench_backends.wire.failures import Lost, Overloaded, RateLimited, SharedContext, TimedOut

# Fewer failures in a row than this are taken for chance, and do not lower the concurrency.
_STREAK = 4
# A new connection costs more than a call, so slots are added in steps, and only while the ones
# that we have are slow to come free. With a real model, a thousand open in a fifth of a second.
_STEP = 32
_STEP_SECONDS = 0.005

# Idle connections are open files too, and aiohttp has no limit on them. With fewer sockets than
# this, those to one server could crowd out the calls to another, so each is closed after its call.
KEEP_ALIVE_FROM = 6000
_WANTED_OPEN_FILES = 65_536
# Of the free descriptors. The rest are for the run folder, name lookups and launched servers.
_SHARE_FOR_CALLS = 0.75


class Traffic:
    """The attempts in flight at one endpoint: fewer when it is overloaded, none in a probe."""

    def __init__(self, *, limits_concurrency: bool) -> None:
        self.lost_connections = 0
        self._limits_concurrency = limits_concurrency
        self._slots = PrioritySemaphore(_STEP)
        self._ramp_limit = _STEP
        self._finished = 0
        self._ramping: asyncio.Task[None] | None = None
        self._capacity = math.inf
        self._successes = 0  # Since the server was last overloaded.
        self._streak = 0
        self._alone = asyncio.Lock()
        self._probers = 0  # With those that wait for the lock, so that queued probes share a pause.
        self._idle = asyncio.Event()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Wait until no attempt is in flight, and hold new ones back until the block ends."""
        self._probers += 1
        try:
            self._resize()
            async with self._alone:
                while self._slots.taken:
                    self._idle.clear()
                    await self._idle.wait()
                yield
        finally:
            self._probers -= 1
            self._resize()

    async def enter(self, rank: Rank) -> int:
        """Wait for a slot, and give the number of attempts then in flight."""
        if self._slots.taken >= self._ramp_limit:
            self._start_ramp()
        await self._slots.enter(rank)
        return self._slots.taken

    def leave(self, in_flight: int, outcome: Usage | BaseException) -> None:
        # A server that turns this call away can still take the others in flight. With no others
        # it is down rather than busy, which says nothing about its capacity.
        others = self._slots.taken - 1 or math.inf
        match outcome:
            case Usage():
                self._streak = 0
                self._successes += 1
                if self._capacity < math.inf:
                    self._resize()
            case Lost():
                self.lost_connections += 1
            case SharedContext():
                self._capacity, self._successes = max(1, min(self._capacity, in_flight) // 2), 0
                self._resize()
            case Overloaded():
                self._overloaded(others)
            case RateLimited() if self._limits_concurrency:
                self._successes = 0
                self._overloaded(others)
            case TimedOut():
                self._overloaded(min(self._capacity, max(1, in_flight // 2)))
        self._finished += 1
        self._slots.leave()
        if not self._slots.taken:
            self._idle.set()

    def _overloaded(self, capacity: float) -> None:
        self._streak += 1
        if self._streak >= _STREAK:
            self._capacity, self._successes = capacity, 0
        self._resize()

    @property
    def _waits_for_ramp(self) -> bool:
        return len(self._slots) > 0 and self._slots.taken >= self._ramp_limit

    def _start_ramp(self) -> None:
        if not self._ramping or self._ramping.done():
            self._ramping = asyncio.create_task(self._ramp_up())

    async def _ramp_up(self) -> None:
        while True:
            self._finished = 0
            await asyncio.sleep(_STEP_SECONDS)
            if not self._waits_for_ramp:
                return
            if self._finished < self._ramp_limit / 4:
                self._ramp_limit += _STEP
            self._resize()

    def _resize(self) -> None:
        # After an overload, successes add slots again: slowly at first and then ever faster.
        patience = 250 if self._limits_concurrency else 30
        slots = self._capacity + self._successes**2 // patience**2
        self._slots.resize(0 if self._probers else min(slots, self._ramp_limit))
        if self._waits_for_ramp:
            self._start_ramp()


def raise_socket_limit() -> int:
    """Lift the soft limit on open files, usually 1,024, and give how many calls it allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_OPEN_FILES)
    if soft == resource.RLIM_INFINITY:
        soft = wanted
    elif soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    with suppress(OSError):
        soft -= len(os.listdir("/dev/fd"))  # noqa: PTH208  A trainer may hold hundreds.
    return max(1, int(soft * _SHARE_FOR_CALLS))

"""Which model gets which GPUs, and when.

Waiters are served in order of creation. A holder that has no call in flight gives way to a waiter,
so models that call each other in turn cannot deadlock, however few GPUs there are.
"""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from mtbench_backends.activity import Activity
from mtbench_backends.errors import Error, Unavailable
from mtbench_backends.serving.blueprint import Blueprint
from mtbench_backends.serving.host import Host, Hosts
from mtbench_backends.serving.loader import Loader
from mtbench_backends.serving.server import OwnServer
from mtbench_backends.serving.slot import Slot

GRACE_SECONDS = 0.5  # Without a call for this long, a holder gives way to a waiter.
IDLE_SECONDS = 30.0  # Without any call for this long, every holder lets go.
NO_GPU_SECONDS = 900.0
_NO_HOST_MEMORY_SECONDS = 60.0
_TICK_SECONDS = 0.05


@dataclass(frozen=True, eq=False)
class Lease:
    slot: Slot
    server: asyncio.Task[OwnServer]
    loaded_for: "Claim"  # Another, where adapters share the server.


@dataclass(eq=False)
class Claim:
    """One model's standing with the scheduler."""

    order: int
    label: str
    judge: bool
    start_seconds: float
    calls: int = 0  # Including those that wait for the lease.
    last_call: float = 0.0

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            self.last_call = time.monotonic()


class Leases:
    def __init__(
        self, hosts: Hosts, loader: Loader, activity: Activity, linger_seconds: float
    ) -> None:
        self.held_seconds = 0.0  # Summed over the hosts, like the next.
        self.generating_seconds = 0.0
        self.gpu_seconds: dict[Claim, float] = defaultdict(float)
        self._hosts, self._loader, self._activity = hosts, loader, activity
        self._linger_seconds = linger_seconds
        self._slots: dict[Slot, float] = {}  # With when each last had a holder.
        self._held: dict[Claim, Lease] = {}
        self._waiting: dict[Claim, tuple[Blueprint, asyncio.Future[Lease]]] = {}
        self._expected: dict[Claim, float] = {}  # Until when each is likely to ask.
        self._ticking: asyncio.Task[None] | None = None
        self._acquiring: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._counted_at = time.monotonic()
        self._no_host: Error | None = None
        self._no_host_until = 0.0

    async def lease(self, claim: Claim, blueprint: Blueprint) -> Lease:
        self._ticking = self._ticking or asyncio.create_task(self._tick())
        if (lease := self._held.get(claim)) and lease.slot.broken:
            self._retire(lease.slot)
        elif lease:
            return lease
        if self._no_host and not self._slots and time.monotonic() < self._no_host_until:
            # Or each checkpoint in turn would sit through the same long wait.
            self._no_host_until = time.monotonic() + _NO_HOST_MEMORY_SECONDS
            raise self._no_host
        if claim not in self._waiting:
            self._expected.pop(claim, None)
            self._waiting[claim] = blueprint, asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_soon(self._assign)
        return await asyncio.shield(self._waiting[claim][1])

    def release(self, claim: Claim) -> None:
        self._count_time()
        self._expected.pop(claim, None)
        if self._held.pop(claim, None):
            self._assign()

    def expect(self, claim: Claim, seconds: float) -> None:
        """A model is being prepared, so a server is worth keeping for it."""
        if not claim.judge:
            self._expected[claim] = time.monotonic() + seconds

    def has_enough_ahead(self) -> bool:
        """Whether each GPU already has a prepared checkpoint to go on with."""
        now = time.monotonic()
        ahead = sum(now < until <= now + GRACE_SECONDS for until in self._expected.values())
        ahead += sum(not claim.judge for claim in self._waiting)
        return ahead >= max(1, len(self._slots))

    async def close(self) -> None:
        self._count_time()
        for _, granted in self._waiting.values():
            granted.cancel()
        self._waiting.clear()
        self._held.clear()
        for task in filter(None, (self._ticking, self._acquiring)):
            task.cancel()
            self._tasks.add(task)
        for slot in list(self._slots):
            self._retire(slot)
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            await self._hosts.close()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._assign()

    def _assign(self) -> None:
        self._count_time()
        now = time.monotonic()
        self._expected = {claim: until for claim, until in self._expected.items() if until > now}
        for slot in [slot for slot in self._slots if slot.broken]:
            self._retire(slot)
        for claim in [claim for claim in self._waiting if not claim.calls]:
            self._waiting.pop(claim)[1].cancel()
        for claim in [claim for claim in self._held if self._should_let_go(claim, now)]:
            del self._held[claim]

        # On one group the judge takes its turn after the answers. On several it has its own.
        judge_last = len(self._slots) < 2
        unserved = False
        for claim in sorted(self._waiting, key=lambda c: (c.judge == judge_last, c.order)):
            deferred = claim.judge and judge_last and self._expected and self._free_slots()
            if not deferred and not self._grant(claim):
                unserved = True

        if unserved and not self._acquiring:
            self._acquiring = asyncio.create_task(self._acquire())
        if self._acquiring and not self._waiting:
            self._acquiring.cancel()
            self._keep(self._acquiring)
            self._acquiring = None
        if not (self._waiting or self._expected):
            for slot in self._free_slots():
                if now - self._slots[slot] > self._linger_seconds:
                    self._retire(slot)

    def _should_let_go(self, claim: Claim, now: float) -> bool:
        if claim.calls or now - claim.last_call < GRACE_SECONDS:
            return False
        # While answers are being written elsewhere, more work for the judge is on its way.
        if claim.judge and any(not c.judge for c in (*self._held, *self._waiting, *self._expected)):
            judges = {lease.slot for holder, lease in self._held.items() if holder.judge}
            if len(judges) < len(self._slots):
                return False
        return bool(self._waiting) or all(
            not other.calls and now - other.last_call > IDLE_SECONDS for other in self._held
        )

    def _grant(self, claim: Claim) -> bool:
        blueprint, granted = self._waiting[claim]
        if (lease := self._seat_for(claim, blueprint)) is None:
            if not (free := self._free_slots()):
                return False
            slot = max(free, key=lambda slot: _likeness(slot.blueprint, blueprint))
            lease = Lease(slot, slot.load(blueprint, claim.label, claim.start_seconds), claim)
        self._held[claim] = lease
        del self._waiting[claim]
        granted.set_result(lease)
        return True

    def _seat_for(self, claim: Claim, blueprint: Blueprint) -> Lease | None:
        """A lease to share: an adapter's on the same base, or a self-judging model's own."""
        for lease in self._held.values():
            if lease.slot.blueprint and lease.slot.blueprint.loaded == blueprint.loaded:
                holders = (other for other, held in self._held.items() if held is lease)
                if sum(other.judge == claim.judge for other in holders) < blueprint.seats:
                    return lease
        return None

    def _free_slots(self) -> list[Slot]:
        taken = {lease.slot for lease in self._held.values()}
        return [slot for slot in self._slots if slot not in taken]

    async def _acquire(self) -> None:
        try:
            with contextlib.nullcontext() if self._slots else self._activity.waiting_for("a GPU"):
                host = await self._next_host()
            self._count_time()
            self._slots[Slot(host, self._loader)] = time.monotonic()
        except Error as error:
            self._no_host, self._no_host_until = error, time.monotonic() + _NO_HOST_MEMORY_SECONDS
            for _, granted in self._waiting.values():
                granted.set_exception(error)
            self._waiting.clear()
        self._acquiring = None
        self._assign()

    async def _next_host(self) -> Host:
        while True:
            had_none = not self._slots
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(NO_GPU_SECONDS):
                    return await self._hosts.acquire()
            if had_none:
                raise Unavailable(f"no GPU became free in {NO_GPU_SECONDS:g} s")

    def _retire(self, slot: Slot) -> None:
        slot.give_up()
        del self._slots[slot]
        self._held = {claim: held for claim, held in self._held.items() if held.slot is not slot}
        self._keep(asyncio.create_task(slot.close()))

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _count_time(self) -> None:
        now = time.monotonic()
        seconds, self._counted_at = now - self._counted_at, now
        for slot in self._slots:
            holders = [claim for claim, lease in self._held.items() if lease.slot is slot]
            for claim in holders:
                self.gpu_seconds[claim] += seconds * slot.host.gpus / len(holders)
                self._slots[slot] = now
            self.held_seconds += seconds
            self.generating_seconds += seconds if slot.is_generating else 0.0


def _likeness(loaded: Blueprint | None, wanted: Blueprint) -> int:
    """Best a server that needs no change, then a swap, then a host with no server to lose."""
    if loaded is None:
        return 1
    return 3 if loaded.loaded == wanted.loaded else 2 if loaded.family == wanted.family else 0

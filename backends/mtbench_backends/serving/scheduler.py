"""Which model gets which GPUs, and when.

Waiting models are served in order of creation. A model that holds a lease but has no call in flight
gives way to one that waits, so models that call each other in turn cannot deadlock, however few
GPUs there are. No model takes the GPUs that an earlier one waits for, so small models cannot starve
a large one.
"""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass

from mtbench_backends.activity import Activity
from mtbench_backends.errors import Error, Transient, Unavailable
from mtbench_backends.serving.host import Host, Hosts
from mtbench_backends.serving.loader import Loader
from mtbench_backends.serving.server import EngineServer
from mtbench_backends.serving.spec import ServerSpec

GRACE_SECONDS = 0.5  # After this long without a call, a model gives way to one that waits.
IDLE_SECONDS = 30.0  # After this long without any call, every lease is released.
NO_GPU_SECONDS = 900.0
_REMEMBER_NO_HOST_SECONDS = 60.0
_TICK_SECONDS = 0.05

# A failed load returns its error. If it raised, asyncio would log that once every caller had left.
Loading = asyncio.Task[EngineServer | Error]


class HeldHost:
    """A host that we hold, and the server that runs on it."""

    def __init__(self, host: Host, size: int, loader: Loader) -> None:
        self.node, self.gpus = host.node, host.gpus
        self.size = size  # The GPUs that were asked for. A machine with none has a host even so.
        self.spec: ServerSpec | None = None  # Of the latest load, finished or not.
        self.broken = False
        self._calls: set[asyncio.Timeout] = set()
        self._host, self._loader = host, loader
        self._server: EngineServer | None = None
        self._loading: Loading | None = None

    def load(self, spec: ServerSpec, label: str, seconds: float) -> Loading:
        """The load goes on if its caller leaves, so the server is never left half changed."""
        self.spec = spec
        self._loading = asyncio.create_task(self._load(spec, label, seconds, self._loading))
        return self._loading

    @property
    def is_generating(self) -> bool:
        return bool(self._calls)

    @contextlib.asynccontextmanager
    async def generating(self) -> AsyncIterator[None]:
        """Wrap one call, so that `give_up` can end it: a dying server may leave it open."""
        try:
            async with asyncio.timeout(None) as call:
                self._calls.add(call)
                try:
                    yield
                finally:
                    self._calls.discard(call)
        except TimeoutError:
            raise Transient("its server was stopped before it replied") from None

    def give_up(self) -> None:
        """End the calls in flight. The scheduler then closes this host."""
        self.broken = True
        while self._calls:
            self._calls.pop().reschedule(0)

    async def close(self) -> None:
        try:
            if self._loading:
                self._loading.cancel()
                await asyncio.wait([self._loading])
        finally:
            await self._host.release()

    async def _load(
        self, spec: ServerSpec, label: str, seconds: float, earlier: Loading | None
    ) -> EngineServer | Error:
        if earlier:
            await earlier
        try:
            return await self._replace_server(spec, label, seconds)
        except Error as error:
            return error

    async def _replace_server(self, spec: ServerSpec, label: str, seconds: float) -> EngineServer:
        spec.contents.check_unchanged()  # Do not lose a good server to bad files.
        self._loader.raise_if_start_would_fail(spec)
        running, self._server = self._server, None
        try:
            server = await self._loader.load(self._host, running, spec, label, seconds)
            spec.contents.check_unchanged()
        except Error:
            self.give_up()
            spec.contents.check_unchanged()  # A deleted file explains more than the engine's error.
            raise
        self._server = server
        return server


@dataclass(frozen=True, eq=False)
class Lease:
    """The right to call one server, which may still be starting."""

    host: HeldHost
    server: Loading
    loaded_for: "GpuClient"  # Where adapters share the server, the first of them.


@dataclass(eq=False)
class GpuClient:
    """One model as the scheduler sees it: its place in the order, and whether it is busy."""

    order: int
    label: str
    judge: bool
    size: int  # The GPUs of its server.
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


class GpuScheduler:
    """Grants leases on the hosts that it holds, and acquires more while models wait."""

    def __init__(
        self, hosts: Hosts, loader: Loader, activity: Activity, linger_seconds: float
    ) -> None:
        self.held_seconds = 0.0  # This and `generating_seconds` are summed over the hosts.
        self.generating_seconds = 0.0
        self.gpu_seconds: dict[GpuClient, float] = defaultdict(float)
        self._hosts, self._loader, self._activity = hosts, loader, activity
        self._linger_seconds = linger_seconds
        self._held_hosts: dict[HeldHost, float] = {}  # With when each last had a holder.
        self._leases: dict[GpuClient, Lease] = {}
        self._waiting: dict[GpuClient, tuple[ServerSpec, asyncio.Future[Lease]]] = {}
        self._expected: dict[GpuClient, float] = {}  # Until when each may ask for a lease.
        self._ticking: asyncio.Task[None] | None = None
        self._acquiring: dict[int, asyncio.Task[None]] = {}  # By size.
        self._most_held = 0  # GPUs at one time.
        self._tasks: set[asyncio.Task[None]] = set()
        self._counted_at = time.monotonic()
        self._no_host: dict[int, tuple[Error, float]] = {}  # By size: why, and when last raised.

    async def lease(self, client: GpuClient, spec: ServerSpec) -> Lease:
        self._ticking = self._ticking or asyncio.create_task(self._tick())
        if (lease := self._leases.get(client)) and lease.host.broken:
            self._retire(lease.host)
        elif lease:
            return lease
        if client.size in self._no_host and not self._held_hosts:
            error, raised_at = self._no_host[client.size]
            if time.monotonic() < raised_at + _REMEMBER_NO_HOST_SECONDS:
                # Repeat the error, or each checkpoint in turn would sit through the same long wait.
                self._no_host[client.size] = error, time.monotonic()
                raise error
        if client not in self._waiting:
            self._expected.pop(client, None)
            self._waiting[client] = spec, asyncio.get_running_loop().create_future()
        _, granted = self._waiting[client]
        await asyncio.sleep(0)  # Models that ask at the same moment are then placed in order.
        self._assign()
        return await asyncio.shield(granted)

    def release(self, client: GpuClient) -> None:
        self._count_time()
        self._expected.pop(client, None)
        if self._leases.pop(client, None):
            self._assign()

    def expect(self, client: GpuClient, seconds: float) -> None:
        """A model is being prepared, so a server is worth keeping for it."""
        if not client.judge:
            self._expected[client] = time.monotonic() + seconds

    def has_enough_prepared(self) -> bool:
        """Whether each GPU already has a prepared checkpoint to go on with."""
        now = time.monotonic()
        ahead = sum(now < until <= now + GRACE_SECONDS for until in self._expected.values())
        ahead += sum(not client.judge for client in self._waiting)
        return ahead >= max(1, len(self._held_hosts))

    async def close(self) -> None:
        self._count_time()
        for _, granted in self._waiting.values():
            granted.cancel()
        self._waiting.clear()
        self._leases.clear()
        for task in filter(None, (self._ticking, *self._acquiring.values())):
            task.cancel()
            self._tasks.add(task)
        for host in list(self._held_hosts):
            self._retire(host)
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            await self._hosts.close()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._assign()

    def _assign(self) -> None:
        """Take back idle leases, grant what is free, and acquire or release hosts to match."""
        self._count_time()
        now = time.monotonic()
        self._expected = {client: until for client, until in self._expected.items() if until > now}
        for host in [host for host in self._held_hosts if host.broken]:
            self._retire(host)
        for client in [client for client in self._waiting if not client.calls]:
            self._waiting.pop(client)[1].cancel()
        for client in [client for client in self._leases if self._should_release(client, now)]:
            del self._leases[client]

        sizes = self._place_waiting()
        for size in sizes - self._acquiring.keys():
            self._acquiring[size] = asyncio.create_task(self._acquire(size))
        for size in self._acquiring.keys() - sizes:
            self._acquiring[size].cancel()
            self._track(self._acquiring.pop(size))
        # A candidate that still waits has no use for the free hosts, and may need their GPUs.
        if not self._expected or any(not client.judge for client in self._waiting):
            for host in self._free_hosts():
                if now - self._held_hosts[host] > self._linger_seconds:
                    self._retire(host)

    def _place_waiting(self) -> set[int]:
        """Grant leases in order, and set GPUs aside for the rest. Gives the sizes to acquire."""
        capacity = Counter(self._hosts.capacity) | _gpus_by_node(self._held_hosts)
        free_gpus = capacity - _gpus_by_node({lease.host for lease in self._leases.values()})
        judge_last = not self._judges_fit_beside_candidates()
        sizes, blocked_size = set[int](), 0
        for client in sorted(self._waiting, key=lambda c: (c.judge == judge_last, c.order)):
            size, spec = client.size, self._waiting[client][0]
            if client.judge and judge_last and self._expected and self._free_hosts():
                continue
            if size >= blocked_size and (lease := self._lease_to_share(client, spec)):
                self._grant(client, lease)
            elif blocked_size:
                continue
            elif free := [h for h in self._free_hosts() if h.size == size <= free_gpus[h.node]]:
                host = max(free, key=lambda host: _reuse_score(host.spec, spec))
                server = host.load(spec, client.label, client.start_seconds)
                self._grant(client, Lease(host, server, client))
                free_gpus[host.node] -= size
            else:
                sizes.add(size)
                if nodes := [node for node in free_gpus if free_gpus[node] >= size]:
                    unused = free_gpus - _gpus_by_node(self._free_hosts())
                    free_gpus[max(nodes, key=unused.__getitem__)] -= size
                elif size <= max(capacity.values(), default=0):  # It fits once others are done.
                    blocked_size = size
        for host in self._free_hosts():  # Stop the servers on GPUs that were set aside.
            if host.size > free_gpus[host.node]:
                self._retire(host)
            else:
                free_gpus[host.node] -= host.size
        return sizes

    def _judges_fit_beside_candidates(self) -> bool:
        """If so, they get GPUs of their own. If not, they take their turn after the answers."""
        clients = {*self._leases, *self._waiting, *self._expected}
        judges = sum(client.size for client in clients if client.judge)
        candidate = max((client.size for client in clients if not client.judge), default=0)
        return judges + candidate <= self._most_held

    def _should_release(self, client: GpuClient, now: float) -> bool:
        if client.calls or now - client.last_call < GRACE_SECONDS:
            return False
        # While answers are being written elsewhere, more work for the judge is on its way.
        if client.judge and any(
            not c.judge for c in (*self._leases, *self._waiting, *self._expected)
        ):
            judges = {lease.host for holder, lease in self._leases.items() if holder.judge}
            if len(judges) < len(self._held_hosts):
                return False
        return bool(self._waiting) or all(
            not other.calls and now - other.last_call > IDLE_SECONDS for other in self._leases
        )

    def _grant(self, client: GpuClient, lease: Lease) -> None:
        self._leases[client] = lease
        self._waiting.pop(client)[1].set_result(lease)

    def _lease_to_share(self, client: GpuClient, spec: ServerSpec) -> Lease | None:
        """A lease to share: an adapter's on the same base, or a self-judging model's own."""
        for lease in self._leases.values():
            if lease.host.spec and lease.host.spec.server_key == spec.server_key:
                holders = (other for other, held in self._leases.items() if held is lease)
                if sum(other.judge == client.judge for other in holders) < spec.models_per_server:
                    return lease
        return None

    def _free_hosts(self) -> list[HeldHost]:
        taken = {lease.host for lease in self._leases.values()}
        return [host for host in self._held_hosts if host not in taken]

    async def _acquire(self, size: int) -> None:
        try:
            waiting = self._activity.waiting_for("a GPU" if size == 1 else f"{size} GPUs")
            with contextlib.nullcontext() if self._held_hosts else waiting:
                host = await self._next_host(size)
            self._count_time()
            self._held_hosts[HeldHost(host, size, self._loader)] = time.monotonic()
            self._most_held = max(self._most_held, _gpus_by_node(self._held_hosts).total())
        except Error as error:
            self._no_host[size] = error, time.monotonic()
            for client in [client for client in self._waiting if client.size == size]:
                self._waiting.pop(client)[1].set_exception(error)
        self._acquiring.pop(size, None)
        self._assign()

    async def _next_host(self, size: int) -> Host:
        while True:
            had_none = not self._held_hosts
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(NO_GPU_SECONDS):
                    return await self._hosts.acquire(size)
            if had_none:
                wanted = "GPU" if size == 1 else f"group of {size} GPUs"
                raise Unavailable(
                    f"no {wanted} became free in {NO_GPU_SECONDS:g} s. Run the command again "
                    "when the jobs that use the GPUs have ended."
                )

    def _retire(self, host: HeldHost) -> None:
        host.give_up()
        del self._held_hosts[host]
        self._leases = {
            client: lease for client, lease in self._leases.items() if lease.host is not host
        }
        self._track(asyncio.create_task(host.close()))

    def _track(self, task: asyncio.Task[None]) -> None:
        """Keep a task for `close` to wait for."""
        self._tasks = {each for each in self._tasks if not each.done()} | {task}

    def _count_time(self) -> None:
        now = time.monotonic()
        seconds, self._counted_at = now - self._counted_at, now
        for host in self._held_hosts:
            holders = [client for client, lease in self._leases.items() if lease.host is host]
            for client in holders:
                self.gpu_seconds[client] += seconds * host.gpus / len(holders)
                self._held_hosts[host] = now
            self.held_seconds += seconds
            self.generating_seconds += seconds if host.is_generating else 0.0


def _gpus_by_node(hosts: Iterable[HeldHost]) -> Counter[str]:
    return Counter(host.node for host in hosts for _ in range(host.size))


def _reuse_score(loaded: ServerSpec | None, wanted: ServerSpec) -> int:
    """Highest for a server that needs no change, then for a swap, then for a host with none."""
    if loaded is None:
        return 1
    return (
        3
        if loaded.server_key == wanted.server_key
        else 2
        if loaded.swap_key == wanted.swap_key
        else 0
    )

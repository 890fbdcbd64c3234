"""A checkpoint as a model: it leases a server when called, and replaces one that dies."""

import asyncio
import time
from typing import NamedTuple

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Backend, Reply, Request
from mtbench_backends.errors import CALL_ERRORS, Error, Transient, Unavailable
from mtbench_backends.model import Model
from mtbench_backends.serving.blueprint import Blueprint
from mtbench_backends.serving.checkpoints import Checkpoint
from mtbench_backends.serving.leases import Claim, Lease, Leases
from mtbench_backends.serving.planner import Planner
from mtbench_backends.serving.server import FailedStart, Server
from mtbench_backends.settings import DEFAULT_CONCURRENCY, ModelSettings

RESTARTS = 2


class _Connection(NamedTuple):
    lease: Lease
    server: Server
    backend: Backend


class Served(Model):
    def __init__(
        self,
        checkpoint: Checkpoint,
        revision: str | None,
        settings: ModelSettings,
        claim: Claim,
        planner: Planner,
        leases: Leases,
        activity: Activity,
    ) -> None:
        self.room = asyncio.Semaphore(settings.concurrency or DEFAULT_CONCURRENCY)
        self._checkpoint, self._revision, self._settings = checkpoint, revision, settings
        self._claim, self._planner, self._leases, self._activity = claim, planner, leases, activity
        self._blueprint: Blueprint | None = None
        self._identifying = asyncio.Lock()
        self._connecting = asyncio.Lock()
        self._connection: _Connection | None = None
        self._lost: set[Lease] = set()
        self._failure: Error | None = None

    async def identify(self) -> str:
        return (await self._prepare()).identity

    async def check(self) -> None:
        await self._planner.check(self._checkpoint, self._claim)

    async def __call__(self, request: Request) -> Reply:
        self._claim.calls += 1
        try:
            while True:
                lease, server, backend = await self._connect()
                lease.slot.calls += 1
                try:
                    return await backend(request)
                except (Transient, Unavailable):
                    async with self._connecting:
                        if not lease.slot.broken and await server.is_healthy():
                            raise
                        if lease not in self._lost:
                            self._note_loss(lease, await server.last_words())
                finally:
                    lease.slot.calls -= 1
        finally:
            self._claim.calls -= 1
            self._claim.last_call = time.monotonic()

    async def finish(self) -> None:
        self._leases.release(self._claim)
        self.gpu_seconds = self._claim.gpu_seconds
        self._connection = None
        if self._blueprint:
            self._blueprint.contents.verify(loaded=True)

    async def _prepare(self) -> Blueprint:
        async with self._identifying:
            if self._blueprint is None:
                self._blueprint = await self._planner.plan(
                    self._checkpoint, self._revision, self._claim
                )
        return self._blueprint

    async def _connect(self) -> _Connection:
        async with self._connecting:
            while self._failure is None:
                try:
                    blueprint = await self._prepare()
                    lease = await self._leases.lease(self._claim, blueprint)
                    if self._connection and self._connection.lease is lease:
                        return self._connection
                    if connection := await self._open(lease, blueprint):
                        self._connection = connection
                        return connection
                except CALL_ERRORS as error:
                    self._failure = error
            self._leases.release(self._claim)
            raise type(self._failure)(str(self._failure))

    async def _open(self, lease: Lease, blueprint: Blueprint) -> _Connection | None:
        """None if the server was lost, and another is worth a try."""
        await asyncio.wait([lease.server])
        error = (
            Transient("it was stopped") if lease.server.cancelled() else lease.server.exception()
        )
        if error is None:
            server = lease.server.result()
            try:
                backend = await server.backend(blueprint, self._settings, self._claim.judge)
                return _Connection(lease, server, backend)
            except CALL_ERRORS:
                blueprint.contents.verify()
                if await server.is_healthy():
                    raise
                error = Transient(await server.last_words())
        own = lease.loaded_for is self._claim or isinstance(error, FailedStart)
        if own and not isinstance(error, Transient):
            raise error
        self._note_loss(lease, str(error))
        return None

    def _note_loss(self, lease: Lease, cause: str) -> None:
        lease.slot.broken = True
        self._lost.add(lease)
        if len(self._lost) > RESTARTS:
            self._failure = Unavailable(f"its server died {len(self._lost)} times: {cause}")
        else:
            self._activity.tell(f"Restarting the server of {self._claim.label}: {cause}")

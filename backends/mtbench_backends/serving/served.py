"""A checkpoint as a model: it leases a server when called, and replaces one that dies."""

import asyncio
from typing import NamedTuple

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply, Request
from mtbench_backends.errors import CALL_ERRORS, Error, Transient, Unavailable
from mtbench_backends.model.contract import ANY_LOGPROBS, LogprobsCheck, Model
from mtbench_backends.network import Network
from mtbench_backends.serving.blueprint import Blueprint
from mtbench_backends.serving.checkpoints import Checkpoint
from mtbench_backends.serving.connection import Connection
from mtbench_backends.serving.leases import Claim, Lease, Leases
from mtbench_backends.serving.planner import Planner
from mtbench_backends.serving.server import FailedStart
from mtbench_backends.settings import DEFAULT_CONCURRENCY, ModelSettings
from mtbench_backends.store.jsonl import digest

RESTARTS = 2


class Wanted(NamedTuple):
    checkpoint: Checkpoint
    revision: str | None
    settings: ModelSettings
    own_sampling: bool


class Served(Model):
    def __init__(
        self,
        wanted: Wanted,
        claim: Claim,
        planner: Planner,
        leases: Leases,
        network: Network,
        activity: Activity,
    ) -> None:
        self._checkpoint, self._revision, self._settings, self._own_sampling = wanted
        self.room = asyncio.Semaphore(self._settings.concurrency or DEFAULT_CONCURRENCY)
        self._claim, self._planner, self._leases = claim, planner, leases
        self._network, self._activity = network, activity
        self._blueprint: Blueprint | None = None
        self._identifying = asyncio.Lock()
        self._connecting = asyncio.Lock()
        self._connected: tuple[Lease, Connection] | None = None
        self._lost: set[Lease] = set()
        self._failure: Error | None = None

    async def identify(self) -> str:
        blueprint = await self._prepare()
        self.thinks, self.opens_thinking = blueprint.thinking.possible, blueprint.thinking.opened
        if self._own_sampling:
            return f"{blueprint.identity}:{digest(sorted(blueprint.contents.sampling.items()))}"
        return blueprint.identity

    async def gives_logprobs(self, check: LogprobsCheck = ANY_LOGPROBS) -> bool:
        blueprint = await self._prepare()
        return blueprint.engine == "vllm" and not blueprint.thinking.certain

    async def check(self) -> None:
        await self._planner.check(self._checkpoint, self._claim)

    async def __call__(self, request: Request) -> Reply:
        with self._claim.calling():
            while True:
                lease, connection = await self._connect()
                try:
                    return await lease.slot.ask(connection, request)
                except (Transient, Unavailable):
                    async with self._connecting:
                        if not lease.slot.broken and await connection.server.is_healthy():
                            raise
                        if lease not in self._lost:
                            self._note_loss(lease, await connection.server.last_words())

    async def finish(self) -> None:
        self._leases.release(self._claim)
        self.gpu_seconds = self._leases.gpu_seconds[self._claim]
        self._connected = None
        if self._blueprint:
            self._blueprint.contents.verify(loaded=True)

    async def _prepare(self) -> Blueprint:
        async with self._identifying:
            if self._blueprint is None:
                self._blueprint = await self._planner.plan(
                    self._checkpoint, self._revision, self._settings, self._claim
                )
        return self._blueprint

    async def _connect(self) -> tuple[Lease, Connection]:
        async with self._connecting:
            while self._failure is None:
                try:
                    blueprint = await self._prepare()
                    lease = await self._leases.lease(self._claim, blueprint)
                    if self._connected and self._connected[0] is lease:
                        return self._connected
                    if connection := await self._open(lease, blueprint):
                        self._connected, self.engine = (lease, connection), connection.server.engine
                        return self._connected
                except CALL_ERRORS as error:
                    self._failure = error
            self._leases.release(self._claim)
            raise type(self._failure)(str(self._failure))

    async def _open(self, lease: Lease, blueprint: Blueprint) -> Connection | None:
        """None if the server was lost, and another is worth a try."""
        await asyncio.wait([lease.server])
        error = (
            Transient("it was stopped") if lease.server.cancelled() else lease.server.exception()
        )
        if error is None:
            server = lease.server.result()
            try:
                name, claim = await server.name_of(blueprint), self._claim
                return Connection(
                    self._network,
                    server,
                    name,
                    blueprint,
                    self._settings,
                    label=claim.label,
                    judge=claim.judge,
                )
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
        lease.slot.give_up()
        self._lost.add(lease)
        if len(self._lost) > RESTARTS:
            self._failure = Unavailable(f"its server died {len(self._lost)} times: {cause}")
        else:
            self._activity.tell(f"Restarting the server of {self._claim.label}: {cause}")

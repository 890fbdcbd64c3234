"""A host that we hold, and the cheapest safe way to have it serve the next checkpoint."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from mtbench_backends.activity import Activity
from mtbench_backends.errors import Error
from mtbench_backends.network import Network
from mtbench_backends.serving.blueprint import Blueprint
from mtbench_backends.serving.host import Host
from mtbench_backends.serving.server import FailedStart, Server


@dataclass
class Tally:
    starts: int = 0
    swaps: int = 0
    held_seconds: float = 0.0
    generating_seconds: float = 0.0
    on_gpus: bool = False
    started: set[str] = field(default_factory=set)  # Families.
    failed_starts: list[tuple[Blueprint, FailedStart]] = field(default_factory=list)

    def refuse_if_hopeless(self, blueprint: Blueprint) -> None:
        """A start takes a minute, and what stops two checkpoints of a family stops them all."""
        kin = [pair for pair in self.failed_starts if pair[0].family == blueprint.family]
        for failed, error in kin:
            never_started = len(kin) > 1 and blueprint.family not in self.started
            if never_started or failed.loaded == blueprint.loaded:
                raise FailedStart(str(error))


class Slot:
    def __init__(
        self, host: Host, network: Network, activity: Activity, logs: Path, tally: Tally
    ) -> None:
        self.host = host
        self.blueprint: Blueprint | None = None  # The last that was asked for.
        self.broken = False
        self.calls = 0
        self.last_used = time.monotonic()
        self._network, self._activity, self._logs, self._tally = network, activity, logs, tally
        self._server: Server | None = None
        self._loading: asyncio.Task[Server] | None = None

    def load(self, blueprint: Blueprint, label: str, seconds: float) -> asyncio.Task[Server]:
        """The load goes on if its caller leaves, so the server is never left half changed."""
        self.blueprint = blueprint
        self._loading = asyncio.create_task(self._load(blueprint, label, seconds, self._loading))
        self._loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._loading

    async def close(self) -> None:
        try:
            if self._loading:
                self._loading.cancel()
                await asyncio.wait([self._loading])
        finally:
            await self.host.release()

    async def _load(
        self, blueprint: Blueprint, label: str, seconds: float, earlier: asyncio.Task[Server] | None
    ) -> Server:
        if earlier:
            with contextlib.suppress(Error):
                await earlier
        blueprint.contents.verify()  # Before a good server is given up for it.
        self._tally.refuse_if_hopeless(blueprint)
        server, self._server = self._server, None
        try:
            if not (server and await self._take_over(server, blueprint, label)):
                await self.host.stop()
                server = Server(self.host, self._network, blueprint, self._logs)
                self._tally.starts += 1
                with self._activity.waiting_for(f"{blueprint.engine} to start with {label}"):
                    await server.start(seconds)
                self._tally.started.add(blueprint.family)
            blueprint.contents.verify()
        except Error as error:
            self.broken = True
            blueprint.contents.verify()  # A deleted file explains more than the engine's error.
            if isinstance(error, FailedStart):
                self._tally.failed_starts.append((blueprint, error))
            raise
        self._server = server
        return server

    async def _take_over(self, server: Server, blueprint: Blueprint, label: str) -> bool:
        if server.blueprint.loaded == blueprint.loaded:
            return await server.is_healthy()
        if not (blueprint.can_swap and server.blueprint.family == blueprint.family):
            return False
        with self._activity.waiting_for(f"vllm to load {label}"):
            doubt = await server.swap(blueprint)
        if doubt:
            self._activity.tell(f"Restarting vllm, as a swap of weights is in doubt: {doubt}")
        self._tally.swaps += not doubt
        return not doubt

"""A host that we hold, and the server that runs on it."""

import asyncio
import contextlib

from mtbench_backends.calls import Reply, Request
from mtbench_backends.errors import Error, Transient
from mtbench_backends.serving.blueprint import Blueprint
from mtbench_backends.serving.connection import Connection
from mtbench_backends.serving.host import Host
from mtbench_backends.serving.loader import Loader
from mtbench_backends.serving.server import OwnServer


class Slot:
    def __init__(self, host: Host, loader: Loader) -> None:
        self.host = host
        self.blueprint: Blueprint | None = None  # The last that was asked for.
        self.broken = False
        self._calls: set[asyncio.Timeout] = set()
        self._loader = loader
        self._server: OwnServer | None = None
        self._loading: asyncio.Task[OwnServer] | None = None

    def load(self, blueprint: Blueprint, label: str, seconds: float) -> asyncio.Task[OwnServer]:
        """The load goes on if its caller leaves, so the server is never left half changed."""
        self.blueprint = blueprint
        self._loading = asyncio.create_task(self._load(blueprint, label, seconds, self._loading))
        self._loading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._loading

    @property
    def is_generating(self) -> bool:
        return bool(self._calls)

    async def ask(self, connection: Connection, request: Request) -> Reply:
        """A dying server may leave a connection open, so giving up on it ends the call too."""
        try:
            async with asyncio.timeout(None) as call:
                self._calls.add(call)
                try:
                    return await connection(request)
                finally:
                    self._calls.discard(call)
        except TimeoutError:
            raise Transient("its server was given up") from None

    def give_up(self) -> None:
        self.broken = True
        while self._calls:
            self._calls.pop().reschedule(0)

    async def close(self) -> None:
        try:
            if self._loading:
                self._loading.cancel()
                await asyncio.wait([self._loading])
        finally:
            await self.host.release()

    async def _load(
        self,
        blueprint: Blueprint,
        label: str,
        seconds: float,
        earlier: asyncio.Task[OwnServer] | None,
    ) -> OwnServer:
        if earlier:
            with contextlib.suppress(Error):
                await earlier
        blueprint.contents.verify()  # Before a good server is given up for it.
        self._loader.refuse_if_hopeless(blueprint)
        running, self._server = self._server, None
        try:
            server = await self._loader.load(self.host, running, blueprint, label, seconds)
            blueprint.contents.verify()
        except Error:
            self.give_up()
            blueprint.contents.verify()  # A deleted file explains more than the engine's error.
            raise
        self._server = server
        return server

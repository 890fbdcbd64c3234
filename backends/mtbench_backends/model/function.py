"""A user's own async function, standing as a model."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.json import decode, encode
from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Reply, Request, Usage
from mtbench_backends.errors import Error, Transient
from mtbench_backends.model.contract import Model, VerdictReader
from mtbench_backends.settings import DEFAULT_CONCURRENCY, ModelSettings


@dataclass(frozen=True)
class Function:
    """`call` is given each request, and returns the reply or just its text.

    We cannot see its weights. Stored replies are reused only under the same `label` and
    `revision`, so with no revision no stored reply is reused.
    """

    call: Callable[[Request], Awaitable[str | Reply]]
    label: str
    revision: str | None = None


class FunctionModel(Model):
    def __init__(self, function: Function, settings: ModelSettings) -> None:
        self._function = function
        self._timeout = settings.timeout
        self.slots = asyncio.Semaphore(settings.concurrency or DEFAULT_CONCURRENCY)
        # The holder of one slot may make several calls, as a game's two orders do.
        self._calling = asyncio.Semaphore(settings.concurrency or DEFAULT_CONCURRENCY)

    async def identify(self, reader: VerdictReader | None = None) -> str:
        return f"function:{self._function.label}#{self._function.revision or os.urandom(6).hex()}"

    async def __call__(self, request: Request) -> Reply:
        try:
            async with self._calling, asyncio.timeout(self._timeout):
                started = time.monotonic()
                reply = await self._function.call(request)
            reply = reply if isinstance(reply, Reply) else Reply(reply)
            reply = decode(encode(reply), type=Reply)  # Fails on what the journal could not keep.
        except Error:
            raise
        except Exception as error:
            raise Transient(f"the function failed with {error!r}") from error
        if reply.usage != NOTHING:
            return reply
        return replace(reply, usage=Usage(1, dollars=None, seconds=time.monotonic() - started))

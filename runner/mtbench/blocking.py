"""Running a coroutine from code that blocks, even inside a notebook's own event loop."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

Outcome = TypeVar("Outcome")


def wait_for(work: Coroutine[Any, Any, Outcome]) -> Outcome:
    async def cancelled_once() -> Outcome:
        # On Ctrl-C, anyio would cancel every later await too, and servers must still be stopped.
        task = asyncio.create_task(work)
        try:
            return await asyncio.shield(task)
        finally:
            task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])

    with start_blocking_portal() as portal:
        return portal.call(cancelled_once)

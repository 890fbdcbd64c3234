"""Running a coroutine from code that blocks, even inside a notebook's own event loop."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal

Returned = TypeVar("Returned")


def wait_for(
    work: Coroutine[Any, Any, Returned], each_second: Callable[[], object] = lambda: None
) -> Returned:
    """`each_second` is called on the caller's own thread while the work goes on."""

    async def cancelled_once() -> Returned:
        # On Ctrl-C, anyio would cancel every later await too, and servers must still be stopped.
        task = asyncio.create_task(work)
        try:
            return await asyncio.shield(task)
        finally:
            task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])

    with start_blocking_portal() as portal:
        outcome = portal.start_task_soon(cancelled_once)
        while concurrent.futures.wait([outcome], timeout=1).not_done:
            each_second()
        return outcome.result()

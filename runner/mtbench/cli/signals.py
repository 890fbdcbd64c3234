"""Ctrl-C and SIGTERM."""

import asyncio
import os
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from mtbench.api.job import PROGRESS_SECONDS
from mtbench.cli.display import SAVED, ProgressDisplay, ResumeLine
from mtbench_backends.errors import Status

Returned = TypeVar("Returned")
STOP_SECONDS = 1.5


def until_signalled(
    work: Coroutine[Any, Any, Returned], display: ProgressDisplay, resume: ResumeLine
) -> Returned:
    """Run to the end while showing progress, or leave promptly on Ctrl-C or SIGTERM."""

    async def main() -> Returned:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, signals.put_nowait, number)
        signalled = asyncio.ensure_future(signals.get())
        while not (task.done() or signalled.done()):
            either = [task, signalled]
            await asyncio.wait(
                either, timeout=PROGRESS_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            with suppress(OSError):  # A terminal that is gone must not end the run.
                display.update()
        if task.done():
            return task.result()
        task.cancel()
        await asyncio.wait([task], timeout=STOP_SECONDS)
        display.close()
        resume.say(f"Stopped. {SAVED}")
        # Every row is already written, and a thread that is hashing or downloading must not
        # hold us up. Servers that we launched end when we do.
        os._exit(Status(128 + signalled.result()))

    return asyncio.run(main())

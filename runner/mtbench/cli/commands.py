"""Calling the API for a parsed command, and turning what comes back into output and a status."""

import asyncio
import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from mtbench import api
from mtbench.cli.display import Notices, ProgressDisplay, say
from mtbench.cli.parser import RunCommand
from mtbench.config import settings_from
from mtbench_backends.errors import Error, UsageError

Outcome = TypeVar("Outcome")
RESUME = "Every reply so far is saved. Run the same command again to resume."
STOP_SECONDS = 1.5


def execute(command: str, options: dict[str, Any]) -> int:
    # The collector would keep walking thousands of live conversations and find nothing, and then
    # walk every module again as the process exits.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    api.log.addHandler(Notices())
    api.log.setLevel(logging.INFO)
    api.log.propagate = False
    as_json = options.get("json", False)
    try:
        if command == "run":
            settings = settings_from(RunCommand, options)
            as_json = settings.json
            command = "dry-run" if settings.dry_run else command
            options = vars(settings) | {"config": None}
        options = {name: value for name, value in options.items() if name not in _OWN}
        outcome = _call(command, options)
        # A reader that has seen enough, such as `head`, does not change the status.
        with suppress(BrokenPipeError):
            if as_json:
                _print_json(outcome)
            else:
                _print(command, outcome)
    except (Error, OSError) as cause:
        error = cause if isinstance(cause, Error) else UsageError(str(cause))
        say(f"mtbench: {error}")
        if error.status != 2 and command == "run":
            say(RESUME)
        if as_json:
            with suppress(OSError):
                _print_json({"complete": False, "status": error.status, "error": str(error)})
        return error.status

    if command == "compare":
        return 0 if outcome.passed else 1
    status: int = outcome.status if command in ("run", "dry-run") else 0
    if status == 3 and command == "run":
        say(f"Work remains. {RESUME}")
    return status


_OWN = ("json", "dry_run")


def _call(command: str, options: dict[str, Any]) -> Any:
    if command == "run":
        with ProgressDisplay() as display:
            return _until_signalled(api.run_async(on_progress=display.update, **options))
    if command == "dry-run":
        return _until_signalled(api.dry_run_async(**options))
    if command == "show":
        place = options.pop("folder"), options.pop("question"), *options.pop("labels", ())
        return api.show(*place, **options)
    if command == "fetch":
        return {"folder": str(api.fetch(**options))}
    return getattr(api, "import_files" if command == "import" else command)(**options)


def _print(command: str, outcome: Any) -> None:
    from rich.console import Console

    from mtbench.reports import terminal
    from mtbench.reports.forecast import print_forecast
    from mtbench.reports.text import plain

    printers = {
        "run": terminal.print_report,
        "report": terminal.print_report,
        "dry-run": print_forecast,
        "compare": terminal.print_comparison,
        "show": terminal.print_evidence,
        "agreement": terminal.print_agreement,
    }
    console = Console()
    with console.capture() as printed:
        if command in printers:
            printers[command](outcome, console)  # type: ignore[operator]
        else:
            for line in [outcome["folder"]] if command == "fetch" else outcome.lines():
                console.out(plain(line), highlight=False)
    _write(printed.get().encode(console.encoding, "replace"))


def _print_json(outcome: object) -> None:
    _write(msgspec.json.encode(outcome) + b"\n")


def _write(output: bytes) -> None:
    """Not through sys.stdout, which would report a closed pipe again as Python exits."""
    with open(sys.stdout.fileno(), "wb", closefd=False) as file:
        file.write(output)


def _until_signalled(work: Coroutine[Any, Any, Outcome]) -> Outcome:
    """Run to the end, or leave promptly on Ctrl-C or SIGTERM."""

    async def main() -> Outcome:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, signals.put_nowait, number)
        signalled = asyncio.ensure_future(signals.get())
        await asyncio.wait([task, signalled], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
        task.cancel()
        await asyncio.wait([task], timeout=STOP_SECONDS)
        # A live display hides the cursor.
        print("\x1b[?25h" * sys.stderr.isatty(), file=sys.stderr)
        say(f"Stopped. {RESUME}")
        # Every row is already written, and a thread that is hashing or downloading must not
        # hold us up. Servers that we launched end when we do.
        os._exit(128 + signalled.result())

    return asyncio.run(main())

"""Calling the API for a parsed command, and turning what comes back into output and a status."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from mtbench.api import files, reading, running
from mtbench.api.shared import log, tell
from mtbench.cli.display import NOTICES, SAVED, ProgressDisplay, say
from mtbench.cli.parser import SETTINGS
from mtbench.cli.signals import until_signalled
from mtbench.config import names_work
from mtbench.running.origin import how_to_resume
from mtbench.settings import RunSettings
from mtbench_backends.errors import CannotWrite, Error, Status, UsageError

_NOT_SAVED = "The replies that were in flight are lost, and all earlier ones are saved."


class Command(NamedTuple):
    call: Callable[..., object]  # Takes the options, and returns the outcome.
    status: Callable[[Any], int] = lambda outcome: Status.DONE


def _with_progress(
    work: Callable[..., Coroutine[Any, Any, object]], *models: Any, **options: Any
) -> object:
    with closing(ProgressDisplay()) as display:
        return until_signalled(work(*models, on_progress=display.update, **options), display.close)


def _gate(models: Sequence[str], **options: Any) -> object:
    return _with_progress(running.gate_async, *models, **options)


def _dry_run(**options: Any) -> object:
    return until_signalled(running.dry_run_async(**options))


def _dry_gate(models: Sequence[str], **options: Any) -> object:
    return until_signalled(running.dry_gate_async(*models, **options))


def _cancel(settings: RunSettings) -> object:
    from mtbench.running.cancelling import cancel_batches

    return until_signalled(cancel_batches(settings, tell))


def _show(folder: str, question: str, labels: Sequence[str] = (), **options: Any) -> object:
    return reading.show(folder, question, *labels, **options)


def _fetch(**options: Any) -> object:
    return {"folder": str(files.fetch(**options))}


_COMMANDS = {
    "run": Command(partial(_with_progress, running.run_async), lambda report: report.status),
    "dry-run": Command(_dry_run, lambda forecast: forecast.status),
    "gate": Command(_gate, lambda decision: decision.status),
    "dry-gate": Command(_dry_gate, lambda forecast: forecast.status),
    "cancel": Command(_cancel),
    "report": Command(reading.report),
    "compare": Command(
        reading.compare, lambda comparison: Status.DONE if comparison.passed else Status.WORSE
    ),
    "show": Command(_show),
    "agreement": Command(files.agreement),
    "sheet": Command(files.sheet),
    "import": Command(files.import_files),
    "export": Command(files.export),
    "fetch": Command(_fetch),
}


def execute(command: str, options: dict[str, Any]) -> int:
    _set_up_process()
    saved = SAVED
    try:
        if kind := SETTINGS.get(command):  # Its config file may ask for --json or --dry-run too.
            checked = running.checked_settings(kind, options)
            settings = vars(checked)
            NOTICES.begin(how_to_resume(checked), json=settings.get("json", False))
            options = {name: settings[name] for name in settings.keys() - kind.NOT_TAKEN.keys()}
            dry_run = options.pop("dry_run", False)
            # With no gate to fail and nothing to forecast, `gate` cancels just as `run` does.
            output = {"json": options.get("json")}
            if checked.cancel_batches and dry_run:
                command, options = "run", output | {"cancel_batches": True, "out": checked.out}
            elif checked.cancel_batches and not names_work(checked):
                command, options = "cancel", output | {"settings": checked}
            command = f"dry-{command}" if dry_run else command
        call, status_of = _COMMANDS[command]
        outcome = call(**{name: value for name, value in options.items() if name != "json"})
        # A reader that has seen enough, such as `head`, does not change the status.
        with suppress(BrokenPipeError):
            _write(_as_json(outcome) if options.get("json") else _as_text(outcome))
    except (Error, OSError) as cause:
        error = cause if isinstance(cause, Error) else UsageError(str(cause))
        say(f"mtbench: {error}")
        if options.get("json"):
            with suppress(OSError):
                _write(_as_json({"complete": False, "status": error.status, "error": str(error)}))
        status: int = error.status
        saved = _NOT_SAVED if isinstance(error, CannotWrite) else SAVED
    else:
        status = status_of(outcome)
    if command in (*SETTINGS, "cancel"):
        NOTICES.end(f"Work remains. {saved}" if status == Status.WORK_REMAINS else "")
    return status


def _set_up_process() -> None:
    atexit.register(gc.freeze)  # Or the collector walks every module as the process exits.
    log.addHandler(NOTICES)
    log.setLevel(logging.INFO)
    log.propagate = False


def _as_text(outcome: object) -> bytes:
    from mtbench.cli.printing import printed  # --json needs none of rich.

    return printed(outcome)


def _as_json(outcome: object) -> bytes:
    return msgspec.json.encode(outcome) + b"\n"


def _write(output: bytes) -> None:
    """Not through sys.stdout, which would report a closed pipe again as Python exits."""
    with open(sys.stdout.fileno(), "wb", closefd=False) as file:
        file.write(output)

"""The commands that call models."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from mtbench.settings import RunSettings
from mtbench_backends.errors import UsageError

if TYPE_CHECKING:
    from mtbench.progress import Progress
    from mtbench.running.forecast import Forecast
    from mtbench.statistics.types import Report

from mtbench.api.shared import tell

Arguments = ParamSpec("Arguments")
Settings = TypeVar("Settings", bound=RunSettings)
Outcome = TypeVar("Outcome")


@dataclass(frozen=True, kw_only=True)
class RunArguments(RunSettings):
    on_progress: Callable[[Progress], None] | None = None


def _taking(
    signature: Callable[Arguments, object],
) -> Callable[[Callable[..., Outcome]], Callable[Arguments, Outcome]]:
    """Show type checkers and editors the settings as a function's own arguments."""

    def decorate(function: Callable[..., Outcome]) -> Callable[Arguments, Outcome]:
        function.__wrapped__ = signature  # type: ignore[attr-defined]
        return function

    return decorate


def _blocking(
    function: Callable[Arguments, Coroutine[Any, Any, Outcome]],
) -> Callable[Arguments, Outcome]:
    @wraps(function)
    def blocking(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        from mtbench.blocking import wait_for

        return wait_for(function(*args, **kwargs))

    return blocking


def checked_settings(kind: type[Settings], options: Mapping[str, Any]) -> Settings:
    """Wrong settings end a night like any other failure, so its labels must show it."""
    from mtbench.config import settings_from

    try:
        return settings_from(kind, options)
    except UsageError as error:
        if not options.get("dry_run"):
            from mtbench.running.last_run import record_wrong_usage

            record_wrong_usage(options, error)
        raise


@_taking(RunArguments)
async def run_async(models: object = (), on_progress: Any = None, **options: Any) -> Report:
    """Answer and judge. A run that is unfinished still returns: see `complete` and `problems`."""
    from mtbench.running.session import Session

    settings = checked_settings(RunSettings, options | ({"models": models} if models else {}))
    return await Session(settings, Path(settings.out), tell, on_progress).evaluate()


@_taking(RunSettings)
async def dry_run_async(models: object = (), **options: Any) -> Forecast:
    """The calls that `run` would still make. Nothing is spent or written."""
    from mtbench.config import settings_from
    from mtbench.running.forecast import forecast

    given = options | ({"models": models} if models else {})
    return await forecast(settings_from(RunSettings, given), tell)


run = _blocking(run_async)
dry_run = _blocking(dry_run_async)

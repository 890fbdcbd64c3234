"""The commands that call models."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from mtbench.api.job import PROGRESS_SECONDS, Job
from mtbench.settings import GateSettings, ModelArgument, RunSettings, options_of
from mtbench_backends.activity import log
from mtbench_backends.errors import UsageError

if TYPE_CHECKING:
    from mtbench.progress import Progress
    from mtbench.running.forecast import Forecast, GateForecast
    from mtbench.statistics.decision import Decision
    from mtbench.statistics.types import Report

Arguments = ParamSpec("Arguments")
Settings = TypeVar("Settings", bound=RunSettings)
Returned = TypeVar("Returned")


@dataclass(frozen=True, kw_only=True)
class RunArguments(RunSettings):
    on_progress: Callable[[Progress], None] | None = None


def _taking(
    settings: Callable[Arguments, object],
) -> Callable[[Callable[..., Returned]], Callable[Arguments, Returned]]:
    """Show type checkers, editors and `help` the settings as a function's own arguments."""

    def decorate(function: Callable[..., Returned]) -> Callable[Arguments, Returned]:
        assert isinstance(settings, type) and issubclass(settings, RunSettings)
        signature, options = inspect.signature(function), options_of(settings)
        own = [
            p.replace(annotation=p.empty)
            for p in signature.parameters.values()
            if p.kind != p.VAR_KEYWORD
        ]
        keywords = [Parameter(o.name, Parameter.KEYWORD_ONLY, default=o.default) for o in options]
        keywords.append(Parameter("model", Parameter.KEYWORD_ONLY, default=None))
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
        lines = [f"{option.name}: {option.help}" for option in options]
        lines.append("model: Settings for single models, by label, as in the config file.")
        function.__doc__ = f"{inspect.getdoc(function)}\n\n" + "\n".join(lines)
        return function

    return decorate


def _blocking(
    function: Callable[Arguments, Coroutine[Any, Any, Returned]],
) -> Callable[Arguments, Returned]:
    @wraps(function)
    def blocking(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        from mtbench.blocking import wait_for

        return wait_for(function(*args, **kwargs))

    blocking.__name__ = blocking.__qualname__ = function.__name__.removesuffix("_async")
    return blocking


async def _reporting(
    job: Job, work: Coroutine[Any, Any, Returned], on_progress: Callable[[Progress], None] | None
) -> Returned:
    """Give the caller's `on_progress` the job's progress, and log last how to resume."""
    import asyncio

    def report() -> None:
        if on_progress and (progress := job.progress()):
            on_progress(progress)

    async def keep_reporting() -> None:
        while on_progress:
            await asyncio.sleep(PROGRESS_SECONDS)
            report()

    reporting = asyncio.create_task(keep_reporting())
    try:
        return await work
    finally:
        reporting.cancel()
        if job.how_to_resume:
            log.info("%s", job.how_to_resume)
        report()


@_taking(RunArguments)
async def run_async(models: object = (), *, on_progress: Any = None, **options: Any) -> Report:
    """Answer and judge. A run that is unfinished still returns: see `complete` and `problems`."""
    settings = checked_settings(RunSettings, options | ({"models": models} if models else {}))
    return await _reporting(job := Job(), job.run(settings), on_progress)


@_taking(RunSettings)
async def dry_run_async(models: object = (), **options: Any) -> Forecast:
    """The calls that `run` would still make. Nothing is spent or written."""
    from mtbench.config import settings_from

    given = options | ({"models": models} if models else {})
    return await Job().dry_run(settings_from(RunSettings, given))


class _GateArguments(GateSettings):
    def __init__(
        self,
        baseline: ModelArgument,
        candidate: ModelArgument,
        *,
        on_progress: Callable[[Progress], None] | None = None,
        **options: Any,
    ) -> None: ...


@_taking(_GateArguments)
async def gate_async(
    baseline: object, candidate: object, *, on_progress: Any = None, **options: Any
) -> Decision:
    """Answer, judge and decide whether the candidate is worse: see `passed`.

    Raises UsageError if the two cannot be compared, and Error if running it again can decide.
    """
    settings = checked_settings(GateSettings, options | {"models": [baseline, candidate]})
    return await _reporting(job := Job(), job.gate(settings), on_progress)


@_taking(_GateArguments)
async def dry_gate_async(baseline: object, candidate: object, **options: Any) -> GateForecast:
    """The most that `gate` would cost, and the drop that it can catch. Nothing is spent."""
    from mtbench.config import settings_from

    given = options | {"models": [baseline, candidate]}
    return await Job().dry_gate(settings_from(GateSettings, given))


gate = _blocking(gate_async)
dry_gate = _blocking(dry_gate_async)
run = _blocking(run_async)
dry_run = _blocking(dry_run_async)


# The rest serves both these functions and the command, so that each checks its settings once.


def checked_settings(kind: type[Settings], options: Mapping[str, Any]) -> Settings:
    from mtbench.config import settings_from

    try:
        return settings_from(kind, options)
    except UsageError as error:
        record_usage_error(kind, options, str(error))
        raise


def record_usage_error(kind: type[RunSettings], options: Mapping[str, Any], cause: str) -> None:
    """Wrong settings are a failure like any other, so labels and the gate's files must show it."""
    from mtbench.config import unchecked_options
    from mtbench.reports.gate_files import GateFiles
    from mtbench.running.failed_runs import record_wrong_usage

    options = unchecked_options(options)
    if not options.get("dry_run"):
        record_wrong_usage(kind, options, cause)
        if issubclass(kind, GateSettings):
            with suppress(UsageError, OSError, TypeError, ValueError):
                GateFiles(options.get("markdown"), options.get("junit")).fail(cause)

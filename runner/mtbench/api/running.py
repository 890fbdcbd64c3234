"""The commands that call models."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from mtbench.settings import GateSettings, ModelArgument, RunSettings, options_of
from mtbench_backends.activity import Activity
from mtbench_backends.errors import Status, Unavailable, UsageError

if TYPE_CHECKING:
    from mtbench.progress import Progress
    from mtbench.running.forecast import Forecast, GateForecast
    from mtbench.statistics.decision import Decision
    from mtbench.statistics.types import Report

    OnProgress = Callable[[Progress], None] | None

from mtbench.api.shared import tell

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


@contextmanager
def _logged_activity() -> Iterator[Activity]:
    activity = Activity(tell)
    try:
        yield activity
    finally:
        if activity.how_to_resume:
            tell(activity.how_to_resume)


@_taking(RunArguments)
async def run_async(models: object = (), *, on_progress: Any = None, **options: Any) -> Report:
    """Answer and judge. A run that is unfinished still returns: see `complete` and `problems`."""
    settings = checked_settings(RunSettings, options | ({"models": models} if models else {}))
    with _logged_activity() as activity:
        return await run_with(settings, activity, on_progress)


@_taking(RunSettings)
async def dry_run_async(models: object = (), **options: Any) -> Forecast:
    """The calls that `run` would still make. Nothing is spent or written."""
    from mtbench.config import settings_from

    given = options | ({"models": models} if models else {})
    return await dry_run_with(settings_from(RunSettings, given))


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
    with _logged_activity() as activity:
        return await gate_with(settings, activity, on_progress)


@_taking(_GateArguments)
async def dry_gate_async(baseline: object, candidate: object, **options: Any) -> GateForecast:
    """The most that `gate` would cost, and the drop that it can catch. Nothing is spent."""
    from mtbench.config import settings_from

    given = options | {"models": [baseline, candidate]}
    return await dry_gate_with(settings_from(GateSettings, given))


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


async def run_with(settings: RunSettings, activity: Activity, on_progress: OnProgress) -> Report:
    from mtbench.running.batches import cancel_batches
    from mtbench.running.session import Session, open_run

    if settings.cancel_batches:
        return await cancel_batches(settings, activity)
    session = Session(open_run(settings, Path(settings.out), activity), on_progress)
    async with session.opened():
        outcome = await session.evaluate()
    return session.report(outcome)


async def gate_with(
    settings: GateSettings, activity: Activity, on_progress: OnProgress
) -> Decision:
    from mtbench.reports.gate_files import GateFiles
    from mtbench.running.batches import NOT_EVALUATED, cancel_batches
    from mtbench.running.gate import run_gate
    from mtbench.running.session import Session, open_run

    with GateFiles(settings.markdown, settings.junit) as files:
        if settings.cancel_batches:
            await cancel_batches(settings, activity)
            raise Unavailable(NOT_EVALUATED)
        session = Session(open_run(settings, Path(settings.out), activity), on_progress)
        return files.written(await run_gate(session))


async def dry_run_with(settings: RunSettings) -> Forecast:
    from mtbench.running.batches import list_batches
    from mtbench.running.dry_run import forecast_run
    from mtbench.running.forecast import Forecast

    if settings.cancel_batches:
        await list_batches(settings, tell)
        return Forecast([], [], Status.DONE)
    return await forecast_run(settings, tell)


async def dry_gate_with(settings: GateSettings) -> GateForecast:
    from mtbench.running.batches import list_batches
    from mtbench.running.dry_run import forecast_gate
    from mtbench.running.forecast import GateForecast

    if settings.cancel_batches:
        await list_batches(settings, tell)
        return GateForecast([], [], Status.DONE, mode="", questions=0, detectable=0.0)
    return await forecast_gate(settings, tell)

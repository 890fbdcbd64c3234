"""What the callback checks when it is made, since a mistake would leave every step unscored."""

import asyncio
import math
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from mtbench.grading.modes import MODES
from mtbench.questions.load import reference_model
from mtbench.questions.types import Benchmark
from mtbench.running.context import all_of, raise_worst
from mtbench.running.dry_run import dry_run_session
from mtbench.running.model_factory import ModelFactory
from mtbench.running.model_names import ModelName
from mtbench.running.models import Candidate, Judge
from mtbench.running.session import Session, open_run
from mtbench.settings import ModelTable, RunSettings
from mtbench_backends.activity import Activity, log
from mtbench_backends.calls import Request
from mtbench_backends.errors import Error, UsageError
from mtbench_backends.model.function import Function
from mtbench_backends.network import Network
from mtbench_backends.serving.hub import DownloadFailed
from mtbench_backends.serving.pool import Pool

_CHECK_SECONDS = 30.0
_NO_BATCHES = (
    "training cannot wait for a batch, which may take a day. Leave out batch and half_price, or "
    "give the callback no judge and judge its folder later with `mtbench run --judge ... --batch`"
)


async def _never_called(request: Request) -> str:
    raise NotImplementedError


# In a dry run it takes the place of the checkpoint, which does not exist yet.
PLACEHOLDER_MODEL = Function(_never_called, "checkpoint")


async def check_before_training(settings: RunSettings, seconds: float | None) -> list[Benchmark]:
    """Raises UsageError for what no later try can mend. Gives the benchmarks that it could load."""
    if settings.wants_batches:
        raise UsageError(_NO_BATCHES)
    if settings.watch:
        raise UsageError(
            "the callback does not take `watch`, since the trainer tells it about each checkpoint"
        )
    if settings.cancel_batches:
        raise UsageError(
            "the callback does not take `cancel_batches`, since a run with it scores nothing"
        )
    seconds, asked = min(_CHECK_SECONDS, (seconds or math.inf) / 3), list[Benchmark]()
    tables = {PLACEHOLDER_MODEL.label: ModelTable()}  # Of the models that will be served.

    async with _warning_of_outage("the judge", seconds):
        await _check_judges(settings)
    async with (
        _warning_of_outage("the options", seconds),
        dry_run_session(settings) as session,
    ):
        participants, rules = await session.set_up()
        asked = participants.benchmarks
        tables |= {each.label: each.table for each in session.factory.answering if each.path}
        raise_worst((await session.answer_and_judge(participants, rules)).problems)
    async with (
        _warning_of_outage("the options", seconds),
        Network(activity := Activity()) as network,
        Pool(settings, network, activity, Path(settings.out, "logs")) as pool,
    ):
        for label, table in tables.items():
            await pool.check(table, label)
    return asked


@asynccontextmanager
async def _warning_of_outage(checked: str, seconds: float) -> AsyncIterator[None]:
    """An outage gets only a warning, since it may be over by the first save."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except (Error, TimeoutError) as error:
        if isinstance(error, UsageError) and not isinstance(error, DownloadFailed):
            raise
        cause = str(error) or f"no reply in {seconds:g} s"
        log.warning("Training continues, but %s could not be checked: %s", checked, cause)


async def _check_judges(settings: RunSettings) -> None:
    with tempfile.TemporaryDirectory() as folder:
        session = Session(open_run(settings, Path(folder), Activity()))
        async with session.opened():
            factory = session.factory
            judges = await factory.judges([MODES["single"]])
            others = await _others_at_providers(factory, settings) if settings.half_price else []
            if any(each.model.deferred for each in (*judges, *others)):
                raise UsageError(_NO_BATCHES)
            outages = await all_of(map(_check, judges))
    if any(outages):
        raise Error("; ".join(filter(None, outages)))


async def _others_at_providers(factory: ModelFactory, settings: RunSettings) -> list[Candidate]:
    return [
        await factory.unscored_model(written, [], "a baseline or a model that writes references")
        for written in filter(None, (settings.baseline, reference_model(settings)))
        if isinstance(name := factory.parse(written), ModelName) and name.kind == "provider"
    ]


async def _check(judge: Judge) -> str | None:
    """The cause, if the judge cannot be reached now."""
    try:
        await judge.model.check()
    except UsageError as error:
        raise judge.cannot_judge(error) from error
    except Error as error:
        return f"{judge.label}: {error}"
    return None

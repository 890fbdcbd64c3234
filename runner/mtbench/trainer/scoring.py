"""The runs that the callback makes: a check of its judges, and one for each checkpoint."""

import asyncio
import math
import tempfile
from pathlib import Path
from typing import Any

from mtbench.api.running import run_async
from mtbench.api.shared import log, tell
from mtbench.grading.modes import MODES
from mtbench.questions.load import reference_model
from mtbench.reports.curves import metrics_of
from mtbench.reports.view import reports_in
from mtbench.running.context import all_of
from mtbench.running.lineup import Lineup
from mtbench.running.models import Candidate, Judge
from mtbench.running.names import ModelName
from mtbench.running.session import Session
from mtbench.settings import RunSettings
from mtbench_backends.errors import Error, UsageError
from mtbench_backends.serving.gpus import giving_memory_back, to_share

_CHECK_SECONDS = 30.0
_NO_BATCHES = (
    "training cannot wait for a batch, which may take a day. Leave out batch and half_price, or "
    "give the callback no judge and judge its folder later with `mtbench run --judge ... --batch`"
)


def prefix_of(benchmark: str) -> str:
    return f"eval_{benchmark.replace('mt-bench', 'mtbench')}_"


async def check_before_training(settings: RunSettings, seconds: float | None) -> None:
    """Raises UsageError for what no later try can mend. An outage may be over by the first save."""
    if settings.wants_batches:
        raise UsageError(_NO_BATCHES)
    if settings.watch:
        raise UsageError("the callback takes no watch: the trainer tells it of each checkpoint")
    seconds = min(_CHECK_SECONDS, seconds or math.inf)
    with tempfile.TemporaryDirectory() as folder:
        session = Session(settings, Path(folder), tell)
        try:
            async with asyncio.timeout(seconds), session.opened() as lineup:
                judges = await lineup.judges([MODES["single"]])
                others = await _others_at_providers(lineup, settings) if settings.half_price else []
                if any(each.model.deferred for each in (*judges, *others)):
                    raise UsageError(_NO_BATCHES)
                problems = await all_of(map(_check, judges))
        except TimeoutError:
            problems = [f"no reply in {seconds:g} s"]
    for problem in filter(None, problems):
        log.warning("Training goes on, but the judge could not be checked: %s", problem)


async def _others_at_providers(lineup: Lineup, settings: RunSettings) -> list[Candidate]:
    return [
        await lineup.helper(written, "a baseline or a writer of references")
        for written in filter(None, (settings.baseline, reference_model(settings)))
        if isinstance(name := lineup.parse(written), ModelName) and name.kind == "provider"
    ]


async def _check(judge: Judge) -> str | None:
    """Gives the cause of any outage."""
    try:
        await judge.model.check()
    except UsageError as error:
        raise judge.wrong(error) from error
    except Error as error:
        return f"{judge.label}: {error}"
    return None


async def scores_of(
    checkpoint: Path,
    step: int,
    options: dict[str, Any],
    settings: RunSettings,
    gpu: int | None,
    seconds: float | None,
) -> dict[str, float]:
    """Empty, with a warning, unless all is judged in time. `gpu` is the trainer's CUDA index."""
    deadline, gpus = asyncio.timeout(seconds), settings.gpus
    try:
        if not (gpus or settings.ray or gpu is None):
            gpus = await to_share(gpu, settings.tensor_parallel)
        options = options | {"gpus": gpus}
        async with giving_memory_back(gpus), deadline:
            report = await run_async([checkpoint], **options)
        if not report.complete:
            raise Error("; ".join(report.problems) or "some items have no verdict")
    except Exception as error:  # Even a bug of ours must not cost the training.
        late = f"not done in {seconds or 0:g} s; raise ddp_timeout to allow more"
        expected = isinstance(error, Error | OSError)
        cause = late if deadline.expired() else error
        log.warning("No score for step %d: %s", step, cause, exc_info=not expected)
        return {}
    return {
        prefix_of(own.benchmark) + name: value
        for own in reports_in(report)
        for group in own.groups
        for model in own.members(group)
        if model.step == step and model.label != group.baseline
        for name, value in metrics_of(model, group).items()
    }

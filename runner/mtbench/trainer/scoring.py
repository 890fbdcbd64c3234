"""The run that the callback makes for each checkpoint."""

import asyncio
from pathlib import Path
from typing import Any

from mtbench.api.running import run_async
from mtbench.reports.sentences import causes_of
from mtbench.reports.trackers import metrics_of
from mtbench.reports.view import reports_in
from mtbench.running.model_names import largest_tensor_parallel
from mtbench.settings import RunSettings
from mtbench.statistics.types import Report
from mtbench_backends.activity import log
from mtbench_backends.errors import Error, Status
from mtbench_backends.serving.gpus import gpus_to_share, waiting_for_memory_release
from mtbench_backends.store.jsonl import digest

PROTOCOL = "mtbench_protocol"  # In a row of the trainer's log. Only equal ones may be compared.


def prefix_of(benchmark: str) -> str:
    return f"eval_{benchmark.replace('mt-bench', 'mtbench')}_"


async def scores_of(
    checkpoint: Path,
    step: int,
    options: dict[str, Any],
    settings: RunSettings,
    gpu: int | None,
    seconds: float | None,
) -> dict[str, Any]:
    """Metrics with their PROTOCOL, or nothing and a warning. `gpu` is the trainer's CUDA index."""
    deadline, gpus = asyncio.timeout(seconds), settings.gpus
    try:
        if not (gpus or settings.ray or gpu is None):
            gpus = await gpus_to_share(gpu, largest_tensor_parallel(settings))
        options = options | {"gpus": gpus}
        async with waiting_for_memory_release(gpus), deadline:
            report = await run_async([checkpoint], **options)
        if not report.complete:
            if not _is_ranked_as_it_stands(report):
                raise Error(_what_is_missing(report))
            log.warning("The score of step %d is incomplete: %s", step, _what_is_missing(report))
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
    } | {PROTOCOL: _protocol_of(report)}


def _is_ranked_as_it_stands(report: Report) -> bool:
    """No rerun could supply what it lacks, and that is so little that a report would rank it."""
    unranked = any(group.unranked for own in reports_in(report) for group in own.groups)
    return report.status == Status.UNSCORABLE and not (report.problems or unranked)


def _what_is_missing(report: Report) -> str:
    causes = report.problems or [
        f"{model.label}: {cause}"
        for own in reports_in(report)
        for judged in (own, *own.by_judge.values())
        for model in (*judged.models.values(), *judged.held_out.values())
        for cause in causes_of(model)
    ]
    return "; ".join(dict.fromkeys(causes))


def _protocol_of(report: Report) -> str:
    """With the baseline, but not its revision: a noisy server gets a new one in every run."""
    terms = [
        [group.protocol]
        + [m.identity.partition("#")[0] for m in own.members(group) if m.label == group.baseline]
        for own in reports_in(report)
        for group in own.groups
    ]
    return digest(terms)[:12]

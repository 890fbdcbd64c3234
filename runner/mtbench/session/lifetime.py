"""Setting a run up and closing it down, around the pipeline."""

import asyncio
import gc
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from mtbench.benchmark.load import reference_model
from mtbench.folder.rows import Grading, Plan
from mtbench.folder.select import result_of
from mtbench.folder.store import RunFolder
from mtbench.pipeline.answering import Answering
from mtbench.pipeline.context import Context
from mtbench.pipeline.judging import Judging
from mtbench.pipeline.run import evaluate
from mtbench.progress import Progress
from mtbench.session.entrants import Entrants
from mtbench.session.lineup import Lineup
from mtbench.settings import SUGGESTED_JUDGES, RunSettings
from mtbench.statistics.summary import summarise
from mtbench.statistics.types import Report, Spending
from mtbench_backends.activity import Activity
from mtbench_backends.calls import NOTHING
from mtbench_backends.errors import UsageError
from mtbench_backends.remote import Network

PROGRESS_SECONDS = 0.25
_COLLECT_AFTER = 100_000  # Allocations.


class Session:
    def __init__(
        self,
        settings: RunSettings,
        out: Path,
        on_notice: Callable[[str], None],
        on_progress: Callable[[Progress], None] | None = None,
        *,
        rehearse: bool = False,
    ) -> None:
        if out.exists() and not out.is_dir():
            raise UsageError(f"--out must be a folder, and {out} is a file")
        self._settings, self._on_progress, self._rehearse = settings, on_progress, rehearse
        self._activity = Activity(on_notice)
        self._folder = RunFolder(out, self._activity.tell)
        self.context = Context(self._folder, self._activity)

    async def run(self) -> Report:
        try:
            async with AsyncExitStack() as stack:
                stack.enter_context(_collecting_seldom())
                stack.enter_context(self._folder)
                network = Network(self._activity, max_cost=self._settings.max_cost)
                await stack.enter_async_context(network)
                lineup = Lineup(
                    self._settings, self.context, network, stack, rehearse=self._rehearse
                )
                stack.callback(self._show_progress)
                stack.callback(asyncio.create_task(self._keep_showing_progress()).cancel)
                plans, gradings = await self._evaluate(lineup)
        except BaseExceptionGroup as group:
            raise _first_of(group) from None
        if lineup.pool and (summary := lineup.pool.summary()):
            self._activity.tell(summary)
        return self._report(plans, gradings)

    async def _evaluate(self, lineup: Lineup) -> tuple[list[Plan], list[Grading]]:
        settings = self._settings
        entrants = Entrants(settings, self.context, lineup)
        await entrants.gather()
        judge = await lineup.one(settings.judge, "judge", "the judge") if settings.judge else None
        writer = reference_model(settings) if judge else None
        reference_writer = await lineup.one(writer, "helper", "--references") if writer else None
        lineup.tables.refuse_misspelt(self._activity.tell)
        asked = entrants.benchmark.questions if entrants.benchmark else []
        if not judge and not any(question.checks for question in asked):
            self._activity.tell(f"With no --judge, this run only answers. {SUGGESTED_JUDGES}")
        judging = None
        if judge:
            judging = Judging(
                self.context,
                settings,
                await entrants.benchmarks(),
                judge,
                baseline=entrants.baseline,
                reference_writer=reference_writer,
            )
        answering = Answering(self.context, settings, entrants.benchmark)
        plans = await evaluate(entrants, answering, judging)
        return plans, judging.gradings if judging else []

    def _report(self, plans: list[Plan], gradings: list[Grading]) -> Report:
        """Only what this command asked for, whatever else the folder holds."""
        asked = {grading.id for grading in gradings}
        order = {each.label: place for place, each in enumerate(self.context.participants)}
        latest = {plan.label: plan for plan in plans}
        results = [
            result_of(self._folder, latest[label], lambda grading: grading.id in asked)
            for label in sorted(latest, key=lambda label: order.get(label, -1))
        ]
        report = summarise(results, gpu_hour_price=self._settings.gpu_hour_price)
        problems = self.context.problems
        return replace(
            report,
            complete=report.complete and not problems,
            status=min((error.status for error in problems.values()), default=report.status),
            problems=[f"{label}: {error}" for label, error in problems.items()],
            notices=self._activity.notices,
            spending=self._spending(),
        )

    def _spending(self) -> dict[str, Spending]:
        """By label, which a candidate and the judge may share."""
        spending: dict[str, Spending] = {}
        for each in self.context.participants:
            was = spending.get(each.label, Spending(NOTHING, NOTHING))
            overhead = replace(each.model.overhead, calls=0, seconds=0.0)
            spending[each.label] = Spending(was.new + each.new + overhead, was.cached + each.cached)
        return spending

    async def _keep_showing_progress(self) -> None:
        while self._on_progress:
            await asyncio.sleep(PROGRESS_SECONDS)
            self._show_progress()

    def _show_progress(self) -> None:
        progress = self.context.progress
        progress.cached = sum(each.cached.calls for each in self.context.participants)
        progress.retrying, progress.waiting = self._activity.retrying, self._activity.longest_wait()
        if self._on_progress:
            self._on_progress(progress)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """The collector would keep walking thousands of live conversations, and find nothing."""
    before = gc.get_threshold()[0]
    ours = 0 < before < _COLLECT_AFTER  # Not if it is off, or another run has seen to it.
    if ours:
        gc.set_threshold(_COLLECT_AFTER)
    try:
        yield
    finally:
        if ours:
            gc.set_threshold(before)


def _first_of(group: BaseException) -> BaseException:
    """Task groups wrap errors. When a run ends on one, the rest are that same failure again."""
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group

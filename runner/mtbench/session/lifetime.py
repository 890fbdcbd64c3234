"""Setting a run up and closing it down, around the pipeline."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from mtbench.benchmark.load import reference_model
from mtbench.folder.results import Result
from mtbench.folder.select import result_of
from mtbench.folder.store import RunFolder
from mtbench.pipeline.context import Contestant, Context
from mtbench.pipeline.run import Evaluation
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
        self.called: list[Contestant] = []

    async def run(self) -> Report:
        try:
            async with AsyncExitStack() as stack:
                stack.enter_context(self._folder)
                network = Network(self._activity, max_cost=self._settings.max_cost)
                await stack.enter_async_context(network)
                lineup = Lineup(
                    self._settings, self.context, network, stack, rehearse=self._rehearse
                )
                self.called = lineup.called
                stack.callback(self._show_progress)
                stack.callback(asyncio.create_task(self._keep_showing_progress()).cancel)
                evaluation = await self._evaluate(lineup)
        except BaseExceptionGroup as group:
            raise _first_of(group) from None
        if lineup.pool and (summary := lineup.pool.summary()):
            self._activity.tell(summary)
        return self._report(evaluation)

    async def _evaluate(self, lineup: Lineup) -> Evaluation:
        settings = self._settings
        entrants = Entrants(settings, self.context, lineup)
        await entrants.gather()
        judge = await lineup.one(settings.judge, "judge", "the judge") if settings.judge else None
        writer = reference_model(settings) if judge else None
        reference_writer = await lineup.one(writer, "helper", "--references") if writer else None
        lineup.refuse_misspelt_tables()
        asked = entrants.benchmark.questions if entrants.benchmark else []
        if not judge and not any(question.checks for question in asked):
            self._activity.tell(f"With no --judge, this run only answers. {SUGGESTED_JUDGES}")
        evaluation = Evaluation(
            self.context,
            settings,
            await entrants.benchmarks(),
            judge,
            baseline=entrants.baseline,
            reference_writer=reference_writer,
        )
        for contestant in lineup.called:
            evaluation.gate(contestant)
        await evaluation.run(entrants)
        return evaluation

    def _report(self, evaluation: Evaluation) -> Report:
        """Only what this command asked for, whatever else the folder holds."""
        matches = evaluation.judging.matches if evaluation.judging else []
        asked = {match.grading.id for match in matches if match.grading}
        order = {contestant.label: n for n, contestant in enumerate(self.called)}
        plans = {plan.label: plan for plan in evaluation.plans}
        results: list[Result] = [
            result_of(self._folder, plans[label], lambda grading: grading.id in asked)
            for label in sorted(plans, key=lambda label: order.get(label, -1))
        ]
        report = summarise(results, gpu_hour_price=self._settings.gpu_hour_price)

        spending: dict[str, Spending] = {}
        for contestant in self.called:
            model = contestant.model
            was = spending.get(contestant.label, Spending(NOTHING, NOTHING))
            new = was.new + model.new + replace(model.model.overhead, calls=0, seconds=0.0)
            spending[contestant.label] = Spending(new, was.cached + model.cached)
        problems = self.context.problems
        return replace(
            report,
            complete=report.complete and not problems,
            status=min((error.status for error in problems.values()), default=report.status),
            problems=[f"{label}: {error}" for label, error in problems.items()],
            notices=self._activity.notices,
            spending=spending,
        )

    async def _keep_showing_progress(self) -> None:
        while self._on_progress:
            await asyncio.sleep(PROGRESS_SECONDS)
            self._show_progress()

    def _show_progress(self) -> None:
        progress = self.context.progress
        progress.cached = sum(contestant.model.cached.calls for contestant in self.called)
        progress.retrying, progress.waiting = self._activity.retrying, self._activity.longest_wait()
        if self._on_progress:
            self._on_progress(progress)


def _first_of(group: BaseException) -> BaseException:
    """Task groups wrap errors. When a run ends on one, the rest are that same failure again."""
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group

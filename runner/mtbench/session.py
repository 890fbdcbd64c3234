"""Setting a run up and closing it down, around the pipeline."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from anyio import to_thread
from msgspec.structs import replace

from mtbench.benchmark.load import load, reference_model, regrade
from mtbench.benchmark.types import Benchmark
from mtbench.fetch import fetch
from mtbench.folder.results import Result
from mtbench.folder.rows import Plan
from mtbench.folder.select import doubt_about, find, latest_plans, result_of
from mtbench.folder.store import RunFolder
from mtbench.lineup import AnswersFile, Lineup
from mtbench.names import ModelName
from mtbench.pipeline.context import Contestant, Context
from mtbench.pipeline.run import Evaluation
from mtbench.progress import Progress
from mtbench.settings import RunSettings, Written
from mtbench.statistics.summary import summarise
from mtbench.statistics.types import Report, Spending
from mtbench_backends.activity import Activity
from mtbench_backends.calls import NOTHING
from mtbench_backends.errors import Unavailable, UsageError
from mtbench_backends.remote import Network

Entrant = Contestant | AnswersFile | Plan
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
        self._official = partial(fetch, settings.data_dir, self._activity.tell)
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
        names = [(written, lineup.parse(written)) for written in settings.models]
        watched = [
            name
            for _, name in names
            if settings.watch and isinstance(name, ModelName) and lineup.is_checkpoint(name)
        ]
        if settings.watch and not watched:
            raise UsageError("--watch needs a folder that a trainer saves checkpoints in")

        entrants: list[Entrant] = []
        if names:
            loaded = partial(load, settings, self._official, judged=bool(settings.judge))
            benchmark = await _in_thread(loaded)
        else:
            entrants += self._stored_plans()
        for written, name in names:
            entrants += [] if name in watched else await lineup.resolve(written, "candidate")
        baseline = settings.baseline and await self._baseline(settings.baseline, lineup, entrants)
        if baseline and baseline not in entrants:
            entrants.insert(0, baseline)
        judge = settings.judge and await lineup.one(settings.judge, "judge", "the judge")
        writer = judge and reference_model(settings)
        reference_writer = await lineup.one(writer, "helper", "--references") if writer else None
        lineup.refuse_misspelt_tables()
        _refuse_equal_labels(entrants)
        if (baseline or settings.all_pairs) and len(entrants) < 2 and not watched:
            raise UsageError("pairwise judging needs at least two models")

        benchmarks = {self._folder.keep(benchmark): benchmark} if names else {}
        for plan in entrants:
            if isinstance(plan, Plan) and plan.inputs not in benchmarks:
                stored = self._folder.benchmark(plan.inputs)
                regraded = partial(regrade, stored, settings, self._official)
                benchmarks[plan.inputs] = await _in_thread(regraded)
        if not names and any(not isinstance(entrant, Plan) for entrant in entrants):
            raise UsageError("with no MODEL, --baseline must be a label in the folder")
        ready = [
            self._imported(e, benchmark) if isinstance(e, AnswersFile) else e for e in entrants
        ]

        evaluation = Evaluation(
            self.context,
            settings,
            benchmarks,
            judge or None,
            baseline=baseline.label if baseline else None,
            reference_writer=reference_writer,
        )
        for contestant in lineup.called:
            evaluation.gate(contestant)

        async def arrivals() -> AsyncIterator[Contestant | Plan]:
            for entrant in ready:
                yield entrant
            if watched:
                async for contestant in lineup.watch(watched):
                    evaluation.gate(contestant)
                    yield contestant

        await evaluation.run(arrivals())
        return evaluation

    def _stored_plans(self) -> list[Plan]:
        plans = latest_plans(self._folder, self._settings.only)
        plans = [plan for plan in plans if plan.held_out == self._settings.held_out]
        for plan in plans:
            if doubt := doubt_about(self._folder, plan.id):
                self.context.give_up(plan.label, Unavailable(doubt))
        if not plans:
            raise UsageError(f"{self._settings.out} holds no answers to judge; name a MODEL")
        return [plan for plan in plans if plan.label not in self.context.problems]

    async def _baseline(self, written: Written, lineup: Lineup, entrants: list[Entrant]) -> Entrant:
        """One of this command's models, a label in the folder, or a model of its own."""
        name = lineup.parse(written)
        for entrant in entrants:
            same = written in self._settings.models and entrant.label == lineup.label_of(name)
            if same or entrant.label == written:
                return entrant
        label = str(written).partition("~")[0]
        if self._folder.plans.get(label) and not Path(str(written)).exists():
            _, stored = find(self._folder, str(written), held_out=self._settings.held_out)
            return replace(stored.plan, label=stored.label)
        found = await lineup.resolve(written, "candidate")
        if len(found) != 1:
            raise UsageError(f"--baseline must be one model, and {written} holds {len(found)}")
        return found[0]

    def _imported(self, file: AnswersFile, benchmark: Benchmark) -> Plan:
        from mtbench.fastchat.answers import import_answers

        return import_answers(
            self._folder,
            benchmark,
            file.path,
            file.label,
            samples=self._settings.samples,
            revision=file.revision,
            tell=self._activity.tell,
        )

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


async def _in_thread(work: Callable[[], Benchmark]) -> Benchmark:
    """Loading may download, and Ctrl-C must not wait for that."""
    return await to_thread.run_sync(work, abandon_on_cancel=True)


def _refuse_equal_labels(entrants: list[Entrant]) -> None:
    for label, count in Counter(entrant.label for entrant in entrants).items():
        if count > 1:
            raise UsageError(f"{count} models are labelled {label}; write each as LABEL=MODEL")


def _first_of(group: BaseException) -> BaseException:
    """Task groups wrap errors. When a run ends on one, the rest are that same failure again."""
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group

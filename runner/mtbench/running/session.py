"""Setting a run up and closing it down, around its two loops."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from mtbench.folder.rows import Grading, Plan
from mtbench.folder.select import among, benchmarks_in, by_judge, result_of
from mtbench.folder.store import RunFolder
from mtbench.garbage import collecting_seldom
from mtbench.grading.benchmarks import BENCHMARKS
from mtbench.grading.mode import Mode
from mtbench.grading.modes import MODES
from mtbench.progress import Progress
from mtbench.questions.load import reference_model
from mtbench.questions.types import MT_BENCH
from mtbench.running.best import Best
from mtbench.running.candidates import Candidates, plans_to_judge
from mtbench.running.context import Run, Setup, first_of
from mtbench.running.last_run import recording_failure
from mtbench.running.lineup import Lineup
from mtbench.running.loops import Evaluation
from mtbench.running.models import Candidate, Judge, WrongJudge
from mtbench.running.new_judge import Again, judged_by_its_forerunner
from mtbench.running.origin import how_to_resume
from mtbench.running.references import with_written_references
from mtbench.running.schedule import Rounds, Schedule
from mtbench.running.submitted import keep_submitted_answers, revisions_of
from mtbench.settings import SUGGESTED_JUDGES, RunSettings
from mtbench.statistics.overview import overview
from mtbench.statistics.types import Report, Spending
from mtbench_backends.activity import Activity
from mtbench_backends.calls import NOTHING
from mtbench_backends.errors import CALL_ERRORS, Changed, UsageError
from mtbench_backends.network import Network

PROGRESS_SECONDS = 0.25
_HASTE_SECONDS = 0.6
_MOST_CHANGES = 2  # Of one judge in one run. More would pay for every judgment yet again.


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
        activity = Activity(on_notice)
        self.run = Run(settings, RunFolder(out, activity.tell), activity)
        stored = () if settings.models else _stored_benchmarks(self.run.folder, settings)
        self.benchmarks = list(dict.fromkeys(settings.benchmark or stored or [MT_BENCH]))
        self._settings, self._on_progress, self._rehearse = settings, on_progress, rehearse
        self._gradings: list[Grading] = []
        self._network = Network(
            activity,
            settings,
            out,
            rehearse=rehearse,
            candidates=lambda: revisions_of(self._answering()),
        )

    async def evaluate(self) -> Report:
        settings, run = self._settings, self.run
        async with self.opened() as lineup:
            modes = {name: _mode_for(name, settings) for name in self.benchmarks}
            judges = await lineup.judges(list(modes.values()))
            candidates = await self.gather(lineup, modes)
            if not judges and not any(q.checks for each in run.asked for q in each.questions):
                run.activity.tell(f"With no --judge, this run only answers. {SUGGESTED_JUDGES}")
            rounds = {
                judge: Best(run, settings.best, slow_judge=judge.model.deferred)
                if settings.best
                else None
                for judge in judges
            }
            await self.answer_and_judge(candidates, candidates.setups, rounds)
            for judge in judges:
                await self._judge_the_other_sides(judge)
        return self.report()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Lineup]:
        run = self.run
        try:
            async with AsyncExitStack() as stack:
                stack.enter_context(collecting_seldom())
                stack.enter_context(run.folder)
                stack.enter_context(recording_failure(run, self.benchmarks))
                network = await stack.enter_async_context(self._network)
                lineup = Lineup(run, network, stack, rehearse=self._rehearse)
                stack.callback(self._show_progress)
                stack.push(lambda _, error, __: self._tell_how_to_resume(error))
                stack.callback(asyncio.create_task(self._keep_showing_progress()).cancel)
                try:
                    yield lineup
                except asyncio.CancelledError:
                    await self._confirm_in_haste()
                    raise
        except (BaseExceptionGroup, WrongJudge) as failure:
            error = first_of(failure)
            raise UsageError(str(error)) if isinstance(error, WrongJudge) else error from None
        if lineup.pool and (summary := lineup.pool.summary()):
            run.activity.tell(summary)

    async def gather(self, lineup: Lineup, modes: dict[str, Mode]) -> Candidates:
        """The models under test, with all that their judges will need."""
        run = self.run
        candidates = Candidates(run, lineup, modes)
        await candidates.gather()
        written = reference_model(self._settings) if self._settings.judge else None
        writer = await lineup.helper(written, "--references") if written else None
        lineup.tables.refuse_misspelt(run.activity.tell)
        keep_submitted_answers(run.folder, self._network.batches, self._answering())
        if writer:
            setups = candidates.setups
            try:
                benchmarks = [setup.benchmark for setup in setups.values()]
                referenced = await with_written_references(benchmarks, writer)
            except CALL_ERRORS as error:
                run.give_up(writer.label, error)
                setups.clear()  # So nobody is judged without them.
            else:
                for inputs, benchmark in zip(setups, referenced, strict=True):
                    setups[inputs] = replace(setups[inputs], benchmark=benchmark)
        return candidates

    async def answer_and_judge(
        self,
        candidates: AsyncIterable[Candidate | Plan],
        setups: dict[str, Setup],
        rounds: Mapping[Judge, Rounds | None],
    ) -> None:
        """A judge that turns out to have changed starts again, so that two never share a score."""
        run, judges = self.run, list(rounds) if setups else []
        for changes_left in range(_MOST_CHANGES, -1, -1):
            schedules = [Schedule(run, judge, setups, rounds[judge]) for judge in judges]
            await Evaluation(run, schedules).of(candidates)
            self._gradings += [grading for each in schedules for grading in each.gradings]
            judges = [j for j in judges if isinstance(run.problems.get(j.label), Changed)]
            if not judges or not changes_left:
                return
            for judge in judges:
                del run.problems[judge.label]
            candidates = self.start_again()

    def start_again(self) -> AsyncIterator[Plan]:
        """This run's answers, for another pass of judging."""
        run = self.run
        run.progress.failed = run.progress.judged = run.progress.judgments_expected = 0
        plans, run.plans = run.plans, []
        return _one_by_one(plans)

    async def _judge_the_other_sides(self, judge: Judge) -> None:
        """What tonight's results will be compared with must have tonight's judge too."""
        run = self.run
        if judge.label not in run.problems and (
            stale := judged_by_its_forerunner(run, judge, self._gradings)
        ):
            again, ours = Again(run, judge, stale), run.plans
            run.plans = []
            await Evaluation(run, [again]).of(_one_by_one(again.plans))
            run.plans = ours

    def report(self) -> Report:
        """Only what this command asked for, whatever else the folder holds."""
        run, asked = self.run, {grading.id for grading in self._gradings}
        order = {each.label: place for place, each in enumerate(run.models)}
        latest = {(plan.benchmark, plan.label): plan for plan in run.plans}
        plans = sorted(
            latest.values(),
            key=lambda p: (self.benchmarks.index(p.benchmark), order.get(p.label, -1)),
        )
        ours = among(asked)
        results = [result_of(run.folder, plan, ours) for plan in plans]
        judged = by_judge(run.folder, results, ours)
        judged = {each.label: judged[each.label] for each in run.models if each.label in judged}
        if judged:  # The first judge's stand at the top, whichever began first.
            first = next(iter(judged))
            results = [
                result_of(run.folder, p, lambda g: ours(g) and g.judge == first) for p in plans
            ]
        report = overview(results, judged, gpu_hour_price=self._settings.gpu_hour_price)
        return replace(
            report,
            complete=report.complete and not run.problems,
            status=min((error.status for error in run.problems.values()), default=report.status),
            problems=[f"{label}: {error}" for label, error in run.problems.items()],
            notices=run.activity.notices,
            spending=self.spending(),
        )

    def spending(self) -> dict[str, Spending]:
        """By label, which a candidate and the judge may share."""
        spending: dict[str, Spending] = {}
        for each in self.run.models:
            was = spending.get(each.label, Spending(NOTHING, NOTHING))
            overhead = replace(each.model.overhead, calls=0, seconds=0.0)
            spending[each.label] = Spending(was.new + each.new + overhead, was.cached + each.cached)
        return spending

    async def _confirm_in_haste(self) -> None:
        """On Ctrl-C. Replies that no probe has followed would have to be checked on resuming."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HASTE_SECONDS):
                confirming = (each.model.confirm() for each in self.run.models)
                await asyncio.gather(*confirming, return_exceptions=True)

    def _answering(self) -> list[Candidate]:
        return [each for each in self.run.models if isinstance(each, Candidate)]

    def _tell_how_to_resume(self, error: BaseException | None) -> None:
        """A server that cannot show its weights would otherwise be asked everything again."""
        run, models = self.run, self._answering()
        if self._rehearse:
            return
        revisions = {each.source: each.model.revision for each in models if each.model.revision}
        if revisions and (error or run.problems or run.progress.failed):
            run.activity.tell(how_to_resume(self._settings, revisions))

    async def _keep_showing_progress(self) -> None:
        while self._on_progress:
            await asyncio.sleep(PROGRESS_SECONDS)
            self._show_progress()

    def _show_progress(self) -> None:
        progress, activity = self.run.progress, self.run.activity
        progress.cached = sum(each.cached.calls for each in self.run.models)
        progress.retrying, progress.waiting = activity.retrying, activity.longest_wait()
        if self._on_progress:
            self._on_progress(progress)


def _stored_benchmarks(folder: RunFolder, settings: RunSettings) -> list[str]:
    """Those with answers to judge. An option that suits only one means the first."""
    names = [name for name in benchmarks_in(folder) if plans_to_judge(folder, name, settings)]
    for_one = settings.mode or settings.baseline or settings.all_pairs
    return names[:1] if for_one or settings.references or settings.judge_prompts else names


def _mode_for(benchmark: str, settings: RunSettings) -> Mode:
    mode = MODES[settings.mode or BENCHMARKS[benchmark].mode]
    if mode.players == 1 and (settings.baseline or settings.all_pairs):
        if settings.mode:
            raise UsageError(f"the {mode.name} mode grades each model alone, with no opponent")
        return MODES["pairwise"]
    return mode


async def _one_by_one(plans: list[Plan]) -> AsyncIterator[Plan]:
    for plan in plans:
        yield plan

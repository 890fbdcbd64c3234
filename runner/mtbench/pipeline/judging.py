"""The second loop: takes each answer as fast as the judge allows, earlier models first."""

import asyncio
from collections.abc import Callable

from mtbench.benchmark.types import Benchmark
from mtbench.folder.records import add_mark
from mtbench.folder.rows import Answer, Grading, Plan
from mtbench.pipeline.context import Context, Participant
from mtbench.pipeline.grader import Grader
from mtbench.pipeline.judge_check import JudgeCheck, cannot_judge
from mtbench.pipeline.matches import Job, Schedule
from mtbench.pipeline.race import Race
from mtbench.pipeline.references import with_written_references
from mtbench.settings import RunSettings
from mtbench_backends.errors import CALL_ERRORS, Doubt, UsageError


class Judging:
    def __init__(
        self,
        context: Context,
        settings: RunSettings,
        benchmarks: dict[str, Benchmark],
        judge: Participant,
        *,
        baseline: str | None,
        reference_writer: Participant | None,
    ) -> None:
        """Each plan is graded by the one of `benchmarks` that stands under its `inputs`."""
        self.gradings: list[Grading] = []  # One for each match, once the judge is ready.
        self.all_answered = asyncio.Event()
        self.check = JudgeCheck(judge)
        for participant in context.participants:
            self.check.guard(participant)
        self._context, self._benchmarks = context, dict(benchmarks)
        self._judge, self._reference_writer = judge, reference_writer
        self._ready, self._samples = False, settings.judge_samples
        self._grader = Grader(context, judge, settings.judge_max_tokens, self._samples)
        self._queue: asyncio.PriorityQueue[Job] = asyncio.PriorityQueue()
        self._race: Race | None = None
        if settings.best:
            self._race = Race(context, self._queue, benchmarks.values(), settings.best)
        submit = self._race.submit if self._race else self._queue.put_nowait
        self._schedule = Schedule(submit, baseline, settings.all_pairs, self._samples)

    def enter(self, plan: Plan) -> Callable[[Answer], None]:
        """Return what puts this plan's answers on the queue."""
        earlier = len(self._schedule.matches)
        offer = self._schedule.enter(plan)
        for match in self._schedule.matches[earlier:]:
            self._context.progress.judgments_expected += match.plan.expected * self._samples
        if self._ready:
            self._open_gradings()
        return offer

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            check = tasks.create_task(self.check.run())
            self._ready = await self._identify_judge() and await self._write_references()
            if self._ready:
                self._open_gradings()
                await self._judge_all()
                await self._finish()
            await self.all_answered.wait()  # Answers wait for the check even if nobody judges.
            check.cancel()

    async def _judge_all(self) -> None:
        queue, room = self._queue, self._judge.model.room

        async def judge(job: Job) -> None:
            try:
                self._context.folder.add(await self._grader.grade(self.gradings[job.match], job))
            finally:
                room.release()
                queue.task_done()

        async def judge_forever() -> None:
            while True:
                await room.acquire()
                tasks.create_task(judge(await queue.get()))

        async with asyncio.TaskGroup() as tasks:
            loop = tasks.create_task(judge_forever())
            await self.all_answered.wait()
            if self._race:
                await self._race.run(self.gradings)
            await queue.join()
            loop.cancel()

    async def _identify_judge(self) -> bool:
        try:
            await self._judge.identify()
        except UsageError as error:
            raise cannot_judge(self._judge, error) from error
        except CALL_ERRORS as error:
            self._context.give_up(self._judge.label, error)
            return False
        return True

    async def _write_references(self) -> bool:
        if writer := self._reference_writer:
            try:
                for name, benchmark in self._benchmarks.items():
                    self._benchmarks[name] = await with_written_references(benchmark, writer)
            except CALL_ERRORS as error:
                self._context.give_up(writer.label, error)
                return False
        return True

    def _open_gradings(self) -> None:
        for match in self._schedule.matches[len(self.gradings) :]:
            self.gradings.append(self._grader.open(match, self._benchmarks[match.plan.inputs]))

    async def _finish(self) -> None:
        """Let the judge go, and record how each grading stands."""
        folder, doubt = self._context.folder, ""
        try:
            await self._judge.model.finish()
        except CALL_ERRORS as error:
            self._context.give_up(self._judge.label, error)
            if isinstance(error, Doubt):
                doubt = f"the judge: {error}"
        for match, grading in enumerate(self.gradings):
            if doubt:
                add_mark(folder, grading.id, "doubt", doubt)
            elif self._race and match in self._race.dropped:
                add_mark(folder, grading.id, "dropped")
            else:
                add_mark(folder, grading.id, "clear")

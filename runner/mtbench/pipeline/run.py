"""An evaluation: two loops joined by a queue.

    answer(model):  for all questions at once, for each turn:  queue.put(await model(history))
    judge():        for each item of the queue:  results.add(read(await judge(prompt(item))))

Every call goes through the journal, so resuming is only running this again.
"""

import asyncio
from collections.abc import AsyncIterable
from contextlib import suppress

from mtbench.benchmark.types import Benchmark
from mtbench.folder.records import add_mark
from mtbench.folder.rows import Answer, Plan
from mtbench.pipeline.answering import Answering
from mtbench.pipeline.context import Contestant, Context
from mtbench.pipeline.judging import Judging
from mtbench.pipeline.race import Race
from mtbench.pipeline.references import with_written_references
from mtbench.settings import SUGGESTED_JUDGES, RunSettings
from mtbench_backends.errors import CALL_ERRORS, Doubt, Refused, Transient, Unavailable, UsageError


class Evaluation:
    def __init__(
        self,
        context: Context,
        settings: RunSettings,
        benchmarks: dict[str, Benchmark],
        judge: Contestant | None,
        *,
        baseline: str | None,
        reference_writer: Contestant | None,
    ) -> None:
        """`benchmarks` are by a plan's `inputs`. New answers are given to the first."""
        self.plans: list[Plan] = []
        self.judging = judge and Judging(
            context, judge, settings.judge_max_tokens, settings.judge_samples
        )
        self._context, self._settings, self._benchmarks = context, settings, benchmarks
        self._judge, self._baseline, self._reference_writer = judge, baseline, reference_writer
        self._answering = Answering(
            context, settings.max_tokens, settings.samples, settings.gpu_hour_price
        )
        self._race = None
        if self.judging and settings.best:
            self._race = Race(context, self.judging, benchmarks.values(), settings.best)
        self._all_answered = asyncio.Event()
        self._judge_needed = asyncio.Event()
        self._judge_checked = asyncio.Event()

    async def run(self, entrants: AsyncIterable[Contestant | Plan]) -> None:
        """A Plan stands for answers that are already in the folder."""
        async with asyncio.TaskGroup() as tasks:
            check = tasks.create_task(self._check_judge())
            judging = tasks.create_task(self._judge_all())
            async with asyncio.TaskGroup() as answering:
                async for entrant in entrants:
                    if isinstance(entrant, Plan):
                        self._take_stored(entrant)
                    else:
                        answering.create_task(self._answer(entrant))
            self._all_answered.set()
            await asyncio.wait([judging])
            check.cancel()

    async def _judge_is_checked(self) -> None:
        self._judge_needed.set()
        await self._judge_checked.wait()

    async def _check_judge(self) -> None:
        """Any miss in the journal means that a judgment is missing, and starts this check."""
        await self._judge_needed.wait()
        if self._judge:
            # An outage or an empty account shows again at the first judgment. A wrong key or
            # model is a UsageError, which ends the run before more is spent.
            try:
                with suppress(Transient, Unavailable, Refused):
                    await self._judge.model.model.check()
            except UsageError as error:
                raise _cannot_judge(self._judge, error) from error
        self._judge_checked.set()

    def gate(self, contestant: Contestant) -> None:
        """Hold a model's first call for the judge's check, unless the call costs nothing."""

        async def start_check() -> None:
            self._judge_needed.set()

        free = contestant.model.model.free and contestant is not self._judge
        contestant.model.before_miss = start_check if free else self._judge_is_checked

    async def _answer(self, contestant: Contestant) -> None:
        self.gate(contestant)
        benchmark = next(iter(self._benchmarks.values()))
        try:
            plan = await self._answering.plan(contestant, benchmark)
        except CALL_ERRORS as error:
            self._context.give_up(contestant.label, error)
            # Or the gate would take the label's earlier result for tonight's.
            if self._context.folder.plans.get(contestant.label):
                add_mark(self._context.folder, f"label:{contestant.label}", "failed", str(error))
            return
        self._context.progress.answers_expected += plan.expected
        self._enter(plan)
        await self._answering.answer(contestant, plan, benchmark.questions, self._offer)

    def _take_stored(self, plan: Plan) -> None:
        self._enter(plan)
        for answer in self._context.folder.answers[plan.id].values():
            if answer.call:
                self._offer(plan, answer)

    def _offer(self, plan: Plan, answer: Answer) -> None:
        if self.judging:
            self.judging.offer(plan, answer)

    def _enter(self, plan: Plan) -> None:
        if self.judging and not (self._baseline or self._settings.all_pairs):
            self.judging.add_match(plan)
        elif self.judging:
            for other in self.plans:
                if self._settings.all_pairs or self._baseline in (plan.label, other.label):
                    # In a fixed order, whichever came first: a resume must find the same match.
                    pair = sorted([plan, other], key=lambda p: (p.label == self._baseline, p.label))
                    self.judging.add_match(*pair)
        self.plans.append(plan)

    async def _judge_all(self) -> None:
        if not (self._judge and self.judging):
            return
        judge, writer, benchmarks = self._judge, self._reference_writer, self._benchmarks
        asking = judge
        try:
            await judge.model.identify()
            if writer:
                asking = writer
                benchmarks = {
                    name: await with_written_references(benchmark, writer)
                    for name, benchmark in benchmarks.items()
                }
        except CALL_ERRORS as error:
            if isinstance(error, UsageError) and asking is judge:
                raise _cannot_judge(judge, error) from error
            self._context.give_up(asking.label, error)
            return
        self.judging.begin(benchmarks)
        async with asyncio.TaskGroup() as tasks:
            judge_forever = tasks.create_task(self.judging.judge_forever())
            await self._all_answered.wait()
            if self._race:
                await self._race.run()
            await self.judging.queue.join()
            judge_forever.cancel()

        doubt = ""
        try:
            await judge.model.model.finish()
        except CALL_ERRORS as error:
            self._context.give_up(judge.label, error)
            doubt = f"the judge: {error}" if isinstance(error, Doubt) else ""
        for number, match in enumerate(self.judging.matches):
            assert match.grading
            dropped = self._race is not None and number in self._race.dropped
            folder, grading = self._context.folder, match.grading.id
            add_mark(
                folder, grading, "doubt" if doubt else "dropped" if dropped else "clear", doubt
            )


def _cannot_judge(judge: Contestant, error: UsageError) -> UsageError:
    return UsageError(f"cannot judge with {judge.label}: {error}\n{SUGGESTED_JUDGES}")

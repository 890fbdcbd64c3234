"""An evaluation: two loops joined by a queue.

Every call goes through the journal, so resuming is only running this again. The queue holds no
text, so a GPU never waits for a judge and memory does not grow with the backlog.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator
from itertools import count
from typing import NamedTuple

from msgspec import Struct

from mtbench.folder.rows import Answer, Grading, Plan
from mtbench.questions.types import Benchmark, Question
from mtbench.running.answering import answers_to, begin_answering, finish_answering
from mtbench.running.context import Problems, RunContext, Tally
from mtbench.running.early_stop import EarlyStop
from mtbench.running.judging import Item, begin_judging, confirm_judge, finish_judging, verdict_on
from mtbench.running.models import Candidate
from mtbench.running.rounds import JudgePass
from mtbench.running.schedule import Schedule
from mtbench.running.verdict_reader import reader_for

# A plan goes ahead of all answers, so that its judge knows early how much is to come.
_AT_ONCE = -1
# Each loop lets its new tasks run after so many. Against a fast server they then end before
# the next ones begin, so that a few connections serve in place of a thousand.
_TASKS_AT_A_TIME = 4
Questions = AsyncIterator[tuple[Plan, Question]]


class Queued(NamedTuple):
    """A plan that has begun, one of its answers, or with neither, the end of all answers."""

    priority: float  # Earlier models go first, so results arrive in order.
    arrival: int
    plan: Plan | None = None
    answer: Answer | None = None


class Outcome(Struct, frozen=True):
    """What one or more passes did. The answers and verdicts themselves are in the run folder."""

    plans: list[Plan]
    judged: list[JudgePass]
    problems: Problems

    @property
    def gradings(self) -> list[Grading]:
        return [grading for each in self.judged for grading in each.gradings]


class Evaluation:
    """One pass of both loops."""

    def __init__(
        self,
        run: RunContext,
        tally: Tally,
        asked: list[Benchmark],
        schedules: list[Schedule],
        early_stop: EarlyStop | None,
    ) -> None:
        """Candidates are `asked` these benchmarks. There is a schedule for each judge."""
        self.plans: list[Plan] = []  # Those that have begun so far.
        self._run, self._tally, self._asked, self._early_stop = run, tally, asked, early_stop
        self._queues = {schedule: asyncio.PriorityQueue[Queued]() for schedule in schedules}
        self._arrivals, self._items_begun = count(), count(1)
        self._answering: list[asyncio.Task[None]] = []  # A task for each model so far.
        # Models that share a server enter it one after another, so they also finish in order.
        self._entry_locks: dict[asyncio.Semaphore, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, candidates: AsyncIterable[Candidate | Plan]) -> Outcome:
        """A Plan stands for answers that are already in the folder."""
        async with asyncio.TaskGroup() as judges:
            for schedule, queue in self._queues.items():
                judges.create_task(self._judge(schedule, queue))
            async with asyncio.TaskGroup() as models:
                async for candidate in candidates:
                    priority = next(self._arrivals)
                    if isinstance(candidate, Plan):
                        self._put_stored(candidate, priority)
                    else:
                        work = self._answer(candidate, priority)
                        self._answering.append(models.create_task(work))
            self._put(math.inf)
        return Outcome(self.plans, [each.so_far() for each in self._queues], self._tally.problems)

    async def _answer(self, model: Candidate, priority: int) -> None:
        run, tally = self._run, self._tally
        if not (plans := await begin_answering(run, tally, model, self._asked)):
            return
        self.plans += plans
        for plan in plans:  # One for each benchmark.
            self._put(_AT_ONCE, plan)
        # The baseline answers in full, since later gates need its answers.
        if (stop := self._early_stop) and model.label == stop.rule.labels[-1]:
            await self._ask_until_decided(model, plans, priority, stop)
        else:
            await self._ask(model, self._questions(plans), priority)
        await finish_answering(run, tally, model, plans)

    async def _ask(
        self, model: Candidate, questions: Questions, priority: int, stop: EarlyStop | None = None
    ) -> None:
        """The first loop: all questions at once, and each one's turns in order."""
        folder, tally, slots, begun = self._run.folder, self._tally, model.model.slots, count(1)

        async def converse(plan: Plan, question: Question, sample: int) -> None:
            try:
                async for answer in answers_to(folder, tally, model, plan, question, sample):
                    self._put(priority, plan, answer)
            finally:
                slots.release()
                if stop:
                    stop.count_conversation()

        async with asyncio.TaskGroup() as conversations, self._entry_locks[slots]:
            async for plan, question in questions:
                for sample in range(plan.samples):
                    await slots.acquire()
                    conversations.create_task(converse(plan, question, sample))
                    await _let_tasks_run(next(begun))

    async def _ask_until_decided(
        self, model: Candidate, plans: list[Plan], priority: int, stop: EarlyStop
    ) -> None:
        baseline = self._answering[:-1]
        await stop.wait_for_baseline(plans, baseline)
        if self._tally.problems:
            stop.end()
        async with asyncio.TaskGroup() as tasks:
            asking = tasks.create_task(
                self._ask(model, stop.questions(plans, baseline), priority, stop)
            )
            if model.runs_on_own_gpus:  # A provider would bill the calls under way anyway.
                deciding = tasks.create_task(stop.wait_for_decision())
                await asyncio.wait([asking, deciding], return_when=asyncio.FIRST_COMPLETED)
                asking.cancel()
                deciding.cancel()
        if stop.decided:
            stored = sum(len(self._run.folder.answers[plan.id]) for plan in plans)
            self._tally.expect(answers=stored - sum(plan.expected for plan in plans))

    async def _questions(self, plans: list[Plan]) -> Questions:
        for plan in plans:
            for question in self._run.folder.benchmark(plan.inputs).questions:
                yield plan, question

    async def _judge(self, schedule: Schedule, queue: asyncio.PriorityQueue[Queued]) -> None:
        """The second loop: each answer as fast as the judge allows, then any later rounds."""
        folder, tally, judge = self._run.folder, self._tally, schedule.judge
        reader = reader_for(judge.modes, schedule.setups.values(), folder)
        if not await begin_judging(tally, judge, reader):
            schedule.end_early_stop()
            return
        ready: list[Item] = []
        while await self._judge_answers(schedule, queue, ready):
            ready = schedule.take_next_round()
        for ready in schedule.take_later_rounds():
            await self._play_round(schedule, ready)
        await finish_judging(folder, tally, judge, schedule.gradings, schedule.dropped)

    async def _judge_answers(
        self, schedule: Schedule, queue: asyncio.PriorityQueue[Queued], ready: list[Item]
    ) -> bool:
        """Until the answers end, which returns False, or a large gate's round is judged."""
        async with asyncio.TaskGroup() as verdicts:
            await self._send(schedule, ready, verdicts)
            while not schedule.is_round_answered():
                if not (queued := await queue.get()).plan:
                    return False
                if queued.answer:
                    ready = schedule.add_answer(queued.plan, queued.answer)
                else:
                    ready = schedule.add_plan(queued.plan)
                if (controls := schedule.take_ready_controls()) is not None:
                    await self._play_round(schedule, controls)
                    ready = schedule.take_first_round()
                await self._send(schedule, ready, verdicts)
        return True

    async def _play_round(self, schedule: Schedule, items: list[Item]) -> None:
        async with asyncio.TaskGroup() as verdicts:
            await self._send(schedule, items, verdicts)

    async def _send(self, schedule: Schedule, items: list[Item], tasks: asyncio.TaskGroup) -> None:
        folder, tally, judge = self._run.folder, self._tally, schedule.judge

        async def grade(item: Item) -> None:
            try:
                verdict = await verdict_on(folder, tally, judge, item)
            finally:
                judge.model.slots.release()
            if item.control_question:
                schedule.count_control(verdict)
            # A score must not look whole before its judge is known to have stayed the same.
            elif not schedule.count_judged(item, verdict) or await confirm_judge(tally, judge):
                folder.add(verdict, replaces_success=True)

        for item in items:
            await judge.model.slots.acquire()
            tasks.create_task(grade(item))
            await _let_tasks_run(next(self._items_begun), 2)

    def _put_stored(self, plan: Plan, priority: int) -> None:
        self.plans.append(plan)
        self._put(_AT_ONCE, plan)
        for answer in self._run.folder.answers[plan.id].values():
            self._put(priority, plan, answer)

    def _put(self, priority: float, plan: Plan | None = None, answer: Answer | None = None) -> None:
        for queue in self._queues.values():
            queue.put_nowait(Queued(priority, next(self._arrivals), plan, answer))


async def _let_tasks_run(begun: int, turns: int = 1) -> None:
    """The judge gets an item for each turn of a conversation, so it must begin more at a time."""
    if not begun % (_TASKS_AT_A_TIME * turns):
        await asyncio.sleep(0)

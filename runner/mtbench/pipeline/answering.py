"""The first loop: every question at once, and each question's turns in order."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import product

from mtbench.benchmark.requests import answer_request
from mtbench.benchmark.types import Benchmark, Question
from mtbench.folder.records import add_mark, add_plan, answer_row, failed_answer_row
from mtbench.folder.rows import Answer, GpuTime, Plan, label_target
from mtbench.pipeline.context import Context, Participant
from mtbench.settings import RunSettings
from mtbench_backends.errors import CALL_ERRORS, Doubt
from mtbench_backends.jsonl import FORMAT


class Answering:
    def __init__(
        self, context: Context, settings: RunSettings, benchmark: Benchmark | None
    ) -> None:
        """There is no `benchmark` when every answer is a stored one."""
        self._context, self._settings, self._benchmark = context, settings, benchmark
        # Models that share a server enter it one after another, so they also finish in order.
        self._doors: dict[asyncio.Semaphore, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def plan(self, candidate: Participant) -> Plan | None:
        """Record which weights its label now means. None if we cannot tell."""
        assert self._benchmark
        folder = self._context.folder
        try:
            identity = await candidate.identify()
        except CALL_ERRORS as error:
            self._context.give_up(candidate.label, error)
            # Or the gate would take the label's earlier result for tonight's.
            if folder.plans.get(candidate.label):
                add_mark(folder, label_target(candidate.label), "failed", str(error))
            return None
        system = {"system": candidate.system} if candidate.system else {}
        return add_plan(
            folder,
            self._benchmark,
            candidate.label,
            identity,
            settings=candidate.settings | system,
            max_tokens=self._settings.max_tokens,
            samples=self._settings.samples,
            step=candidate.step,
        )

    async def answer(
        self, candidate: Participant, plan: Plan, offer: Callable[[Answer], None]
    ) -> None:
        assert self._benchmark
        context, room = self._context, candidate.model.room
        context.progress.answers_expected += plan.expected

        async def converse(question: Question, sample: int) -> None:
            earlier: list[str] = []
            try:
                for turn in range(1, len(question.turns) + 1):
                    request = answer_request(
                        question,
                        earlier,
                        sample=sample,
                        max_tokens=self._settings.max_tokens,
                        system=candidate.system,
                    )
                    call = await candidate(request)
                    earlier.append(call.reply.answer)
                    row = answer_row(plan, question, turn, sample, call)
                    context.folder.add(row)
                    context.progress.answered += 1
                    offer(row)
            except CALL_ERRORS as error:
                for lost in range(turn, len(question.turns) + 1):
                    state = context.state_after(candidate.label, error)
                    row = failed_answer_row(plan, question, lost, sample, state, error, turn)
                    context.folder.add(row)
            finally:
                room.release()

        conversations = product(self._benchmark.questions, range(self._settings.samples))
        async with asyncio.TaskGroup() as tasks, self._doors[room]:
            for question, sample in conversations:
                await room.acquire()
                tasks.create_task(converse(question, sample))
        await self._finish(candidate, plan)

    def replay(self, plan: Plan, offer: Callable[[Answer], None]) -> None:
        """Offer the answers that the folder already holds."""
        for answer in self._context.folder.answers[plan.id].values():
            if answer.call:
                offer(answer)

    async def _finish(self, candidate: Participant, plan: Plan) -> None:
        """Let the model go, and record whether its answers were surely its own."""
        folder, model = self._context.folder, candidate.model
        try:
            await model.finish()
            add_mark(folder, plan.id, "clear")
        except CALL_ERRORS as error:
            self._context.give_up(candidate.label, error)
            # After an outage, the missing answers already keep the result from standing.
            whole = all(row.state != "failed" for row in folder.answers[plan.id].values())
            if isinstance(error, Doubt):
                add_mark(folder, plan.id, "doubt", str(error))
            elif whole:
                add_mark(folder, plan.id, "doubt", f"its weights could not be confirmed: {error}")
        if seconds := model.gpu_seconds:
            price = self._settings.gpu_hour_price
            dollars = None if price is None else price * seconds / 3600
            folder.add(
                GpuTime(v=FORMAT, plan=plan.id, at=time.time(), seconds=seconds, dollars=dollars)
            )

"""The first loop: every question at once, and each question's turns in order."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import product

from mtbench.benchmark.requests import answer_request
from mtbench.benchmark.types import Benchmark, Question
from mtbench.folder.records import add_mark, add_plan, answer_row, failed_answer_row
from mtbench.folder.rows import Answer, GpuTime, Plan
from mtbench.pipeline.context import Contestant, Context
from mtbench_backends.errors import CALL_ERRORS, Doubt
from mtbench_backends.jsonl import FORMAT


class Answering:
    def __init__(
        self, context: Context, max_tokens: int, samples: int, gpu_hour_price: float | None = None
    ) -> None:
        self._context = context
        self._max_tokens, self._samples, self._gpu_hour_price = max_tokens, samples, gpu_hour_price
        # Models that share a server enter it one after another, so they also finish in order.
        self._doors: dict[asyncio.Semaphore, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def plan(self, contestant: Contestant, benchmark: Benchmark) -> Plan:
        own = {"system": contestant.system} if contestant.system else {}
        return add_plan(
            self._context.folder,
            benchmark,
            contestant.label,
            await contestant.model.identify(),
            settings=contestant.model.settings | own,
            max_tokens=self._max_tokens,
            samples=self._samples,
            step=contestant.step,
        )

    async def answer(
        self,
        contestant: Contestant,
        plan: Plan,
        questions: list[Question],
        on_answer: Callable[[Plan, Answer], None],
    ) -> None:
        context, room = self._context, contestant.model.model.room

        async def converse(question: Question, sample: int) -> None:
            earlier: list[str] = []
            try:
                for turn in range(1, len(question.turns) + 1):
                    call = await contestant.model(
                        answer_request(
                            question,
                            earlier,
                            sample=sample,
                            max_tokens=self._max_tokens,
                            system=contestant.system,
                        )
                    )
                    earlier.append(call.reply.answer)
                    row = answer_row(plan, question, turn, sample, call)
                    context.folder.add(row)
                    context.progress.answered += 1
                    on_answer(plan, row)
            except CALL_ERRORS as error:
                for lost in range(turn, len(question.turns) + 1):
                    state = context.state_after(contestant.label, error)
                    row = failed_answer_row(plan, question, lost, sample, state, error, turn)
                    context.folder.add(row)
            finally:
                room.release()

        async with asyncio.TaskGroup() as tasks, self._doors[room]:
            for question, sample in product(questions, range(self._samples)):
                await room.acquire()
                tasks.create_task(converse(question, sample))
        await self._finish(contestant, plan)

    async def _finish(self, contestant: Contestant, plan: Plan) -> None:
        """Let the model go, and record whether its answers were surely its own."""
        folder, model = self._context.folder, contestant.model.model
        try:
            await model.finish()
            add_mark(folder, plan.id, "clear")
        except CALL_ERRORS as error:
            self._context.give_up(contestant.label, error)
            # After an outage, the missing answers already keep the result from standing.
            whole = all(row.state != "failed" for row in folder.answers[plan.id].values())
            if isinstance(error, Doubt):
                add_mark(folder, plan.id, "doubt", str(error))
            elif whole:
                add_mark(folder, plan.id, "doubt", f"its weights could not be confirmed: {error}")
        if seconds := model.gpu_seconds:
            price = self._gpu_hour_price
            dollars = None if price is None else price * seconds / 3600
            folder.add(
                GpuTime(v=FORMAT, plan=plan.id, at=time.time(), seconds=seconds, dollars=dollars)
            )

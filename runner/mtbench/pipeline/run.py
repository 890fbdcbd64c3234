"""An evaluation: two loops joined by a queue.

    answer(model):  for all questions at once, for each turn:  queue.put(await model(history))
    judge():        for each item of the queue:  results.add(read(await judge(prompt(item))))

Every call goes through the journal, so resuming is only running this again.
"""

import asyncio
from collections.abc import AsyncIterable, Callable

from mtbench.folder.rows import Answer, Plan
from mtbench.pipeline.answering import Answering
from mtbench.pipeline.context import Participant
from mtbench.pipeline.judging import Judging


async def evaluate(
    entrants: AsyncIterable[Participant | Plan], answering: Answering, judging: Judging | None
) -> list[Plan]:
    """Return the plans that took part. An entrant that is a Plan has its answers in the folder."""
    plans: list[Plan] = []

    def enter(plan: Plan) -> Callable[[Answer], None]:
        """Return what puts this plan's answers on the queue."""
        plans.append(plan)
        return judging.enter(plan) if judging else lambda answer: None

    async def answer(candidate: Participant) -> None:
        if judging:
            judging.check.guard(candidate)
        if plan := await answering.plan(candidate):
            await answering.answer(candidate, plan, enter(plan))

    async with asyncio.TaskGroup() as loops:
        if judging:
            loops.create_task(judging.run())
        async with asyncio.TaskGroup() as candidates:
            async for entrant in entrants:
                if isinstance(entrant, Plan):
                    answering.replay(entrant, enter(entrant))
                else:
                    candidates.create_task(answer(entrant))
        if judging:
            judging.all_answered.set()
    return plans

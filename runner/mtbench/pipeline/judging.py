"""The second loop: takes each answer as fast as the judge allows, earlier models first."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mtbench.benchmark.requests import judge_request
from mtbench.benchmark.types import Benchmark, Question
from mtbench.folder.records import add_grading
from mtbench.folder.rows import Answer, Grading, Plan, Verdict, Winner
from mtbench.pipeline.context import Contestant, Context
from mtbench.pipeline.verdict import Opinion, ask_for_opinion
from mtbench_backends.calls import NOTHING, Request
from mtbench_backends.errors import CALL_ERRORS
from mtbench_backends.jsonl import FORMAT

# The judge's verdict in each order: our model is A first, and then B.
_WINNERS: list[dict[object, Winner]] = [
    {"A": "model", "B": "opponent", "tie": "tie"},
    {"A": "opponent", "B": "model", "tie": "tie"},
]


@dataclass
class Match:
    """One plan's answers to be graded: alone, or against a second plan's."""

    plans: list[Plan]
    grading: Grading | None = None  # Known once the judge is.
    # How many of the plans have answered each (question, turn, sample).
    answered: dict[tuple[str, int, int], int] = field(default_factory=lambda: defaultdict(int))


class Job(NamedTuple):
    """An item in the backlog. It holds no text, and sorts in the order of judging."""

    match: int
    question: str
    turn: int
    sample: int
    judge_sample: int


class Judging:
    def __init__(self, context: Context, judge: Contestant, max_tokens: int, samples: int) -> None:
        self.matches: list[Match] = []
        self.queue: asyncio.PriorityQueue[Job] = asyncio.PriorityQueue()
        self.submit: Callable[[Job], None] = self.queue.put_nowait  # --best stands in between.
        self._context, self._judge = context, judge
        self._max_tokens, self._samples = max_tokens, samples
        self._playing: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._answered: dict[tuple[str, str], list[tuple[str, int, int]]] = defaultdict(list)
        self._benchmarks: dict[str, Benchmark] = {}
        self._questions: dict[str, dict[str, Question]] = {}

    def add_match(self, *plans: Plan) -> None:
        self.matches.append(Match(list(plans)))
        self._context.progress.judgments_expected += plans[0].expected * self._samples
        for plan in plans:
            self._playing[plan.label, plan.id].append(len(self.matches) - 1)
            for item in self._answered[plan.label, plan.id]:
                self._count(len(self.matches) - 1, item)
        if self._benchmarks:
            self._open(self.matches[-1])

    def offer(self, plan: Plan, answer: Answer) -> None:
        self._answered[plan.label, plan.id].append(answer.item)
        for match in self._playing[plan.label, plan.id]:
            self._count(match, answer.item)

    def begin(self, benchmarks: dict[str, Benchmark]) -> None:
        """The judge is identified. Each plan is graded by the benchmark under its `inputs`."""
        self._benchmarks = benchmarks
        for name, benchmark in benchmarks.items():
            self._questions[name] = {question.id: question for question in benchmark.questions}
        for match in self.matches:
            self._open(match)

    async def judge_forever(self) -> None:
        room = self._judge.model.model.room

        async def judge(job: Job) -> None:
            try:
                self._context.folder.add(await self._grade(job))
            finally:
                room.release()
                self.queue.task_done()

        async with asyncio.TaskGroup() as tasks:
            while True:
                await room.acquire()
                tasks.create_task(judge(await self.queue.get()))

    def _count(self, number: int, item: tuple[str, int, int]) -> None:
        match = self.matches[number]
        match.answered[item] += 1
        if match.answered[item] == len(match.plans):
            del match.answered[item]
            for judge_sample in range(self._samples):
                self.submit(Job(number, *item, judge_sample))

    def _open(self, match: Match) -> None:
        (plan, *opponent), folder, judge = match.plans, self._context.folder, self._judge
        match.grading = add_grading(
            folder,
            self._benchmarks[plan.inputs],
            plan,
            judge.label,
            judge.model.identity,
            opponent=opponent[0] if opponent else None,
            settings=judge.model.settings,
            max_tokens=self._max_tokens,
            samples=self._samples,
        )
        scored = sum(row.state == "scored" for row in folder.verdicts[match.grading.id].values())
        judge.model.model.expect((match.grading.expected - scored) * len(match.plans))

    async def _grade(self, job: Job) -> Verdict:
        match = self.matches[job.match]
        assert match.grading
        inputs = match.plans[0].inputs
        question = self._questions[inputs][job.question]
        texts = [self._conversation(plan, job) for plan in match.plans]

        async def ask(first: list[str], second: list[str] | None = None) -> Opinion:
            def request_for(attempt: int) -> Request:
                return judge_request(
                    self._benchmarks[inputs],
                    question,
                    first,
                    second,
                    sample=job.judge_sample,
                    attempt=attempt,
                    max_tokens=self._max_tokens,
                )

            return await ask_for_opinion(
                self._judge.model, request_for, pairwise=second is not None, priority=job.match
            )

        try:
            if len(texts) == 1:
                outcome = _outcome([await ask(*texts)])
            else:
                # A failure of one order must not cancel the other, which may be paid for already.
                both = await asyncio.gather(ask(*texts), ask(*texts[::-1]), return_exceptions=True)
                outcome = _outcome([_unless_raised(opinion) for opinion in both])
            self._context.progress.judged += outcome["state"] == "scored"
            self._context.progress.failed += outcome["state"] != "scored"
        except CALL_ERRORS as error:
            state = self._context.state_after(self._judge.label, error)
            outcome = {"state": state, "error": str(error), "usage": error.paid}
        return Verdict(
            v=FORMAT,
            grading=match.grading.id,
            question=job.question,
            category=question.category,
            turn=job.turn,
            sample=job.sample,
            judge_sample=job.judge_sample,
            **outcome,
        )

    def _conversation(self, plan: Plan, job: Job) -> list[str]:
        """The answers up to this turn. The earlier ones are those that the model itself saw."""
        folder = self._context.folder
        place = folder.answers[plan.id][job.question, job.turn, job.sample].call
        assert place
        request, reply = folder.journal.read(place)
        return [m["content"] for m in request.messages if m["role"] == "assistant"] + [reply.answer]


def _unless_raised(opinion: Opinion | BaseException) -> Opinion:
    if isinstance(opinion, BaseException):
        raise opinion
    return opinion


def _outcome(opinions: list[Opinion]) -> dict[str, Any]:
    """The fields of a Verdict that the judge's one opinion, or its two orders, decide."""
    outcome: dict[str, Any] = {
        "calls": [[call.place for call in opinion.calls] for opinion in opinions],
        "usage": sum((opinion.usage for opinion in opinions), NOTHING),
        "asked_again": any(len(opinion.calls) > 1 for opinion in opinions),
        "served_as": sorted({call.reply.model for o in opinions for call in o.calls} - {""}),
    }
    readings = []
    for opinion in opinions:
        if opinion.reading is None:
            return outcome | dict(zip(("state", "error"), opinion.failure, strict=True))
        readings.append(opinion.reading)
    outcome |= {"state": "scored", "conflicting": any(r.conflicting for r in readings)}
    if len(readings) == 1:
        return outcome | {"score": readings[0].value}
    orders = [winners[reading.value] for winners, reading in zip(_WINNERS, readings, strict=True)]
    return outcome | {"orders": orders, "winner": orders[0] if orders[0] == orders[1] else "tie"}

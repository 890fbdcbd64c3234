"""From one item of the queue to its row: the judge's opinion, or its opinion in each order."""

from msgspec.structs import replace

from mtbench.benchmark.requests import judge_request
from mtbench.benchmark.types import Benchmark, Question
from mtbench.folder.records import add_grading
from mtbench.folder.rows import Grading, Verdict, Winner, winner_of
from mtbench.pipeline.context import Context, Participant, all_of
from mtbench.pipeline.matches import Job, Match
from mtbench.pipeline.opinion import Opinion, ask_for_opinion
from mtbench_backends.calls import NOTHING, Request
from mtbench_backends.errors import CALL_ERRORS
from mtbench_backends.jsonl import FORMAT

# The judge's verdict in each order: our model is A first, and then B.
_WINNERS: list[dict[object, Winner]] = [
    {"A": "model", "B": "opponent", "tie": "tie"},
    {"A": "opponent", "B": "model", "tie": "tie"},
]


class Grader:
    def __init__(self, context: Context, judge: Participant, max_tokens: int, samples: int) -> None:
        self._context, self._folder, self._judge = context, context.folder, judge
        self._max_tokens, self._samples = max_tokens, samples
        self._questions: dict[str, dict[str, Question]] = {}  # By a grading's `inputs`, and by id.

    def open(self, match: Match, benchmark: Benchmark) -> Grading:
        """Record that the judge, which must be identified by now, is to grade this match."""
        grading = add_grading(
            self._folder,
            benchmark,
            match.plan,
            self._judge.label,
            self._judge.identity,
            opponent=match.opponent,
            settings=self._judge.settings,
            max_tokens=self._max_tokens,
            samples=self._samples,
        )
        if grading.inputs not in self._questions:
            self._questions[grading.inputs] = {q.id: q for q in benchmark.questions}
        scored = sum(row.state == "scored" for row in self._folder.verdicts[grading.id].values())
        orders = 2 if match.opponent else 1
        self._judge.model.expect((grading.expected - scored) * orders)
        return grading

    async def grade(self, grading: Grading, job: Job) -> Verdict:
        blank = Verdict(
            v=FORMAT,
            grading=grading.id,
            question=job.question,
            category=self._questions[grading.inputs][job.question].category,
            turn=job.turn,
            sample=job.sample,
            judge_sample=job.judge_sample,
            state="failed",
        )
        ours = self._conversation(grading.plan, job)
        theirs = self._conversation(grading.opponent, job) if grading.opponent else None
        try:
            if theirs is None:
                opinions = [await self._ask(grading, job, ours)]
            else:
                orders = (ours, theirs), (theirs, ours)
                opinions = await all_of(self._ask(grading, job, *order) for order in orders)
        except CALL_ERRORS as error:
            state = self._context.state_after(self._judge.label, error)
            return replace(blank, state=state, error=str(error), usage=error.paid)
        verdict = _filled_in(blank, opinions)
        if verdict.state == "scored":
            self._context.progress.judged += 1
        else:
            self._context.progress.failed += 1
        return verdict

    def _conversation(self, plan_id: str, job: Job) -> list[str]:
        """The answers up to this turn. The earlier ones are those that the model itself saw."""
        place = self._folder.answers[plan_id][job.question, job.turn, job.sample].call
        assert place
        request, reply = self._folder.journal.read(place)
        return [m["content"] for m in request.messages if m["role"] == "assistant"] + [reply.answer]

    async def _ask(
        self, grading: Grading, job: Job, first: list[str], second: list[str] | None = None
    ) -> Opinion:
        def request_for(attempt: int) -> Request:
            return judge_request(
                self._folder.benchmark(grading.inputs),
                self._questions[grading.inputs][job.question],
                first,
                second,
                sample=job.judge_sample,
                attempt=attempt,
                max_tokens=self._max_tokens,
            )

        return await ask_for_opinion(
            self._judge, request_for, pairwise=second is not None, priority=job.match
        )


def _filled_in(blank: Verdict, opinions: list[Opinion]) -> Verdict:
    """A Verdict with all that the judge's one opinion, or its two orders, decide."""
    verdict = replace(
        blank,
        calls=[[call.place for call in opinion.calls] for opinion in opinions],
        usage=sum((opinion.usage for opinion in opinions), NOTHING),
        asked_again=any(len(opinion.calls) > 1 for opinion in opinions),
        served_as=sorted({call.reply.model for o in opinions for call in o.calls} - {""}),
    )
    readings = []
    for opinion in opinions:
        if opinion.reading is None:
            state, error = opinion.failure
            return replace(verdict, state=state, error=error)
        readings.append(opinion.reading)
    if len(readings) == 1:
        (rating,) = readings
        return replace(verdict, state="scored", score=rating.value, conflicting=rating.conflicting)
    orders = [winners[reading.value] for winners, reading in zip(_WINNERS, readings, strict=True)]
    return replace(verdict, state="scored", winner=winner_of(orders), orders=orders)

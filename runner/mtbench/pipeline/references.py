"""References that a model writes, by holding the conversation itself."""

from mtbench.benchmark.load import needing_references, with_references
from mtbench.benchmark.requests import answer_request
from mtbench.benchmark.types import JUDGE_MAX_TOKENS, Benchmark, Question
from mtbench.pipeline.context import Participant, all_of
from mtbench_backends.errors import Refused


async def with_written_references(benchmark: Benchmark, writer: Participant) -> Benchmark:
    written: dict[str, list[str]] = {}

    async def write(question: Question) -> None:
        answers: list[str] = []
        async with writer.model.room:
            for _ in question.turns:
                request = answer_request(question, answers, max_tokens=JUDGE_MAX_TOKENS)
                try:
                    reply = (await writer(request)).reply
                except Refused:
                    return
                # Half a solution would mislead the judge. The report counts those left without.
                if reply.finish == "length" or not reply.answer.strip():
                    return
                answers.append(reply.answer)
        written[question.id] = answers

    await writer.identify()
    await all_of(map(write, needing_references(benchmark)))
    await writer.model.finish()
    return with_references(benchmark, written, writer.label)

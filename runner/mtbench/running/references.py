"""References that a model writes, by holding the conversation itself."""

from contextlib import suppress

from mtbench.questions.load import needing_references, with_references
from mtbench.questions.types import JUDGE_MAX_TOKENS, Benchmark, Question
from mtbench.running.answering import conversation
from mtbench.running.context import all_of
from mtbench.running.models import Candidate
from mtbench_backends.errors import Refused


async def with_written_references(
    benchmarks: list[Benchmark], writer: Candidate
) -> list[Benchmark]:
    async def written(question: Question) -> list[str]:
        async with writer.model.room:
            with suppress(Refused):
                async for call, answers in conversation(writer, question, JUDGE_MAX_TOKENS):
                    # Half a solution would mislead the judge. The report counts those left without.
                    if call.reply.finish == "length" or not answers[-1].strip():
                        break
                    if len(answers) == len(question.turns):
                        return answers
        return []

    async def referenced(benchmark: Benchmark) -> Benchmark:
        questions = needing_references(benchmark)
        references = zip(questions, await all_of(map(written, questions)), strict=True)
        return with_references(benchmark, {q.id: texts for q, texts in references}, writer.label)

    await writer.identify()
    done = await all_of(map(referenced, benchmarks))
    await writer.model.finish()
    return done

"""One model's answers: its plans before them, each conversation, and the marks afterwards."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec.structs import replace

from mtbench.folder.records import add_mark, add_plan, answer_row, failed_answer_rows
from mtbench.folder.rows import Answer, GpuTime, Origin, Plan
from mtbench.folder.select import history
from mtbench.folder.store import RunFolder
from mtbench.questions.load import needing_references, with_references
from mtbench.questions.requests import answer_request
from mtbench.questions.types import JUDGE_MAX_TOKENS, Benchmark, Question
from mtbench.running.context import RunContext, Tally, all_of
from mtbench.running.failed_runs import mark_present, mark_unidentified
from mtbench.running.models import Candidate
from mtbench.running.origin import command_of
from mtbench_backends.errors import CALL_ERRORS, Refused
from mtbench_backends.store.journal import Call
from mtbench_backends.store.jsonl import FORMAT


async def begin_answering(
    run: RunContext, tally: Tally, model: Candidate, asked: list[Benchmark]
) -> list[Plan]:
    """Record which weights its label now means, on each benchmark. Nothing, if we cannot tell."""
    try:
        identity = await model.identify()
    except CALL_ERRORS as error:
        tally.give_up(model.label, error)
        mark_unidentified(run.folder, model.label, [each.name for each in asked], error)
        return []
    plans = [
        add_plan(
            run.folder,
            benchmark,
            model.label,
            identity,
            settings=model.table.affecting_answers(),
            max_tokens=run.settings.max_tokens,
            samples=run.settings.samples,
            step=model.step,
            weights=model.model.weights,
            origin=Origin(model.source, command_of(run.settings), model.model.engine),
        )
        for benchmark in asked
    ]
    mark_present(run, plans)
    for plan in plans:  # Until `finish_answering` has confirmed whose the new answers are.
        if sum(bool(row.call) for row in run.folder.answers[plan.id].values()) < plan.expected:
            run.folder.in_progress.add(plan.id)
    tally.expect(answers=sum(plan.expected for plan in plans))
    return plans


async def conversation(
    model: Candidate, question: Question, max_tokens: int, sample: int = 0
) -> AsyncIterator[tuple[Call, list[str]]]:
    """Each turn's call, with the answers so far."""
    table, answers = model.table, list[str]()
    for _ in question.turns:
        request = answer_request(
            question, answers, sample=sample, max_tokens=max_tokens, system=table.system
        )
        if table.temperature is not None:
            own = table.temperature == "own"
            request = replace(request, temperature=None if own else table.temperature)
        call = await model(request)
        answers.append(call.reply.answer)
        yield call, answers


async def answers_to(
    folder: RunFolder, tally: Tally, model: Candidate, plan: Plan, question: Question, sample: int
) -> AsyncIterator[Answer]:
    """Record a row for each turn, whether or not it was answered, and yield it."""
    answers: list[str] = []
    try:
        async for call, answers in conversation(model, question, plan.max_tokens, sample):
            row = answer_row(plan, question, answers, sample, call)
            folder.add(row)
            tally.count(answered=1)
            yield row
    except CALL_ERRORS as error:
        state = tally.count_failed_call(model.label, error, len(question.turns) - len(answers))
        for row in failed_answer_rows(plan, question, sample, state, error, len(answers) + 1):
            folder.add(row, replaces_success=True)
            yield row


async def finish_answering(
    run: RunContext, tally: Tally, candidate: Candidate, plans: list[Plan]
) -> None:
    """Let the model go, and record whether its answers were surely its own."""
    folder, model = run.folder, candidate.model
    try:
        await model.finish()
        for plan in plans:
            add_mark(folder, plan.id, "clear")
    except CALL_ERRORS as error:
        tally.give_up(candidate.label, error)
        for plan in plans:
            if error.casts_doubt:
                add_mark(folder, plan.id, "doubt", str(error))
            # After an outage, the missing answers already keep the result from standing.
            elif all(row.state != "failed" for row in folder.answers[plan.id].values()):
                add_mark(folder, plan.id, "doubt", f"its weights could not be confirmed: {error}")
    for plan in plans:
        folder.in_progress.discard(plan.id)
        if model.engine not in ("", plan.origin.engine):  # A server that we start tells only then.
            latest = history(folder, plan.label, plan.held_out, plan.benchmark)[0]
            if latest.id == plan.id:
                folder.add(replace(latest, origin=replace(latest.origin, engine=model.engine)))
        if seconds := model.gpu_seconds * plan.expected / sum(each.expected for each in plans):
            price = run.settings.gpu_hour_price
            dollars = None if price is None else price * seconds / 3600
            folder.add(
                GpuTime(v=FORMAT, plan=plan.id, at=time.time(), seconds=seconds, dollars=dollars)
            )


async def with_written_references(
    benchmarks: list[Benchmark], writer: Candidate
) -> list[Benchmark]:
    """References that a model writes, by holding the conversation itself."""

    async def written(question: Question) -> list[str]:
        async with writer.model.slots:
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

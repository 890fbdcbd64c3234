"""One model's answers: its plans before them, each conversation, and their standing afterwards."""

import time
from collections.abc import AsyncIterator

from msgspec.structs import replace

from mtbench.folder import begun
from mtbench.folder.records import add_mark, add_plan, answer_row, failed_answer_rows
from mtbench.folder.rows import Answer, GpuTime, Origin, Plan
from mtbench.folder.select import history
from mtbench.questions.requests import answer_request
from mtbench.questions.types import Question
from mtbench.running.context import Run
from mtbench.running.last_run import mark_failed, targets_of
from mtbench.running.models import Candidate
from mtbench.running.origin import command_of
from mtbench_backends.errors import CALL_ERRORS, Doubt
from mtbench_backends.store.journal import Call
from mtbench_backends.store.jsonl import FORMAT


async def begin_answering(run: Run, model: Candidate) -> list[Plan]:
    """Record which weights its label now means, on each benchmark. Nothing, if we cannot tell."""
    try:
        identity = await model.identify()
    except CALL_ERRORS as error:
        run.give_up(model.label, error)
        targets = targets_of(run.folder, [model.label], [each.name for each in run.asked])
        mark_failed(run.folder, targets, str(error))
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
        for benchmark in run.asked
    ]
    for plan in plans:  # Until `finish_answering` has confirmed whose the new answers are.
        if sum(bool(row.call) for row in run.folder.answers[plan.id].values()) < plan.expected:
            begun.begin(run.folder.path, plan.id)
    run.plans += plans
    run.progress.answers_expected += sum(plan.expected for plan in plans)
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
    run: Run, model: Candidate, plan: Plan, question: Question, sample: int
) -> AsyncIterator[Answer]:
    """Record a row for each turn, and yield those that were answered."""
    answers: list[str] = []
    try:
        async for call, answers in conversation(model, question, plan.cap, sample):
            row = answer_row(plan, question, answers, sample, call)
            run.folder.add(row)
            run.progress.answered += 1
            yield row
    except CALL_ERRORS as error:
        state = run.state_after(model.label, error, items=len(question.turns) - len(answers))
        for row in failed_answer_rows(plan, question, sample, state, error, len(answers) + 1):
            run.folder.add(row, withdraw=True)


async def finish_answering(run: Run, candidate: Candidate, plans: list[Plan]) -> None:
    """Let the model go, and record whether its answers were surely its own."""
    folder, model = run.folder, candidate.model
    try:
        await model.finish()
        for plan in plans:
            add_mark(folder, plan.id, "clear")
    except CALL_ERRORS as error:
        run.give_up(candidate.label, error)
        for plan in plans:
            if isinstance(error, Doubt):
                add_mark(folder, plan.id, "doubt", str(error))
            # After an outage, the missing answers already keep the result from standing.
            elif all(row.state != "failed" for row in folder.answers[plan.id].values()):
                add_mark(folder, plan.id, "doubt", f"its weights could not be confirmed: {error}")
    for plan in plans:
        begun.end(folder.path, plan.id)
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

"""Making rows: what a plan's id covers, and what is measured of an answer."""

import re
import time
from typing import Any, Literal

from msgspec import to_builtins

from mtbench.benchmark.checks import check_answer, style_of
from mtbench.benchmark.types import JUDGE_MAX_TOKENS, MAX_TOKENS, Benchmark, Question
from mtbench.folder.rows import Answer, Grading, Mark, Plan, Protocol, Standing, label_target
from mtbench.folder.store import RunFolder
from mtbench.version import VERSION
from mtbench_backends.calls import NOTHING
from mtbench_backends.errors import Error
from mtbench_backends.journal import Call
from mtbench_backends.jsonl import FORMAT, digest

_STEP = re.compile(r"(?:checkpoint|ckpt|step|iter)[-_=]?([0-9]{1,15})$", re.IGNORECASE)


def protocol_of(benchmark: Benchmark, max_tokens: int, samples: int) -> Protocol:
    questions = _by_id(benchmark)
    asked = [[q.id, q.category, q.turns, q.system, q.temperature, q.checks] for q in questions]
    return {
        "questions": digest(to_builtins(asked)),
        "max_tokens": str(max_tokens),
        "samples": str(samples),
    }


def add_plan(
    folder: RunFolder,
    benchmark: Benchmark,
    label: str,
    identity: str,
    *,
    settings: dict[str, Any] | None = None,
    max_tokens: int = MAX_TOKENS,
    samples: int = 1,
    step: int | None = None,
) -> Plan:
    questions, protocol = benchmark.questions, protocol_of(benchmark, max_tokens, samples)
    if step is None and (numbered := _STEP.search(label)):
        step = int(numbered[1])
    plan = Plan(
        v=FORMAT,
        id=digest([identity, settings or {}, protocol]),
        label=label,
        at=time.time(),
        identity=identity,
        settings=settings or {},
        protocol=protocol,
        inputs=folder.keep(benchmark),
        questions=benchmark.names["questions"],
        expected=samples * sum(len(question.turns) for question in questions),
        held_out=all(question.held_out for question in questions),
        step=step,
        version=VERSION,
    )
    folder.add(plan)
    add_mark(folder, label_target(label), "clear")
    return plan


def add_grading(
    folder: RunFolder,
    benchmark: Benchmark,
    plan: Plan,
    judge: str,
    identity: str,
    *,
    opponent: Plan | None = None,
    settings: dict[str, Any] | None = None,
    max_tokens: int = JUDGE_MAX_TOKENS,
    samples: int = 1,
) -> Grading:
    protocol = plan.protocol | {
        "mode": "pairwise" if opponent else "single",
        "judge": identity,
        "judge_settings": digest(settings) if settings else "default",
        "judge_max_tokens": str(max_tokens),
        "judge_samples": str(samples),
        "prompts": digest(to_builtins(benchmark.prompts)),
        "references": digest([[q.id, q.references, q.rubric] for q in _by_id(benchmark)]),
    }
    departures = list(benchmark.departures)
    if plan.protocol["max_tokens"] != str(MAX_TOKENS):
        departures.append(f"answers capped at {plan.protocol['max_tokens']} tokens")
    if max_tokens != JUDGE_MAX_TOKENS:
        departures.append(f"judge capped at {max_tokens} tokens")
    for whose, changed in (("model", plan.settings), ("judge", settings)):
        if changed:
            departures.append(f"the {whose}'s own {', '.join(changed)}")
    grading = Grading(
        v=FORMAT,
        id=digest([plan.id, opponent and opponent.id, protocol]),
        at=time.time(),
        plan=plan.id,
        label=plan.label,
        opponent=opponent.id if opponent else "",
        opponent_label=opponent.label if opponent else "",
        judge=judge,
        protocol=protocol,
        inputs=folder.keep(benchmark),
        names=benchmark.names,
        departures=departures,
        unreferenced=benchmark.unreferenced,
        expected=plan.expected * samples,
        version=VERSION,
    )
    folder.add(grading)
    return grading


def answer_row(plan: Plan, question: Question, turn: int, sample: int, call: Call) -> Answer:
    reply = call.reply
    text = reply.answer
    return Answer(
        v=FORMAT,
        plan=plan.id,
        question=question.id,
        category=question.category,
        turn=turn,
        sample=sample,
        state="answered",
        call=call.place,
        usage=call.usage,
        served_as=reply.model,
        empty=not text.strip(),
        truncated=reply.finish == "length",
        thinking=bool(reply.reasoning) or text != reply.text,
        style=style_of(text),
        checks=check_answer(question, turn, text),
        stage=reply.stage,
    )


def failed_answer_row(
    plan: Plan,
    question: Question,
    turn: int,
    sample: int,
    state: Literal["failed", "refused"],
    error: Error,
    failed_turn: int,
) -> Answer:
    own = turn == failed_turn
    return Answer(
        v=FORMAT,
        plan=plan.id,
        question=question.id,
        category=question.category,
        turn=turn,
        sample=sample,
        state=state,
        error=str(error) if own else f"not asked, since turn {failed_turn} has no answer",
        usage=error.paid if own else NOTHING,
    )


def add_mark(folder: RunFolder, target: str, state: Standing, reason: str = "") -> None:
    folder.add(Mark(v=FORMAT, target=target, at=time.time(), state=state, reason=reason))


def _by_id(benchmark: Benchmark) -> list[Question]:
    """Sorting a question file must not make its results incomparable."""
    return sorted(benchmark.questions, key=lambda question: question.id)

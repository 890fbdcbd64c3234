"""Making rows: what a plan's id covers, and what is measured of an answer."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import to_builtins
from msgspec.structs import replace

from mtbench.folder.rows import (
    POINTS,
    Answer,
    EvalProtocol,
    Grading,
    Mark,
    MarkState,
    Origin,
    Plan,
    Verdict,
    label_target,
    settings_in_words,
    text_hash,
    winner_by,
)
from mtbench.folder.store import RunFolder
from mtbench.grading.mode import Mode, Score
from mtbench.grading.modes import MODES
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.checks import check_answer
from mtbench.questions.style import style_of
from mtbench.questions.types import MT_BENCH, Benchmark, Question
from mtbench.version import VERSION
from mtbench_backends.calls import NOTHING
from mtbench_backends.errors import Error
from mtbench_backends.steps import step_in
from mtbench_backends.store.journal import Call
from mtbench_backends.store.jsonl import FORMAT, digest


def protocol_of(benchmark: Benchmark, max_tokens: int | None, samples: int) -> EvalProtocol:
    questions = _by_id(benchmark)
    asked = [
        [q.id, q.category, q.turns, q.system, q.temperature, q.checks, *q.context]
        for q in questions
    ]
    return {
        "questions": digest(to_builtins(asked)),
        "max_tokens": str(token_limit(benchmark, max_tokens)),
        "samples": str(samples),
    } | ({} if benchmark.name == MT_BENCH else {"benchmark": benchmark.name})


def token_limit(benchmark: Benchmark, chosen: int | None) -> int:
    return chosen or max(benchmark.logged_limit or 0, BENCHMARKS[benchmark.name].max_tokens)


def add_plan(
    folder: RunFolder,
    benchmark: Benchmark,
    label: str,
    identity: str,
    *,
    settings: dict[str, Any] | None = None,
    max_tokens: int | None = None,
    samples: int = 1,
    step: int | None = None,
    weights: str = "",
    origin: Origin | None = None,
) -> Plan:
    questions, protocol = benchmark.questions, protocol_of(benchmark, max_tokens, samples)
    plan = Plan(
        v=FORMAT,
        id=digest([identity, settings or {}, protocol]),
        label=label,
        at=time.time(),
        identity=identity,
        settings=settings or {},
        protocol=protocol,
        inputs=folder.store_benchmark(benchmark),
        questions=benchmark.names["questions"],
        expected=samples * sum(len(question.turns) for question in questions),
        held_out=all(question.held_out for question in questions),
        step=step_in(label) if step is None else step,
        benchmark=benchmark.name,
        trial=benchmark.trial,
        weights=weights,
        origin=origin or Origin(),
        version=VERSION,
    )
    folder.add(plan)
    # A rerun that changes nothing keeps the date and the command that made the result.
    plan = next(stored for stored in reversed(folder.plans[label]) if stored.id == plan.id)
    add_mark(folder, label_target(label, benchmark.name), "clear")
    folder.in_progress.discard(label_target(label, benchmark.name))
    return plan


def add_part_of(folder: RunFolder, whole: Plan, benchmark: Benchmark) -> Plan | None:
    """A plan for the stored answers to just these questions, if `whole` has asked them all."""
    ids, stored = {question.id for question in benchmark.questions}, folder.benchmark(whole.inputs)
    part = replace(stored, questions=[q for q in stored.questions if q.id in ids])
    limit, samples = int(whole.protocol["max_tokens"]), whole.samples
    rows = [row for row in folder.answers[whole.id].values() if row.question in ids]
    asked = samples * sum(len(question.turns) for question in benchmark.questions)
    if len(rows) < asked or protocol_of(part, limit, samples) != protocol_of(
        benchmark, limit, samples
    ):
        return None
    plan = add_plan(
        folder,
        benchmark,
        whole.label,
        whole.identity,
        settings=whole.settings,
        max_tokens=limit,
        samples=samples,
        step=whole.step,
        weights=whole.weights,
        origin=whole.origin,
    )
    for row in rows:
        folder.add(replace(row, plan=plan.id))
    return plan


def add_grading(
    folder: RunFolder,
    benchmark: Benchmark,
    plan: Plan,
    judge: str,
    identity: str,
    *,
    mode: Mode | None = None,
    opponent: Plan | None = None,
    is_baseline: bool = False,
    settings: dict[str, Any] | None = None,
    max_tokens: int | None = None,
    samples: int = 1,
    system: str = "",
    gated_candidate: str = "",
    later_judge: bool = False,
) -> Grading:
    official = BENCHMARKS[benchmark.name]
    mode = mode or MODES["pairwise" if opponent else "single"]
    usual_limit = official.judge_max_tokens if mode.name == official.mode else mode.max_tokens
    max_tokens = max_tokens or usual_limit
    protocol = plan.protocol | {
        "mode": mode.name,
        "judge": identity,
        "judge_settings": digest(settings) if settings else "default",
        "judge_max_tokens": str(max_tokens),
        "judge_samples": str(samples),
        "prompts": digest(to_builtins(benchmark.prompts)),
        "references": digest([[q.id, q.references, q.rubric] for q in _by_id(benchmark)]),
    }
    protocol |= {"system": digest(system)} if system else {}
    protocol |= {"scale": "{:.15g} to {:.15g}".format(*mode.scale)} if mode.form.scale else {}
    protocol |= {"verdict": mode.form.verdict} if mode.form.verdict else {}
    answers = plan.expected
    if mode.by_criteria:
        protocol["criteria"] = digest(to_builtins([[q.id, q.criteria] for q in _by_id(benchmark)]))
        answers = plan.samples * sum(len(mode.turns_graded(q)) for q in benchmark.questions)
    departures = list(benchmark.departures)
    departures += _departures_from_official(plan, opponent, mode, identity, settings)
    if max_tokens != usual_limit:
        departures.append(f"judge capped at {max_tokens} tokens")
    grading = Grading(
        v=FORMAT,
        id=digest([plan.id, opponent and opponent.id, protocol]),
        at=time.time(),
        plan=plan.id,
        label=plan.label,
        opponent=opponent.id if opponent else "",
        opponent_label=opponent.label if opponent else "",
        baseline=opponent.id if opponent and is_baseline else "",
        judge=judge,
        protocol=protocol,
        system=system,
        inputs=folder.store_benchmark(benchmark),
        names=benchmark.names,
        departures=departures,
        unreferenced=benchmark.unreferenced,
        gated_candidate=gated_candidate,
        later_judge=later_judge,
        expected=answers * samples,
        version=VERSION,
    )
    folder.add(grading)
    return grading


def _departures_from_official(
    plan: Plan, opponent: Plan | None, mode: Mode, judge: str, settings: Mapping[str, object] | None
) -> Iterator[str]:
    """In words, how a grading differs from its benchmark's own rules.

    `judge` is the judge's identity, and `settings` are its own.
    """
    official = BENCHMARKS[plan.benchmark]
    if official.name != MT_BENCH:  # Both of its modes are official.
        if mode.name != official.mode:
            yield f"graded in the {mode.name} mode, not {official.mode}"
        if official.baseline and opponent and opponent.label != official.baseline:
            yield f"played against {opponent.label}, not {official.baseline}"
    elif mode.name not in ("single", "pairwise"):
        yield f"graded in the {mode.name} mode"
    name = judge.partition(":")[2].partition("#")[0].rpartition("/")[2]
    if official.judges and name not in official.judges:
        yield f"another judge than {' or '.join(official.judges)}"
    if plan.protocol["max_tokens"] != str(official.max_tokens):
        yield f"answers capped at {plan.protocol['max_tokens']} tokens"
    for player in filter(None, (plan, opponent)):
        yield from (f"answers with {words}" for words in settings_in_words(player.settings))
    yield from (f"judged with {words}" for words in settings_in_words(settings or {}))


def answer_row(
    plan: Plan, question: Question, answers: list[str], sample: int, call: Call
) -> Answer:
    """`answers` are those of the conversation so far. The last is the call's."""
    reply, turn, text = call.reply, len(answers), answers[-1]
    return Answer(
        v=FORMAT,
        plan=plan.id,
        question=question.id,
        category=question.category,
        turn=turn,
        sample=sample,
        state="answered",
        call=call.ref,
        usage=call.usage,
        served_as=reply.model,
        empty=not text.strip(),
        truncated=reply.finish == "length",
        thinking=reply.thought,
        style=style_of(text),
        checks=check_answer(question, turn, text),
        stage=reply.stage,
        official_style=BENCHMARKS[plan.benchmark].measure(text),
        own_temperature=bool(reply.sent)
        and "temperature" not in reply.sent
        and plan.settings.get("temperature") != "own",
        text=text_hash(answers),
    )


def failed_answer_rows(
    plan: Plan,
    question: Question,
    sample: int,
    state: Literal["failed", "refused"],
    error: Error,
    failed_turn: int,
) -> list[Answer]:
    """For that turn, and for each one after it."""
    first = Answer(
        v=FORMAT,
        plan=plan.id,
        question=question.id,
        category=question.category,
        turn=failed_turn,
        sample=sample,
        state=state,
        error=str(error),
        usage=error.paid,
    )
    unasked = f"not asked, since turn {failed_turn} has no answer"
    later = range(failed_turn + 1, len(question.turns) + 1)
    return [first, *(replace(first, turn=turn, error=unasked, usage=NOTHING) for turn in later)]


def scored_verdict(verdict: Verdict, mode: Mode, readings: list[Score]) -> Verdict:
    """`readings` has one for each prompt, from the model's side. A game with none is a tie."""
    whole = mode.combine(readings) if readings else Score(0.5)
    verdict = replace(verdict, state="scored", weight=whole.weight, conflicting=whole.conflicting)
    if mode.players == 1:
        each = [(r.value, r.weight) for r in readings if mode.by_criteria]
        return replace(verdict, score=whole.value, readings=each)
    winner = winner_by(whole.value)
    verdict = replace(verdict, winner=winner, orders=[winner_by(each.value) for each in readings])
    if all(each.weight == 1 and each.value in POINTS.values() for each in [whole, *readings]):
        return verdict
    return replace(verdict, share=whole.value, readings=[(r.value, r.weight) for r in readings])


def add_mark(
    folder: RunFolder, target: str, state: MarkState, reason: str = "", beside: Sequence[str] = ()
) -> None:
    folder.add(
        Mark(v=FORMAT, target=target, at=time.time(), state=state, reason=reason, beside=[*beside])
    )


def _by_id(benchmark: Benchmark) -> list[Question]:
    """Sorting a question file must not make its results incomparable."""
    return sorted(benchmark.questions, key=lambda question: question.id)

"""A run's numbers as CSV files that a spreadsheet opens correctly."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mtbench.folder.evidence import judgment_of, questions_of, read_call
from mtbench.folder.results import Result
from mtbench.folder.rows import Answer, Grading, Verdict
from mtbench.folder.store import RunFolder
from mtbench.questions.transcript import as_text, parts_after, parts_before
from mtbench.reports.text import save
from mtbench_backends.calls import Usage

Row = dict[str, Any]

# What OWASP lists as starting a formula, with the full-width signs of Japanese spreadsheets.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")
_OUTCOMES = {"model": "win", "tie": "tie", "opponent": "loss", None: None}
_FLAGS = ("empty", "truncated", "thinking")
_TEXT_COLUMNS = ["question_text", "reference", "answer", "thinking_text", "reasons"]
ITEM_COLUMNS = (  # noqa: SIM905
    "label step held_out benchmark failed question category turn sample judge opponent "
    "judge_sample score outcome value weight "
    "answer_state verdict_state error empty truncated thinking stage "
    "answer_input_tokens answer_output_tokens answer_dollars answer_seconds "
    "judge_input_tokens judge_output_tokens judge_dollars judge_seconds"
).split()


def write_rows(path: Path, rows: list[Row], columns_if_empty: Sequence[str] = ("label",)) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_escape_formula, rows[0] if rows else columns_if_empty))
    writer.writerows(map(_escape_formula, row.values()) for row in rows)
    # Without a byte order mark, Excel reads UTF-8 in the local code page.
    save(path, ["\N{BYTE ORDER MARK}", text.getvalue()])


def item_rows(results: list[Result], folder: RunFolder | None = None) -> list[Row]:
    """One flat row for each verdict, and for each answer that has none, all with the same keys.

    With `folder`, they carry the words behind their numbers.
    """
    rows = [row for result in results for row in _items(result, folder)]
    blank = dict.fromkeys(ITEM_COLUMNS + _TEXT_COLUMNS * bool(folder))
    blank |= {key: None for row in rows for key in row}
    return [blank | row for row in rows]


def _items(result: Result, folder: RunFolder | None) -> Iterator[Row]:
    plan = result.plan
    model = {"label": result.label, "step": plan.step, "held_out": plan.held_out}
    model |= {"benchmark": plan.benchmark, "failed": result.failed or None}
    answers = {answer.item: _answer(answer, result.doubt) for answer in result.answers}
    verdicts: dict[tuple[str, int, int], list[Row]] = {}
    for graded in result.gradings:
        for verdict in graded.verdicts:
            row = _verdict(graded.grading, verdict)
            if listed := graded.criteria.get((verdict.question, verdict.turn)):
                met = zip(listed, verdict.readings, strict=False)
                missed = "\n".join(each.name for each, (value, _) in met if not value)
                row |= {"criteria": len(listed), "criteria_missed": missed or None}
            if folder:
                row["reasons"] = judgment_of(folder, graded, verdict).reasons or None
            verdicts.setdefault(verdict.item[:3], []).append(row)
    if folder:
        calls = {answer.item: answer.call for answer in result.answers}
        questions = questions_of(folder, result)
        for item in answers | verdicts:
            question, turn, call = questions[item[0]], item[1], calls.get(item)
            reply = read_call(folder, call) if call else None
            answers.setdefault(item, {}).update(
                question_text=question.turns[turn - 1],
                reference="".join(question.references[turn - 1 : turn]) or None,
                answer=reply and reply.text,
                thinking_text=(reply and reply.thinking) or None,
            )
            if question.context:
                answers[item]["history"] = as_text(parts_before(question)) or None
                answers[item]["tool_steps"] = as_text(parts_after(question)) or None
    # Imported judgments may have no answers.
    for item in answers | verdicts:
        where = dict(zip(("question", "turn", "sample"), item, strict=True))
        for judged in verdicts.get(item, [{}]):
            yield model | where | answers.get(item, {}) | judged


def _answer(answer: Answer, doubt: str) -> Row:
    row: Row = {"category": answer.category, **_usage("answer", answer.usage)}
    if doubt:
        return row | {"answer_state": "doubt", "error": doubt}
    if answer.state != "answered":
        return row | {"answer_state": answer.state, "error": answer.error}
    row |= {"answer_state": answer.state, "stage": answer.stage or None}
    row |= {flag: getattr(answer, flag) for flag in _FLAGS}
    return row | {f"check:{name}": passed for name, passed in answer.checks.items()}


def _verdict(grading: Grading, verdict: Verdict) -> Row:
    return {
        "category": verdict.category,
        "judge": grading.judge,
        "opponent": grading.opponent_label or None,
        "judge_sample": verdict.judge_sample,
        "score": verdict.score,
        "outcome": _OUTCOMES[verdict.winner],
        "value": verdict.value,
        "weight": None if verdict.value is None else verdict.weight,
        "verdict_state": verdict.state,
        **({"error": verdict.error} if verdict.error else {}),
        **_usage("judge", verdict.usage),
    }


def _usage(whose: str, usage: Usage) -> Row:
    """An imported reply has no usage, which is not the same as a free one."""
    if not (usage.input_tokens or usage.output_tokens or usage.seconds):
        return {}
    names = ("input_tokens", "output_tokens", "dollars", "seconds")
    return {f"{whose}_{name}": getattr(usage, name) for name in names}


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

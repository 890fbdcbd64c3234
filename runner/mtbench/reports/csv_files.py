"""A run's numbers as CSV files that a spreadsheet opens correctly."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mtbench.folder.results import Result
from mtbench.folder.rows import Answer, Grading, Verdict
from mtbench.reports.files import save
from mtbench.statistics.types import Report
from mtbench_backends.calls import Usage

Row = dict[str, Any]

# What OWASP lists as starting a formula, with the full-width signs of Japanese spreadsheets.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")
_OUTCOMES = {"model": "win", "tie": "tie", "opponent": "loss", None: None}
_FLAGS = ("empty", "truncated", "thinking")
_ITEM_COLUMNS = (  # noqa: SIM905
    "label step held_out question category turn sample judge opponent judge_sample score outcome "
    "answer_state verdict_state error empty truncated thinking stage "
    "answer_input_tokens answer_output_tokens answer_dollars answer_seconds "
    "judge_input_tokens judge_output_tokens judge_dollars judge_seconds"
).split()


def write_summary(path: Path, report: Report) -> None:
    _write(path, report.rows(), ["label"])


def write_items(path: Path, results: list[Result]) -> None:
    _write(path, item_rows(results), _ITEM_COLUMNS)


def item_rows(results: list[Result]) -> list[Row]:
    """One flat row for each verdict, and for each answer that has none, all with the same keys."""
    rows = [row for result in results for row in _items(result)]
    blank = dict.fromkeys(_ITEM_COLUMNS) | {key: None for row in rows for key in row}
    return [blank | row for row in rows]


def _items(result: Result) -> Iterator[Row]:
    model = {"label": result.label, "step": result.plan.step, "held_out": result.plan.held_out}
    answers = {answer.item: _answer(answer, result.doubt) for answer in result.answers}
    verdicts: dict[tuple[str, int, int], list[Row]] = {}
    for graded in filter(None, [result.single, *result.pairs]):
        for verdict in graded.verdicts:
            verdicts.setdefault(verdict.item[:3], []).append(_verdict(graded.grading, verdict))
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


def _write(path: Path, rows: list[Row], columns_if_empty: list[str]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, rows[0] if rows else columns_if_empty))
    writer.writerows(map(_inert, row.values()) for row in rows)
    # Without a byte order mark, Excel reads UTF-8 in the local code page.
    save(path, "\N{BYTE ORDER MARK}" + text.getvalue())


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

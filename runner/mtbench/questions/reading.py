"""Question files: FastChat's, Arena-Hard's and AlpacaEval's, and spreadsheets."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mtbench.questions.benchmarks import BENCHMARKS, identify
from mtbench.questions.checks import read_check
from mtbench.questions.columns import (
    Cells,
    Meaning,
    cells_of,
    column,
    sheet_rows,
    text_of,
    texts_of,
)
from mtbench.questions.files import as_id, at_line, is_json, json_rows, read_text, short_name
from mtbench.questions.types import (
    MT_BENCH,
    OTHER_TEMPERATURE,
    REFERENCED_CATEGORIES,
    TEMPERATURES,
    Check,
    Question,
)
from mtbench_backends.errors import UsageError
from mtbench_backends.store.jsonl import digest

MAX_QUESTIONS = 1_000_000
MAX_CHARACTERS = 4_000_000

_YES = ("true", "yes", "y", "x", "1", "wahr", "ja", "vrai", "oui", "是", "✓")
_NO = ("false", "no", "n", "-", "0", "falsch", "nein", "faux", "non", "否")


def read_questions(path: Path, benchmark: str = MT_BENCH) -> tuple[list[Question], str]:
    """The questions in a file as that benchmark asks them, and what a report calls them."""
    text, spec = read_text(path), BENCHMARKS[benchmark]
    sheet = not is_json(path, text)
    name = spec.title if spec.questions in identify(text.encode()) else short_name(path)
    questions: list[Question] = []
    lines: dict[str, int] = {}
    noted: set[str] = set()
    made_for = ""
    for line, row in sheet_rows(path, text, "question") if sheet else json_rows(path, text):
        with at_line(path, line):
            if "uid" in row and "prompt" in row:
                made_for = "Arena-Hard"
            elif "instruction" in row and not any(map(_is_question, row)):
                made_for = "AlpacaEval" if "dataset" in row else made_for
                row = _from_alpaca(row)
            question = _question(cells_of(row), sheet, spec.temperature)
            if question.id in lines:
                raise ValueError(f"question {question.id} is already on line {lines[question.id]}")
            if len(questions) == MAX_QUESTIONS:
                raise ValueError(f"the limit is {MAX_QUESTIONS:,} questions")
        questions.append(question)
        lines[question.id] = line
        if "reference" in row and not sheet:
            noted.add(question.id)
    if not questions:
        raise UsageError(f"{path} holds no questions")
    if not spec.title.startswith(made_for):
        name += f" (not an {made_for} score, which needs that --benchmark)"
    if spec.category and {q.category for q in questions} == {"hard_prompt", "creative_writing"}:
        questions = [question for question in questions if question.category == spec.category]

    # "Orders" typed once among many "orders" is no category of its own.
    usual: dict[str, str] = {}
    for category, _ in Counter(sorted(q.category for q in questions)).most_common():
        usual.setdefault(category.casefold(), category)
    questions = [replace(q, category=usual[q.category.casefold()]) for q in questions]

    # In FastChat's own sets "reference" is a note for people, which its judge never sees.
    translation = {question.category for question in questions} == set(TEMPERATURES)
    if translation or (path.parent / "reference_answer").is_dir():
        questions = [replace(q, references=[]) if q.id in noted else q for q in questions]
    if translation:
        questions = [
            replace(q, open_ended=q.category not in REFERENCED_CATEGORIES) for q in questions
        ]
    return questions, name


def _is_question(heading: str) -> bool:
    return (meaning := column(heading)) is not None and meaning.name == "question"


def _from_alpaca(row: dict[str, Any]) -> dict[str, Any]:
    """Its files of answers and of annotations hold the questions too, among much else."""
    asked = row["instruction"]
    if row.get("input"):
        asked = f"{asked}\n\n{row['input']}"
    known = {heading: value for heading, value in row.items() if column(heading)}
    return {"category": row.get("dataset")} | known | {"question": asked}


def _question(cells: Cells, sheet: bool, temperature: float | None) -> Question:
    turns = texts_of(cells, "question")
    if not turns:
        raise ValueError('this row has no "question" (or "turns", or "prompt")')
    for turn, text in enumerate(turns, 1):
        if not text.strip():
            raise ValueError(f"turn {turn} is empty")
    for key in cells:
        if key.turn > len(turns):
            raise ValueError(f'there is a "{key.name}" for turn {key.turn}, but no such turn')
    system, rubric = text_of(cells, "system"), text_of(cells, "rubric")
    references = texts_of(cells, "reference")
    if sum(map(len, [*turns, *references, system, rubric])) > MAX_CHARACTERS:
        raise ValueError(f"this question is over the limit of {MAX_CHARACTERS:,} characters")
    category = text_of(cells, "category").strip() or "general"
    if category.lower() in TEMPERATURES:
        category = category.lower()
    if temperature is None:
        temperature = TEMPERATURES.get(category, OTHER_TEMPERATURE)
    checks = [read_check(cells, turn, sheet) for turn in range(1, len(turns) + 1)]
    return Question(
        # A row number would change, and cost new calls, whenever a row is inserted above.
        id=as_id(cells[Meaning("id")]) if Meaning("id") in cells else digest([system, turns])[:10],
        category=category,
        turns=turns,
        temperature=_temperature(text_of(cells, "temperature"), temperature),
        system=system,
        held_out=_yes(cells.get(Meaning("held_out"), False)),
        checks=checks if any(check != Check() for check in checks) else [],
        references=references + [""] * (len(turns) - len(references)) if references else [],
        rubric=rubric,
    )


def _temperature(text: str, usual: float) -> float:
    if not text:
        return usual
    if not re.fullmatch(r"\d*[.,]?\d+", text) or float(text.replace(",", ".")) > 2:
        raise ValueError(f"the temperature must be a number from 0 to 2, not {text[:40]!r}")
    return float(text.replace(",", "."))


def _yes(value: object) -> bool:
    word = str(value).strip().lower().removesuffix(".0")
    if word not in _YES + _NO:
        raise ValueError(f'"held_out" must be yes, no or blank, not {word[:40]!r}')
    return word in _YES

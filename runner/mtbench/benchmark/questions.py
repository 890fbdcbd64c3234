"""Question files: FastChat's JSONL, Arena-Hard's JSONL, and spreadsheets."""

import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from mtbench.benchmark import official
from mtbench.benchmark.checks import compile_pattern
from mtbench.benchmark.columns import Column, column, refuse_near_miss
from mtbench.benchmark.files import as_id, at_line, is_json, json_rows, read_text, short_name
from mtbench.benchmark.sheet import sheet_rows
from mtbench.benchmark.types import (
    OTHER_TEMPERATURE,
    REFERENCED_CATEGORIES,
    TEMPERATURES,
    Check,
    Question,
)
from mtbench_backends.errors import UsageError
from mtbench_backends.jsonl import digest

OFFICIAL = "MT-Bench"
MAX_QUESTIONS = 1_000_000
MAX_TURNS = 100
MAX_CHARACTERS = 4_000_000

Cells = dict[Column, Any]
_YES = ("true", "yes", "y", "x", "1", "wahr", "ja", "vrai", "oui", "是", "✓")
_NO = ("false", "no", "n", "-", "0", "falsch", "nein", "faux", "non", "否")


def read_questions(path: Path) -> tuple[list[Question], str]:
    """The questions in a file, and what a report calls them."""
    text = read_text(path)
    sheet = not is_json(path, text)
    name = OFFICIAL if official.identify(text.encode()) == official.QUESTIONS else short_name(path)
    questions: list[Question] = []
    lines: dict[str, int] = {}
    noted: set[str] = set()
    arena_hard = False
    for line, row in sheet_rows(path, text, "question") if sheet else json_rows(path, text):
        with at_line(path, line):
            question = _question(cells_of(row), sheet)
            if question.id in lines:
                raise ValueError(f"question {question.id} is already on line {lines[question.id]}")
            if len(questions) == MAX_QUESTIONS:
                raise ValueError(f"the limit is {MAX_QUESTIONS:,} questions")
        questions.append(question)
        lines[question.id] = line
        if "reference" in row and not sheet:
            noted.add(question.id)
        arena_hard |= "uid" in row and "prompt" in row
    if not questions:
        raise UsageError(f"{path} holds no questions")
    if arena_hard:
        name += " (graded by MT-Bench's protocol, so not an Arena-Hard score)"

    # In FastChat's own sets "reference" is a note for people, which its judge never sees.
    translation = {question.category for question in questions} == set(TEMPERATURES)
    if translation or (path.parent / "reference_answer").is_dir():
        questions = [replace(q, references=[]) if q.id in noted else q for q in questions]
    if translation:
        questions = [
            replace(q, open_ended=q.category not in REFERENCED_CATEGORIES) for q in questions
        ]
    return questions, name


def cells_of(row: dict[str, Any]) -> Cells:
    """A row's filled cells by meaning. A JSON list is one cell for each turn."""
    cells: Cells = {}
    for heading, value in row.items():
        refuse_near_miss(heading)
        if (meaning := column(heading)) is None:
            continue
        values = value if isinstance(value, list) and not meaning.field else [value]
        if len(values) > 1 and meaning.name in ("id", "category", "system", "rubric"):
            raise ValueError(f'"{heading}" must be one value, not a list')
        for turn, item in enumerate(values, meaning.turn):
            if not 1 <= turn <= MAX_TURNS:
                raise ValueError(f"turns are numbered from 1 to the limit of {MAX_TURNS}")
            if item == "" and meaning.name == "question":
                raise ValueError(f"turn {turn} is empty")
            key = Column(meaning.name, turn, meaning.field)
            if item is not None and item != "" and cells.setdefault(key, item) != item:
                raise ValueError(f'"{heading}" contradicts another key of this row')
    return cells


def texts_of(cells: Cells, name: str) -> list[str]:
    """A column's text for each turn, up to the last turn that has some."""
    last = max((key.turn for key in cells if key.name == name), default=0)
    return [_text(cells, name, turn) for turn in range(1, last + 1)]


def _question(cells: Cells, sheet: bool) -> Question:
    turns = texts_of(cells, "question")
    if not turns:
        raise ValueError('this row has no "question" (or "turns", or "prompt")')
    for turn, text in enumerate(turns, 1):
        if not text.strip():
            raise ValueError(f"turn {turn} is empty")
    for key in cells:
        if key.turn > len(turns):
            raise ValueError(f'there is a "{key.name}" for turn {key.turn}, but no such turn')
    system, rubric = _text(cells, "system"), _text(cells, "rubric")
    references = texts_of(cells, "reference")
    if sum(map(len, [*turns, *references, system, rubric])) > MAX_CHARACTERS:
        raise ValueError(f"this question is over the limit of {MAX_CHARACTERS:,} characters")
    category = _text(cells, "category").strip() or "general"
    if category.lower() in TEMPERATURES:
        category = category.lower()
    checks = [_check(cells, turn, sheet) for turn in range(1, len(turns) + 1)]
    return Question(
        # A row number would change, and cost new calls, whenever a row is inserted above.
        id=as_id(cells[Column("id")]) if Column("id") in cells else digest([system, turns])[:10],
        category=category,
        turns=turns,
        temperature=_temperature(_text(cells, "temperature"), category),
        system=system,
        held_out=_yes(cells.get(Column("held_out"), False)),
        checks=checks if any(check != Check() for check in checks) else [],
        references=references and references + [""] * (len(turns) - len(references)),
        rubric=rubric,
    )


def _text(cells: Cells, name: str, turn: int = 1) -> str:
    value = cells.get(Column(name, turn), "")
    if name == "question" and isinstance(value, dict):  # Arena-Hard's first format.
        value = value.get("content")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f'"{name}" must be text')
    return str(value)


def _temperature(text: str, category: str) -> float:
    if not text:
        return TEMPERATURES.get(category, OTHER_TEMPERATURE)
    if not re.fullmatch(r"\d*[.,]?\d+", text) or float(text.replace(",", ".")) > 2:
        raise ValueError(f"the temperature must be a number from 0 to 2, not {text[:40]!r}")
    return float(text.replace(",", "."))


def _yes(value: object) -> bool:
    word = str(value).strip().lower().removesuffix(".0")
    if word not in _YES + _NO:
        raise ValueError(f'"held_out" must be yes, no or blank, not {word[:40]!r}')
    return word in _YES


def _check(cells: Cells, turn: int, sheet: bool) -> Check:
    if (listed := cells.get(Column("checks", turn))) is not None:
        if not isinstance(listed, dict) or not set(listed) <= set(Check.__struct_fields__):
            raise ValueError('each of "checks" must be an object of "exact", "pattern" or "fields"')
        cells = cells | {Column(k, turn): v for k, v in listed.items() if v is not None}
    fields = cells.get(Column("fields", turn))
    if isinstance(fields, str):
        fields = _json(fields, "fields")
    if not isinstance(fields, dict | None):
        raise ValueError('"fields" must be a JSON object, such as {"city": "Oslo"}')
    for key, value in cells.items():
        if key.field and key.turn == turn:
            fields = (fields or {}) | {key.field: _field(key.field, value) if sheet else value}
    if pattern := _text(cells, "pattern", turn):
        compile_pattern(pattern)
    return Check(_text(cells, "exact", turn).strip() or None, pattern or None, fields)


def _field(name: str, cell: str) -> Any:
    """An expected value, from a cell that a spreadsheet may have rewritten for its locale."""
    if cell[0] in '"[{':
        return _json(cell, f"field:{name}")
    if cell.lower() in ("true", "false", "null"):
        return _json(cell.lower(), name)
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?|-?\d{1,3}(\.\d{3})+,\d+", cell):
        kind = "a number with separators; write it like 1234.5"
    elif re.fullmatch(r"\d{1,2}[/.]\d{1,2}[/.](\d\d){1,2}|\d{4}/\d{1,2}/\d{1,2}", cell):
        kind = "a date that a spreadsheet may have rewritten; write it like 2026-03-31"
    elif re.fullmatch(r"\d([.,]\d+)?E\+\d+", cell):
        kind = "a long number that a spreadsheet has rounded; format the column as text"
    else:
        return cell.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", cell) else cell
    raise ValueError(f'field:{name} holds {cell}, {kind}, or as "{cell}" to expect that very text')


def _json(text: str, heading: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f'"{heading}" is not valid JSON with straight quotes: {error}') from error

"""Checks that need no judge: an exact answer, a pattern, or JSON fields.

`read_check` takes one from a question's row, and `check_answer` applies it.
"""

import math
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import msgspec

from mtbench.questions.columns import Cells, Meaning, text_of
from mtbench.questions.types import Check, Question
from mtbench_backends.nested import map_nested

MAX_DEPTH = 50
_TOO_DEEP = f"an expected value is nested more than {MAX_DEPTH} levels deep"
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_MISSING = object()


def read_check(cells: Cells, turn: int, sheet: bool) -> Check:
    if (listed := cells.get(Meaning("checks", turn))) is not None:
        listed = _parse_json(listed, "checks") if isinstance(listed, str) else listed
        if not isinstance(listed, dict) or not set(listed) <= set(Check.__struct_fields__):
            raise ValueError('each of "checks" must be an object of "exact", "pattern" or "fields"')
        cells = cells | {Meaning(k, turn): v for k, v in listed.items() if v is not None}
    fields = cells.get(Meaning("fields", turn))
    if isinstance(fields, str):
        fields = _parse_json(fields, "fields")
    if not isinstance(fields, dict | None):
        raise ValueError('"fields" must be a JSON object, such as {"city": "Oslo"}')
    for key, value in cells.items():
        if key.field and key.turn == turn:
            _verify_spelling(key.field, cells)
            fields = (fields or {}) | {key.field: _from_cell(key.field, value) if sheet else value}
    if pattern := text_of(cells, "pattern", turn):
        compile_pattern(pattern)
    exact = text_of(cells, "exact", turn).strip()
    fields = map_nested(fields, _storable, max_depth=MAX_DEPTH, too_deep=_TOO_DEEP)
    return Check(exact or None, pattern or None, fields)


def _storable(value: Any) -> Any:
    """An expected scalar in a form that a run folder can store."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON value, so no answer could match it")
    # An integer beyond 64 bits is stored as text, which a check treats as the same number.
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def _verify_spelling(name: str, cells: Cells) -> None:
    """A heading tidied into "Field: Order Id" would fail every answer that says order_id."""
    key = name.lower().replace(" ", "_")
    if key != name:
        asked = text_of(cells, "system") + text_of(cells, "question")
        if key in asked and name not in asked:
            raise ValueError(f'the question asks for "{key}", so name the column field:{key}')


def _from_cell(name: str, cell: str) -> Any:
    """An expected value, from a cell that a spreadsheet may have rewritten for its locale."""
    if cell[0] in '"[{':
        return _parse_json(cell, f"field:{name}")
    plain = normalize("NFKC", cell).lower()
    if plain in ("true", "false", "null"):
        return _parse_json(plain, name)
    if re.fullmatch(r"-?[1-9]\d{0,2}(([, ']\d{3})+([.,]\d+)?|(\.\d{3})+,\d+)", plain):
        kind = "a number with separators; write it like 1234.5"
    elif re.fullmatch(r"\d{1,2}[/.]\d{1,2}[/.](\d\d){1,2}|\d{4}/\d{1,2}/\d{1,2}", plain):
        kind = "a date that a spreadsheet may have rewritten; write it like 2026-03-31"
    elif re.fullmatch(r"\d([.,]\d+)?e\+\d+", plain):
        kind = "a number that a spreadsheet may have rounded; write out all its digits"
    else:
        return plain.replace(",", ".") if re.fullmatch(r"-?\d+([.,]\d+)?", plain) else cell
    raise ValueError(
        f'field:{name} holds {cell}, {kind}, or as "{cell}" to expect exactly that text'
    )


def _parse_json(text: str, heading: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(f'"{heading}" is not valid JSON with straight quotes: {error}') from error


def check_answer(question: Question, turn: int, text: str) -> dict[str, bool]:
    """Whether an answer passes each check that its turn (from 1) states."""
    if not question.checks:
        return {}
    check, text = question.checks[turn - 1], _normalised(text)
    passed = {}
    if check.exact is not None:
        passed["exact"] = text == _normalised(check.exact)
    if check.pattern is not None:
        passed["pattern"] = compile_pattern(check.pattern).search(text) is not None
    if check.fields is not None:
        document = _json_in(text)
        passed["valid_json"] = document is not None
        for name, expected in check.fields.items():
            passed[f"field:{name}"] = _same(expected, _value_at(document, name))
    return passed


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    """RE2 takes linear time, so no pattern can hang a run on some model's answer."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(normalize("NFC", pattern), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")[:200]
        raise ValueError(
            f"the pattern is not valid in RE2, which has no lookaround or backreference: {reason}"
        ) from error


def _normalised(text: str) -> str:
    return normalize("NFC", text.strip())


def _json_in(text: str) -> dict[str, Any] | list[Any] | None:
    """The JSON that an answer is, or that its first code block holds."""
    if not text.startswith(("{", "[")) and len(parts := text.split("```", 2)) == 3:
        text = parts[1].removeprefix("json").removeprefix("JSON")
    try:
        document = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None
    return document if isinstance(document, dict | list) else None


def _value_at(document: Any, name: str) -> Any:
    """The value of a key, or at a path such as `address.city` or `items.0`."""
    if isinstance(document, dict) and name in document:
        return document[name]
    for step in name.split("."):
        if isinstance(document, list):
            document = {str(index): item for index, item in enumerate(document)}
        document = document.get(step, _MISSING) if isinstance(document, dict) else _MISSING
    return document


def _same(expected: Any, found: Any) -> bool:
    if isinstance(expected, dict) and isinstance(found, dict):
        return expected.keys() == found.keys() and all(_same(expected[k], found[k]) for k in found)
    if isinstance(expected, list) and isinstance(found, list):
        return len(expected) == len(found) and all(map(_same, expected, found))
    return bool(_comparable(expected) == _comparable(found))


def _comparable(value: Any) -> Any:
    """A spreadsheet's cell has no type, so 12.5, 12.50 and "12.5" are one value; "007" is not 7."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return Decimal(str(value))
    if isinstance(value, str):
        text = _normalised(value)
        return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else text
    return value

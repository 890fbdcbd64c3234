"""Reading the checks that a question states: an exact answer, a pattern, or JSON fields."""

import math
import re
from typing import Any
from unicodedata import normalize

import msgspec

from mtbench.questions.checks import compile_pattern
from mtbench.questions.columns import Cells, Meaning, text_of
from mtbench.questions.types import Check
from mtbench_backends.nested import map_nested

MAX_DEPTH = 50
_TOO_DEEP = f"an expected value is nested over the limit of {MAX_DEPTH} levels"


def read_check(cells: Cells, turn: int, sheet: bool) -> Check:
    if (listed := cells.get(Meaning("checks", turn))) is not None:
        if not isinstance(listed, dict) or not set(listed) <= set(Check.__struct_fields__):
            raise ValueError('each of "checks" must be an object of "exact", "pattern" or "fields"')
        cells = cells | {Meaning(k, turn): v for k, v in listed.items() if v is not None}
    fields = cells.get(Meaning("fields", turn))
    if isinstance(fields, str):
        fields = _json(fields, "fields")
    if not isinstance(fields, dict | None):
        raise ValueError('"fields" must be a JSON object, such as {"city": "Oslo"}')
    for key, value in cells.items():
        if key.field and key.turn == turn:
            _verify_spelling(key.field, cells)
            fields = (fields or {}) | {key.field: _field(key.field, value) if sheet else value}
    if pattern := text_of(cells, "pattern", turn):
        compile_pattern(pattern)
    exact = text_of(cells, "exact", turn).strip()
    fields = map_nested(fields, _storable, max_depth=MAX_DEPTH, too_deep=_TOO_DEEP)
    return Check(exact or None, pattern or None, fields)


def _storable(value: Any) -> Any:
    """An expected scalar in a form that a run folder can store."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"no JSON holds {value}, so no answer could match it")
    # An integer beyond 64 bits is stored as text, which a check treats as the same number.
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def _verify_spelling(name: str, cells: Cells) -> None:
    """A heading tidied into "Field: Order Id" would fail every answer that says order_id."""
    key = name.lower().replace(" ", "_")
    if key != name:
        asked = text_of(cells, "system") + text_of(cells, "question")
        if key in asked and name not in asked:
            raise ValueError(f'the question asks for "{key}", so name the column field:{key}')


def _field(name: str, cell: str) -> Any:
    """An expected value, from a cell that a spreadsheet may have rewritten for its locale."""
    if cell[0] in '"[{':
        return _json(cell, f"field:{name}")
    plain = normalize("NFKC", cell).lower()
    if plain in ("true", "false", "null"):
        return _json(plain, name)
    if re.fullmatch(r"-?[1-9]\d{0,2}(([, ']\d{3})+([.,]\d+)?|(\.\d{3})+,\d+)", plain):
        kind = "a number with separators; write it like 1234.5"
    elif re.fullmatch(r"\d{1,2}[/.]\d{1,2}[/.](\d\d){1,2}|\d{4}/\d{1,2}/\d{1,2}", plain):
        kind = "a date that a spreadsheet may have rewritten; write it like 2026-03-31"
    elif re.fullmatch(r"\d([.,]\d+)?e\+\d+", plain):
        kind = "a number that a spreadsheet may have rounded; write out all its digits"
    else:
        return plain.replace(",", ".") if re.fullmatch(r"-?\d+([.,]\d+)?", plain) else cell
    raise ValueError(f'field:{name} holds {cell}, {kind}, or as "{cell}" to expect that very text')


def _json(text: str, heading: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(f'"{heading}" is not valid JSON with straight quotes: {error}') from error

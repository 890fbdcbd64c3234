"""What a column of a spreadsheet, or a key of a JSON row, means."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

MAX_TURNS = 100

_SPELLINGS = {
    "id": ("id", "questionid", "uid", "promptid"),
    "category": ("category",),
    "question": ("question", "questions", "turn", "turns", "prompt"),
    "system": ("system", "systemprompt"),
    "temperature": ("temperature", "requiredtemperature"),
    "held_out": ("heldout", "holdout"),
    "rubric": ("rubric",),
    "reference": ("reference", "references", "referenceanswer"),
    "checks": ("checks",),
    "exact": ("exact", "exactanswer"),
    "pattern": ("pattern", "regex"),
    "fields": ("fields", "field", "expectedfields"),
}
_MEANINGS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_FOR_EACH_TURN = ("question", "reference", "exact", "pattern", "fields")
_UNCLEAR = ("answer", "expected", "expectedanswer", "expectedoutput", "target", "groundtruth")


class Meaning(NamedTuple):
    name: str
    turn: int = 1
    field: str = ""  # The NAME of "field:NAME".


Cells = dict[Meaning, Any]


@lru_cache(maxsize=4096)
def column(heading: str) -> Meaning | None:
    """The meaning of a heading such as "Reference 2", or None for one of the user's own."""
    word, turn, field = _parts(heading)
    name = _MEANINGS.get(word)
    if name is None or (field and name != "fields") or (turn != 1 and name not in _FOR_EACH_TURN):
        return None
    return Meaning(name, turn, field)


@lru_cache(maxsize=4096)
def _refuse_near_miss(heading: str) -> None:
    """Unknown columns are ignored, so one that was meant to count must not pass as unknown."""
    word = _parts(heading)[0]
    if column(heading) or word in ("subcategory", "cluster"):  # Arena-Hard's.
        return
    if word in _UNCLEAR:
        raise ValueError(
            f'rename "{heading}": to "reference" to show it to the judge, to "exact" or "fields" '
            'to check answers against it, or to "notes" to ignore it'
        )
    from difflib import get_close_matches

    if near := get_close_matches(word, _MEANINGS, n=1, cutoff=0.82):
        raise ValueError(
            f'"{heading}" is not known: rename it "{_MEANINGS[near[0]]}", or "notes" to ignore it'
        )


def cells_of(row: dict[str, Any]) -> Cells:
    """A row's filled cells by meaning. A JSON list is one cell for each turn."""
    cells: Cells = {}
    for heading, value in row.items():
        _refuse_near_miss(heading)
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
            key = Meaning(meaning.name, turn, meaning.field)
            if item is not None and item != "" and cells.setdefault(key, item) != item:
                raise ValueError(f'"{heading}" contradicts another key of this row')
    return cells


def texts_of(cells: Cells, name: str) -> list[str]:
    """A column's text for each turn, up to the last turn that has some."""
    last = max((key.turn for key in cells if key.name == name), default=0)
    return [text_of(cells, name, turn) for turn in range(1, last + 1)]


def text_of(cells: Cells, name: str, turn: int = 1) -> str:
    value = cells.get(Meaning(name, turn), "")
    if name == "question" and isinstance(value, dict):  # Arena-Hard's first format.
        value = value.get("content")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f'"{name}" must be text')
    return str(value)


def _parts(heading: str) -> tuple[str, int, str]:
    name, *field = re.split("[:：]", heading[:200], maxsplit=1)
    number = re.search(r"\d+", name)
    word = re.sub(r"[\W\d_]", "", name.lower())
    return word, int(number[0]) if number else 1, "".join(field).strip()

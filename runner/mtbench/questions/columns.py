"""Spreadsheets: what each column (or key of a JSON row) means, and the rows under the header.

A sheet may have any usual separator, a title above its header, and blank rows between.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mtbench.questions.files import MAX_FILE_BYTES, Rows
from mtbench_backends.errors import UsageError

MAX_TURNS = 100

_SPELLINGS = {
    "id": ("id", "questionid", "uid", "promptid"),
    "category": ("category",),
    "question": ("question", "questions", "turn", "turns", "prompt"),
    "messages": ("messages", "conversations", "conversation"),
    "system": ("system", "systemprompt"),
    "temperature": ("temperature", "requiredtemperature"),
    "held_out": ("heldout", "holdout"),
    "rubric": ("rubric",),
    "criteria": ("criteria",),
    "criterion": ("criterion",),
    "reference": ("reference", "references", "referenceanswer"),
    "checks": ("checks",),
    "exact": ("exact", "exactanswer"),
    "pattern": ("pattern", "regex"),
    "fields": ("fields", "field", "expectedfields"),
}
_MEANINGS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_FOR_EACH_TURN = ("question", "reference", "exact", "pattern", "fields")
CRITERIA = ("criteria", "criterion")  # Their `turn` is the heading's number, or else 0.
_UNCLEAR = ("answer", "expected", "expectedanswer", "expectedoutput", "target", "groundtruth")
_YES = ("yes", "y", "true", "1", "ja", "wahr", "oui", "vrai", "是")
_NO = ("no", "n", "false", "0", "nein", "falsch", "non", "faux", "否")
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20
_DECIMAL_COMMA = re.compile(r'"-?\d+,\d+"')
_DOTS_BEFORE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+")


class Meaning(NamedTuple):
    name: str
    turn: int = 1
    field: str = ""  # The NAME of "field:NAME".


Cells = dict[Meaning, Any]
MeaningOf = Callable[[str], Meaning | None]


@lru_cache(maxsize=4096)
def column(heading: str) -> Meaning | None:
    """The meaning of a heading such as "Reference 2", or None for one of the user's own."""
    word, turn, field = _parts(heading)
    name = _MEANINGS.get(word)
    if not name and "(" in heading and (bare := column(heading.partition("(")[0])):
        return bare if bare.name in CRITERIA else None  # As in "Criterion 2 (optional)".
    if name is None or (field and name != "fields"):
        return None
    if name in CRITERIA:
        return Meaning(name, turn or 0)
    if turn not in (None, 1) and name not in _FOR_EACH_TURN:
        return None
    return Meaning(name, 1 if turn is None else turn, field)


def refuse_near_misses(headings: Iterable[str]) -> None:
    """Unknown columns are ignored, so refuse a heading that looks like a misspelt known one."""
    for heading in headings:
        _refuse_near_miss(heading)


@lru_cache(maxsize=4096)
def _refuse_near_miss(heading: str) -> None:
    word = _parts(heading)[0]
    if column(heading) or word in ("subcategory", "cluster"):  # Arena-Hard's.
        return
    if word in _UNCLEAR:
        raise ValueError(
            f'rename "{heading}": to "reference" to show it to the judge, to "exact" or "fields" '
            'to check answers against it, or to "notes" to ignore it'
        )
    from difflib import get_close_matches

    if near := get_close_matches(word, _MEANINGS.keys() - _SPELLINGS["messages"], n=1, cutoff=0.82):
        raise ValueError(
            f'unknown column "{heading}": rename it "{_MEANINGS[near[0]]}", or "notes" to ignore it'
        )


def cells_of(row: dict[str, Any]) -> Cells:
    """A row's filled cells by meaning. A JSON list, unless of criteria, is a cell for each turn."""
    cells: Cells = {}
    for heading, value in row.items():
        if (meaning := column(heading)) is None or meaning.name == "messages":
            continue
        if meaning.name in CRITERIA:
            if value not in (None, "") and cells.setdefault(meaning, value) != value:
                raise ValueError(f'"{heading}" contradicts another key of this row')
            continue
        values = value if isinstance(value, list) and not meaning.field else [value]
        if len(values) > 1 and meaning.name in ("id", "category", "system", "rubric"):
            raise ValueError(f'"{heading}" must be one value, not a list')
        for turn, item in enumerate(values, meaning.turn):
            if not 1 <= turn <= MAX_TURNS:
                raise ValueError(f"turns must be numbered from 1 to at most {MAX_TURNS}")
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


def _parts(heading: str) -> tuple[str, int | None, str]:
    name, *field = re.split("[:：]", heading[:200], maxsplit=1)
    number = re.search(r"\d+", name)
    word = re.sub(r"[\W\d_]", "", name.lower())
    return word, int(number[0]) if number else None, "".join(field).strip()


def sheet_rows(path: Path, text: str, *needed: str, meaning: MeaningOf = column) -> Rows:
    """The filled cells of each row under the header, the row that names a needed column."""
    csv.field_size_limit(MAX_FILE_BYTES)
    separator, header_line, header = _find_header(path, text, needed, meaning)
    meanings = [meaning(heading) for heading in header]
    for heading, meant in zip(header, meanings, strict=True):
        if meant and meanings.count(meant) > 1:
            raise UsageError(
                f'{path}:{header_line}: two columns mean "{heading}"; rename one, or drop it'
            )
    # Only a comma between cells, and none in a number, shows that a dot is a decimal point.
    doubtful = separator != "," or _DECIMAL_COMMA.search(text)
    numeric = [h for h, meant in zip(header, meanings, strict=True) if meant and meant.field]
    for line, cells in _records(path, text, separator):
        if line <= header_line or not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}:{line}: this row has more cells than the header; "
                f"put text that holds {separator!r} in double quotes"
            )
        row = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        for name in numeric if doubtful else ():
            if _DOTS_BEFORE_THOUSANDS.fullmatch(cell := row.get(name, "")):
                raise UsageError(
                    f"{path}:{line}: {name} holds {cell}, whose dot may be a thousands separator"
                    f' in this sheet; write {cell.replace(".", "")}, or "{cell}" if it is a'
                    " decimal point"
                )
        yield line, row


def _find_header(
    path: Path, text: str, needed: tuple[str, ...], meaning: MeaningOf
) -> tuple[str, int, list[str]]:
    """Of the first rows, under each separator, the one that names the most known columns."""
    candidates = []
    for separator in _SEPARATORS:
        records = _records(path, text[: 1 << 16], separator, strict=False)
        for line, cells in islice(records, _TITLE_ROWS):
            names = [meant.name for cell in cells if (meant := meaning(cell))]
            if set(needed) & set(names):
                # A title such as "Questions" gives way to a heading that is spelt exactly.
                exact = any(cell.lower() in (*needed, "prompt") for cell in cells)
                candidates.append(((len(names), exact, len(cells)), separator, line, cells))
    if not candidates:
        wanted = " or ".join(f'"{name}"' for name in needed)
        raise UsageError(f"{path}:1: found no header row with a column named {wanted}")
    _, separator, line, cells = max(candidates, key=lambda candidate: candidate[0])
    # With one column nothing is a separator, and some locales leave its commas unquoted.
    return separator if len(cells) > 1 else "\x1f", line, cells


def _records(
    path: Path, text: str, separator: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip().removeprefix("\ufeff") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}:{line}: a double quote is unmatched ({error})") from error


def yes_or_no(cell: object) -> bool | None:
    """What a cell says, if it is either. A spreadsheet writes TRUE in its user's language."""
    word = str(cell).strip().lower().removesuffix(".0")
    return word in _YES if word in _YES + _NO else None

"""A table as a spreadsheet saves it: any usual separator, a title above, blank rows between."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from mtbench.questions.columns import Meaning, column
from mtbench.questions.files import MAX_FILE_BYTES, Rows
from mtbench_backends.errors import UsageError

MeaningOf = Callable[[str], Meaning | None]

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20
_DECIMAL_COMMA = re.compile(r'"-?\d+,\d+"')
_DOTS_BEFORE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+")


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
                    f"{path}:{line}: {name} holds {cell}, whose dot may mark thousands in this "
                    f'sheet; write {cell.replace(".", "")}, or "{cell}" if it is a decimal point'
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

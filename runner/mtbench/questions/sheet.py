"""A table as a spreadsheet saves it: any usual separator, a title above, blank rows between."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mtbench.questions.columns import column, refuse_near_miss
from mtbench.questions.files import MAX_FILE_BYTES, Rows, at_line
from mtbench_backends.errors import UsageError

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20


def sheet_rows(path: Path, text: str, needed: str) -> Rows:
    """The filled cells of each row under the header, which is the row that names `needed`."""
    csv.field_size_limit(MAX_FILE_BYTES)
    separator, header_line, header = _find_header(path, text, needed)
    with at_line(path, header_line):
        known = [meaning for heading in header if (meaning := column(heading))]
        for heading in header:
            refuse_near_miss(heading)
            if known.count(column(heading)) > 1:  # type: ignore[arg-type]
                raise ValueError(f'two columns mean "{heading}"; number them by turn, or drop one')
    for line, cells in _records(path, text, separator):
        if line <= header_line or not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}:{line}: this row has more cells than the header; "
                f"put text that holds {separator!r} in double quotes"
            )
        yield line, {name: cell for name, cell in zip(header, cells, strict=False) if cell}


def _find_header(path: Path, text: str, needed: str) -> tuple[str, int, list[str]]:
    """Of the first rows, under each separator, the one that names the most known columns."""
    candidates = []
    for separator in _SEPARATORS:
        records = _records(path, text[: 1 << 16], separator, strict=False)
        for line, cells in islice(records, _TITLE_ROWS):
            names = [meaning.name for cell in cells if (meaning := column(cell))]
            if needed in names:
                # A title such as "Questions" gives way to a heading that is spelt exactly.
                exact = any(cell.lower() in (needed, "prompt") for cell in cells)
                candidates.append(((len(names), exact, len(cells)), separator, line, cells))
    if not candidates:
        raise UsageError(f'{path}:1: found no header row with a column named "{needed}"')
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
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}:{line}: a double quote is unmatched ({error})") from error

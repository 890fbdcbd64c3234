"""AlpacaEval's df_gamed.csv, without which there is no length-controlled win rate."""

import csv
import io
import math
from pathlib import Path

from mtbench.questions import official
from mtbench.questions.files import at_line, read_text
from mtbench.questions.types import LengthTable
from mtbench_backends.errors import UsageError

_COLUMNS = ("index", "instruction_difficulty", "std_delta_len", "preference")


def read_length_table(path: Path, ids: list[str]) -> LengthTable:
    """`ids` are those of AlpacaEval's questions in their official order, which the table uses."""
    text = read_text(path)
    difficulty: dict[int, float] = {}
    gamed = []
    rows = csv.DictReader(io.StringIO(text))
    for row in rows:
        with at_line(path, rows.line_num):
            if any(row.get(name) is None for name in _COLUMNS):
                raise ValueError(f"this table needs the columns {', '.join(_COLUMNS)}")
            index, hard, shorter, share = (float(row[name] or "nan") for name in _COLUMNS)
            if not math.isfinite(index + hard + shorter) or share < 0 or share > 1:
                raise ValueError("this row has a number that is missing or out of range")
        difficulty.setdefault(int(index), hard)
        if not math.isnan(share):
            gamed.append((shorter, hard, share))
    if difficulty.keys() != set(range(len(ids))):
        raise UsageError(f"{path} does not cover AlpacaEval's {len(ids)} questions; delete it")
    return LengthTable(
        difficulty={id: difficulty[index] for index, id in enumerate(ids)},
        gamed=gamed,
        is_official=official.LENGTH_TABLE in official.identify(text.encode()),
    )

"""Tables and paragraphs for a terminal or a CI log. Nothing printed here is read as markup."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from mtbench.reports.text import plain

GAP = "  "
WIDEST = 100  # Longer lines of prose are hard to read.


def say(console: Console, text: str = "", style: str = "", *, prefix: str = "") -> None:
    """A paragraph. Its later lines hang under `prefix`."""
    first, *rest = wrapped(console, plain(text), min(console.width, WIDEST) - len(prefix))
    lines = [prefix + first, *(" " * len(prefix) + line for line in rest)]
    console.print(Text("\n".join(lines), style), soft_wrap=True)


def quote(console: Console, text: str) -> None:
    """A model's words. The margin also keeps a CI service from taking a line as its command."""
    lines = wrapped(console, plain(text, lines=True), min(console.width, WIDEST) - 4)
    console.print(Text("\n".join(f"  | {line}".rstrip() for line in lines)), soft_wrap=True)


def table(console: Console, rows: Sequence[Sequence[str]], *, bold: Collection[str] = ()) -> None:
    """The first row heads the columns. Those that do not fit go on below, and no name is cut.

    rich's own Table would cut them, and takes over ten times as long.
    """
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = _widths(cells)
    for columns in _blocks(widths, console.width):
        text = Text()
        for index, row in enumerate(cells):
            parts = [row[0] + " " * (widths[0] - cell_len(row[0]))]
            parts += [" " * (widths[at] - cell_len(row[at])) + row[at] for at in columns]
            style = "dim" if index == 0 else "bold" if rows[index][0] in bold else None
            text.append("\n" + GAP.join(parts).rstrip(), style)
        console.print(text, soft_wrap=True)


def fits(console: Console, rows: Sequence[Sequence[str]]) -> bool:
    return len(_blocks(_widths(rows), console.width)) == 1


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _blocks(widths: list[int], room: int) -> list[range]:
    """The columns after the first, in the fewest runs of about equal length that fit beside it."""
    columns = range(1, len(widths))
    for count in range(1, len(columns) + 1):
        size = -(-len(columns) // count)
        blocks = [columns[start : start + size] for start in range(0, len(columns), size)]
        needed = max(sum(len(GAP) + widths[at] for at in block) for block in blocks)
        if needed <= max(room - widths[0], room // 3):
            break
    return blocks


def wrapped(console: Console, text: str, width: int) -> list[str]:
    return [line.plain.rstrip() for line in Text(text).wrap(console, max(10, width))]

"""Drawing a document for a terminal or a CI log. Nothing printed here is read as markup."""

import re

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from mtbench.reports.document import Document, Line, Quote, Table
from mtbench.reports.text import plain

GAP = "  "
WIDEST = 100  # Longer lines of prose are hard to read.
_STYLES = {
    "heading": "bold",
    "strong": "bold",
    "quiet": "dim",
    "good": "bold green",
    "warn": "yellow",
    "bad": "bold red",
}

Styled = list[tuple[str, str]]  # Pieces of text, each with its style.


def draw(document: Document, console: Console) -> None:
    pieces: Styled = []
    width, after_table = min(console.width, WIDEST), False
    for block in document:
        if isinstance(block, Table):
            pieces += _table(block, console.width)
        else:
            gap = after_table or (isinstance(block, Line) and block.tone == "heading")
            if pieces and gap and block != Line():
                pieces.append(("\n", ""))
            pieces += _quote(block, width) if isinstance(block, Quote) else _line(block, width)
        after_table = isinstance(block, Table)
    show(pieces, console)


def show(pieces: Styled, console: Console) -> None:
    segments = [Segment(text, Style.parse(style) if style else None) for text, style in pieces]
    console.print(Segments(segments), end="", crop=False)


def wrapped(text: str, width: int) -> list[str]:
    # A model that has lost its way can write blank lines until its cap.
    text = re.sub(
        r"\n(?: *+\n){8,}+", lambda run: f"\n[{run[0].count(chr(10)) - 1:,} blank lines]\n", text
    )
    console, lines = Console(width=max(10, width)), []
    for line in text.split("\n"):
        if cell_len(line) <= console.width:
            lines.append(line.rstrip())
        else:
            lines += [part.plain.rstrip() for part in Text(line).wrap(console, console.width)]
    return lines


def _line(line: Line, width: int) -> Styled:
    """Its later lines hang under its prefix."""
    lines = wrapped(plain(line.text), width - len(line.prefix))
    text = line.prefix + ("\n" + " " * len(line.prefix)).join(lines)
    return [(text, _STYLES.get(line.tone, "")), ("\n", "")]


def _quote(quote: Quote, width: int) -> Styled:
    """The margin also keeps a CI service from taking a line as its command."""
    lines = wrapped(plain(quote.text, lines=True), width - 4)
    body = "".join(f"  | {line}".rstrip() + "\n" for line in lines)
    return [*_line(Line(quote.title, "quiet", "  "), width), (body, "")]


def _table(table: Table, room: int) -> Styled:
    """Columns that do not fit go on below, and no name is cut.

    rich's own Table would cut them, and takes over ten times as long.
    """
    columns = []
    for place, (title, cells, _) in enumerate(c for c in table.columns if not c.page_only):
        texts = [plain(title), *(plain(cell.in_words) for cell in cells)]
        width = max(map(cell_len, texts))
        left = not place or any(cell.look == "words" for cell in cells)
        fills = [" " * (width - cell_len(text)) for text in texts]
        columns.append([t + f if left else f + t for t, f in zip(texts, fills, strict=True)])
    styles = ["dim", *("bold" if any("best" in c.look for c in row) else "" for row in table.rows)]
    pieces: Styled = []
    for block in _blocks([cell_len(column[0]) for column in columns], room):
        pieces.append(("\n", ""))
        for style, *row in zip(styles, columns[0], *(columns[at] for at in block), strict=True):
            pieces += [(GAP.join(row).rstrip(), style), ("\n", "")]
    return pieces


def _blocks(widths: list[int], room: int) -> list[range]:
    """The columns after the first, in the fewest runs of about equal length that fit beside it."""
    columns = range(1, len(widths))
    blocks = [columns]
    for count in range(1, len(columns) + 1):
        size = -(-len(columns) // count)
        blocks = [columns[start : start + size] for start in range(0, len(columns), size)]
        needed = max(sum(len(GAP) + widths[at] for at in block) for block in blocks)
        if needed <= max(room - widths[0], room // 3):
            break
    return blocks

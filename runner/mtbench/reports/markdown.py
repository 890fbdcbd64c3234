"""Drawing a document as Markdown, for a CI job's summary, a pull request or a wiki."""

import re

from mtbench.reports.document import Document, Line, Quote, Table
from mtbench.reports.text import plain
from mtbench.words import shortened

# Besides markup, what would make a link, a mention, an emoji, a formula or a list.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~#!$@]|:(?! )|(?<=www)\.|^[-+=](?!\d)", re.IGNORECASE)
LONGEST_QUOTE = 4000


def markdown(document: Document) -> str:
    blocks = []
    for block in document:
        if isinstance(block, Table):
            blocks += _table(block)
        elif isinstance(block, Quote):
            blocks += [_text(block.title), _fenced(block.text)]
        elif block.text:
            blocks.append(_line(block))
    return "\n\n".join(blocks) + "\n"


def _line(line: Line) -> str:
    text = (line.prefix + line.text).strip()
    parts = text.split("`") if line.has_code else [text]
    text = "`".join(plain(part) if at % 2 else _text(part) for at, part in enumerate(parts))
    if line.tone in ("heading", "good", "bad") and not line.prefix:
        return f"## {text}"
    return f"**{text}**" if line.tone in ("strong", "bad") else text


def _table(table: Table) -> list[str]:
    columns = [column for column in table.columns if not column.page_only]
    rule = [
        "---" if {"name", "words"} & {*column.cells[0].css_class.split()} else "--:"
        for column in columns
    ]
    rows = [[_text(column.title) for column in columns], rule]
    rows += [[_text(cell.in_words) for cell in row] for row in Table(columns).rows]
    drawn = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return [f"### {_text(table.title)}", drawn] if table.title else [drawn]


def _text(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", plain(text))


def _fenced(text: str) -> str:
    text = plain(shortened(text, LONGEST_QUOTE), lines=True)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"

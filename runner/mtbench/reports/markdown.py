"""A comparison as Markdown, for a CI job's summary or a pull request."""

import re

from mtbench.reports import comparison as words
from mtbench.reports.text import plain, shortened
from mtbench.statistics.gate import Comparison

# Besides markup, what would make a link, a mention, an emoji or a formula.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~#!$@]|:(?! )|(?<=www)\.", re.IGNORECASE)
LONGEST_QUOTE = 4000


def markdown(comparison: Comparison) -> str:
    judge = f", judged by {comparison.judge}" if comparison.judge else ""
    headings, *rows = words.test_rows(comparison)
    table = [_row(headings), "|---" + "|--:" * (len(headings) - 1) + "|", *map(_row, rows)]
    blocks = [
        f"## {_text(words.outcome_of(comparison))}",
        _text(f"A is {comparison.a} and B is {comparison.b}{judge}."),
        "\n".join(table),
        *map(_text, words.notes_of(comparison)),
    ]
    if comparison.falls:
        blocks.append("### The questions that fell most")
    for fall in comparison.falls:
        blocks.append(f"#### {_text(words.fall_in_words(comparison, fall))}")
        if fall.text:
            blocks += [_fenced(fall.text), "<details><summary>Why</summary>"]
            for reason in fall.reasons:
                blocks += [_text(words.reason_title(fall, reason)), _fenced(reason.text)]
            blocks.append("</details>")
    return "\n\n".join(blocks) + "\n"


def markdown_error(message: str) -> str:
    """For results that could not be compared."""
    return f"## NOT COMPARED\n\n{_fenced(message)}\n"


def _text(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", plain(text))


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _fenced(text: str) -> str:
    text = plain(shortened(text, LONGEST_QUOTE), lines=True)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"

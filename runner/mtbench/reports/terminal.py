"""Drawing for a terminal or a CI log: a document, or the evidence that `_print` prints.

Nothing printed here is read as markup.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import msgspec
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from mtbench.folder.evidence import Evidence, Judgment, ShownCall, Turn
from mtbench.questions.transcript import parts_after, parts_before
from mtbench.reports.document import Document, Line, Quote, Table
from mtbench.reports.text import dollars, plain
from mtbench.words import shortened
from mtbench_backends.calls import one_line, text_of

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
# A heading, and the text under it. With no heading, it is a footnote to the block before.
Block = tuple[str, str]


def draw(document: Document, console: Console) -> None:
    pieces: Styled = []
    width, after_table = min(console.width, WIDEST), False
    for block in document:
        if isinstance(block, Table):
            drawn = _table(block, console.width)
            drawn[1:1] = _line(Line(block.title, "strong"), width) if block.title else []
            pieces += drawn
        else:
            gap = after_table or (isinstance(block, Line) and block.tone == "heading")
            if pieces and gap and block != Line():
                pieces.append(("\n", ""))
            pieces += _quote(block, width) if isinstance(block, Quote) else _line(block, width)
        after_table = isinstance(block, Table)
    _print(pieces, console)


def _print(pieces: Styled, console: Console) -> None:
    segments = [Segment(text, Style.parse(style) if style else None) for text, style in pieces]
    console.print(Segments(segments), end="", crop=False)


def wrapped(text: str, width: int) -> list[str]:
    # A degenerate model can write blank lines until it reaches max_tokens.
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
    # An outcome stays on one line, so that a script finds all of it in the last.
    is_outcome = line.tone in ("good", "bad") and not line.prefix
    lines = (
        [plain(line.text)] if is_outcome else wrapped(plain(line.text), width - len(line.prefix))
    )
    text = line.prefix + ("\n" + " " * len(line.prefix)).join(lines)
    return [(text, _STYLES.get(line.tone, "")), ("\n", "")]


def _quote(quote: Quote, width: int) -> Styled:
    """The margin also keeps a CI service from taking a line as its command."""
    lines = wrapped(plain(quote.text, lines=True), width - 4)
    body = "".join(f"  | {line}".rstrip() + "\n" for line in lines)
    return [*_line(Line(quote.title, "quiet", "  "), width), (body, "")]


def _table(table: Table, screen_width: int) -> Styled:
    """Columns that do not fit go on below, and no name is cut.

    rich's own Table would cut them, and takes over ten times as long.
    """
    columns = []
    for place, (title, cells, _) in enumerate(c for c in table.columns if not c.page_only):
        texts = [plain(title), *(plain(cell.in_words) for cell in cells)]
        width = max(map(cell_len, texts))
        left = not place or any("words" in cell.css_class for cell in cells)
        fills = [" " * (width - cell_len(text)) for text in texts]
        columns.append([t + f if left else f + t for t, f in zip(texts, fills, strict=True)])
    styles = [
        "dim",
        *("bold" if any("best" in c.css_class for c in row) else "" for row in table.rows),
    ]
    pieces: Styled = []
    for block in _column_groups([cell_len(column[0]) for column in columns], screen_width):
        pieces.append(("\n", ""))
        for style, *row in zip(styles, columns[0], *(columns[at] for at in block), strict=True):
            pieces += [(GAP.join(row).rstrip(), style), ("\n", "")]
    return pieces


def _column_groups(widths: list[int], screen_width: int) -> list[range]:
    """The columns after the first, in the fewest runs of about equal length that fit beside it."""
    columns = range(1, len(widths))
    blocks = [columns]
    for count in range(1, len(columns) + 1):
        size = -(-len(columns) // count)
        blocks = [columns[start : start + size] for start in range(0, len(columns), size)]
        needed = max(sum(len(GAP) + widths[at] for at in block) for block in blocks)
        if needed <= max(screen_width - widths[0], screen_width // 3):
            break
    return blocks


def print_evidence(sides: Sequence[Evidence], console: Console, *, full: bool = False) -> None:
    """`full` adds the judge's prompts, all thinking, a cascade's steps and each call's details."""
    question = sides[0].question
    draw([Line(f"Question {question.id} ({question.category})", "strong")], console)
    for side in sides:
        if side.doubt:
            draw(
                [Line(f"The results of {side.label} could not be verified: {side.doubt}", "warn")],
                console,
            )
        if side.failed:
            earlier = f"The last run of {side.label} failed, so this is from an earlier run"
            draw([Line(f"{earlier}: {side.failed}", "warn")], console)
    systems = [side.question.system for side in sides]
    _print_blocks(console, [[("System prompt", system)] if system else [] for system in systems])
    _print_blocks(console, [list(parts_before(side.question)) for side in sides])
    by_item = [{(turn.sample, turn.turn): turn for turn in side.turns} for side in sides]
    items = sorted({item for turns in by_item for item in turns})
    for sample, number in items:
        title = f"Turn {number}" + (f", sample {sample + 1}" if items[-1][0] else "")
        draw([Line(), Line(title, "strong")], console)
        turns = [found.get((sample, number)) for found in by_item]
        both = list(zip(sides, turns, strict=True))
        _print_blocks(console, [list(_asked(s, number)) if t else [] for s, t in both])
        _print_blocks(console, [list(_answer(s.label, t, full)) if t else [] for s, t in both])
        _print_blocks(console, [list(_verdicts(s.label, t, full)) if t else [] for s, t in both])
        if full:
            _print_blocks(console, [list(_prompts(s.label, t)) if t else [] for s, t in both])
    if not full:
        draw(
            [Line(), Line("--full adds the judge's prompts and each call's details.", "quiet")],
            console,
        )


def _asked(side: Evidence, number: int) -> Iterator[Block]:
    question = side.question
    yield "User", question.turns[number - 1]
    yield from parts_after(question)
    if number <= len(question.references):
        yield "Reference", question.references[number - 1]
    if question.checks and (check := msgspec.to_builtins(question.checks[number - 1])):
        yield "Expected", one_line(check)


def _answer(label: str, turn: Turn, full: bool) -> Iterator[Block]:
    if turn.answer is None:
        yield f"{label}: no answer", turn.error or "No answer is stored."
        return
    for number, part in enumerate(turn.answer.parts if full else (), 1):
        yield f"{label}: request {number} of its cascade", _messages(part)
        yield from _reply(f"{label}: reply {number} of its cascade", part, full)
    yield from _reply(label, turn.answer, full)
    if turn.checks:
        lines = [f"{name}: {'pass' if ok else 'FAIL'}" for name, ok in turn.checks.items()]
        yield "Checks", "\n".join(lines)


def _verdicts(label: str, turn: Turn, full: bool) -> Iterator[Block]:
    for judgment in turn.judgments:
        heading = f"{judgment.judge}: {label} {judgment.outcome}"
        # A verdict of one token has no words to read.
        calls = [(n, call) for n, call in _calls(judgment) if full or len(call.text.strip()) > 1]
        if not calls:
            yield heading, "\n".join(judgment.notes) * bool(judgment.met)
        for note, call in calls:
            yield from _reply(heading + note, call, full)


def _prompts(label: str, turn: Turn) -> Iterator[Block]:
    for judgment in turn.judgments:
        for note, call in _calls(judgment) if judgment.judge_sample == 0 else []:
            yield f"The judge's prompt for {label}{note}", _messages(call)


def _calls(judgment: Judgment) -> Iterator[tuple[str, ShownCall]]:
    for about, calls in zip(judgment.notes, judgment.exchanges, strict=False):
        note = f" ({about})" if about else ""
        for index, call in enumerate(calls):
            yield note + (", asked again" if index else ""), call


def _reply(heading: str, call: ShownCall, full: bool) -> Iterator[Block]:
    if call.thinking:
        yield f"{heading} (thinking)", call.thinking if full else shortened(call.thinking, 300)
    facts = [f"sent {one_line(call.sent)}"] if call.sent else []
    facts += [f"served as {call.served_as}"] if call.served_as else []
    facts += [f"stage {call.stage}"] if call.stage else []
    if (usage := call.usage).calls:
        facts.append(f"{usage.input_tokens} tokens in, {usage.output_tokens} out")
        facts += [f"{usage.seconds:.2f} s", *([dollars(usage.dollars)] if usage.dollars else [])]
    yield heading + (" (truncated)" if call.finish == "length" else ""), call.text or "(empty)"
    if facts and full:
        yield "", "; ".join(facts)


def _messages(call: ShownCall) -> str:
    return "\n\n".join(f"<{message['role']}>\n{text_of(message)}" for message in call.messages)


def _print_blocks(console: Console, sides: list[list[Block]]) -> None:
    """What the sides share is printed once, and what differs in two columns."""
    for row in zip_longest(*sides, fillvalue=("", "")):
        blocks = list(dict.fromkeys(row))
        pieces: Styled = [("\n", "")] if any(heading for heading, _ in blocks) else []
        width = (console.width - 2 * (len(blocks) - 1)) // len(blocks)
        for cells in zip_longest(*(_lines(block, width) for block in blocks), fillvalue=("", "")):
            last = max((at for at, (line, _) in enumerate(cells) if line), default=0)
            pieces += [(set_cell_size(line, width + 2), style) for line, style in cells[:last]]
            pieces += [cells[last], ("\n", "")]
        _print(pieces, console)


def _lines(block: Block, width: int) -> Iterator[tuple[str, str]]:
    heading, body = block
    for line in wrapped(plain(heading), width) if heading else []:
        yield line, "cyan"
    for line in wrapped(plain(body.strip("\n"), lines=True), width - 2) if body else []:
        yield (f"| {line}".rstrip(), "") if heading else (f"* {line}", "dim")

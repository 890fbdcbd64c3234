"""Counting an answer's length and formatting, for the win rates that hold style equal."""

import re
from collections.abc import Callable
from functools import cache

_CODE = re.compile(r"```([^`]*+)```")
_HEADING = re.compile(r"\n#{1,6}(?=\s)")
_LIST_ITEM = re.compile(r"\n[^\S\n]*+(?:\d++\.|[-*+])(?=\s)")
_STARRED = re.compile(r"\*\*[^*\n]++\*\*")
_UNDERSCORED = re.compile(r"__[^_\n]++__")
_MAX_BLOCKS = 200


def style_of(text: str) -> tuple[int, int, int, int]:
    """Characters, then the headings, list items and bold spans that lie outside code blocks."""
    # Looking for one character is far quicker than a pattern, and most answers lack most marks.
    prose = "\n" + (_CODE.sub("", text) if "`" in text else text)
    headings = len(_HEADING.findall(prose)) if "#" in prose else 0
    bold = len(_STARRED.findall(prose)) if "*" in prose else 0
    bold += len(_UNDERSCORED.findall(prose)) if "_" in prose else 0
    return len(text), headings, len(_LIST_ITEM.findall(prose)), bold


def arena_style(text: str) -> tuple[int, ...]:
    """As Arena-Hard counts: gpt-4o's tokens, then headings, list items and bold spans."""
    prose = text
    # Arena-Hard removes a code block's text wherever that text occurs, and keeps the fences. That
    # takes one pass for each block, so an answer with very many is counted as in `style_of`.
    if len(blocks := _CODE.findall(text)) <= _MAX_BLOCKS:
        for block in blocks:
            prose = prose.replace(block, "")
        prose = prose.replace("`", "'")
    return len(_encoder()(text.encode(errors="replace").decode())), *style_of(prose)[1:]


@cache
def _encoder() -> Callable[[str], list[int]]:
    """tiktoken downloads its vocabulary, which many clusters cannot. splintr's wheel holds it."""
    from splintr import Tokenizer

    # Its default regex engine splits an apostrophe and a long s (ſ) otherwise than tiktoken does.
    return Tokenizer.from_pretrained("o200k_base").pcre2(True).encode_ordinary

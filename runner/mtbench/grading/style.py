"""What Arena-Hard's style control counts of an answer."""

import re
from collections.abc import Callable
from functools import cache

from mtbench.questions.checks import style_of

_CODE = re.compile(r"```([^`]*+)```")
_MOST_BLOCKS = 200


def arena_style(text: str) -> tuple[int, ...]:
    """gpt-4o's tokens, then headings, list items and bold spans."""
    prose = text
    # Its code strikes a block's text wherever that occurs, and leaves the fences standing. Each
    # block costs a pass, so an answer that loops is counted in our own way.
    if len(blocks := _CODE.findall(text)) <= _MOST_BLOCKS:
        for block in blocks:
            prose = prose.replace(block, "")
        prose = prose.replace("`", "'")
    return _token_counter()(text.encode(errors="replace").decode()), *style_of(prose)[1:]


@cache
def _token_counter() -> Callable[[str], int]:
    # tiktoken downloads its vocabulary, which many clusters cannot; this wheel holds it. The
    # package's front door builds tables for decoding, at twice the memory and ten times the wait.
    from bpe_openai._bindings import tokenizer_for_encoding  # type: ignore[import-untyped]

    count: Callable[[str], int] = tokenizer_for_encoding("o200k_base").count
    return count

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
    return len(_encoder()(text.encode(errors="replace").decode())), *style_of(prose)[1:]


@cache
def _encoder() -> Callable[[str], list[int]]:
    """tiktoken downloads its vocabulary, which many clusters cannot. splintr's wheel holds it."""
    from splintr import Tokenizer

    # Its default regex engine splits an apostrophe and a long s (ſ) otherwise than tiktoken does.
    return Tokenizer.from_pretrained("o200k_base").pcre2(True).encode_ordinary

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
    """tiktoken downloads its vocabulary, which many clusters cannot. This wheel holds it.

    Only its compiled module is loaded: the package around that builds tables for decoding on
    import, which doubles the memory and takes ten times as long.
    """
    from importlib.machinery import PathFinder
    from importlib.util import find_spec, module_from_spec

    package = find_spec("bpe_openai")
    spec = package and PathFinder.find_spec("_bindings", package.submodule_search_locations)
    assert spec and spec.loader, "bpe-openai is not installed"
    spec.loader.exec_module(compiled := module_from_spec(spec))
    count: Callable[[str], int] = compiled.tokenizer_for_encoding("o200k_base").count
    return count

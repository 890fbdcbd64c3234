"""Walking the nested lists and dicts that a user gives us, without overflowing the stack."""

from collections.abc import Callable
from typing import Any


def map_nested(
    value: Any,
    convert: Callable[[Any], Any],
    *,
    max_depth: int,
    too_deep: str,
    text_keys: bool = False,
) -> Any:
    """A copy in which each key and each scalar has passed through `convert`. Tuples become lists.

    With `text_keys`, keys are turned into text first. Past `max_depth` levels it raises a
    ValueError whose message is `too_deep`.
    """

    def walk(item: Any, depth: int) -> Any:
        if depth > max_depth:
            raise ValueError(too_deep)
        if isinstance(item, dict):
            return {
                convert(str(key) if text_keys else key): walk(inner, depth + 1)
                for key, inner in item.items()
            }
        if isinstance(item, list | tuple):
            return [walk(inner, depth + 1) for inner in item]
        return convert(item)

    return walk(value, 0)

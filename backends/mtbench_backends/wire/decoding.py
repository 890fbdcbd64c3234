"""JSON as servers really send it."""

import json
from typing import Any

import orjson

# What vLLM itself sends in place of a logprob of minus infinity.
IMPOSSIBLE = -9999.0


def decode(raw: bytes) -> Any:
    """The document, with text that can be stored; or None if it is not JSON."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        pass
    # A byte-order mark, broken UTF-8, half an emoji or -Infinity should not cost a whole reply.
    try:
        document = json.loads(
            raw.decode("utf-8-sig", "replace"), parse_constant=lambda _: IMPOSSIBLE
        )
        text = json.dumps(document, ensure_ascii=False)
        return orjson.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    except (ValueError, RecursionError):
        return None

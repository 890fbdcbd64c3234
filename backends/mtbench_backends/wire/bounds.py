"""The bounds that servers state when they reject a request, each in its own words."""

import re

OVERFLOW = (
    r"context[ _](length|size|window|limit)|max_model_len|exceed_context|prompt (is )?too long"
    r"|`inputs` (tokens \+|must have less)|too large to process|maximum allowed (input )?length"
)
_CONTEXT = (
    r"context length (?:is |of (?:only )?|\()(\d+)",  # vLLM, SGLang, LM Studio, OpenRouter
    r"max_model_len=(?:\w+=)?(\d+)",
    r"`max_new_tokens` must be <= (\d+)",  # TGI
    r"context limit: \d+ \+ \d+ > (\d+)",  # Anthropic
)
_PROMPT = (
    r"(\d+) (?:in the messages|input tokens|tokens from the input|`inputs` tokens|of text input)",
    r"(?:input|request) \((\d+) tokens\)",
    r"context limit: (\d+) \+",
)
_CAP = r"max_(?:completion_|new_|output_)?tokens"
_AT_MOST = r"(?:<=|less than or equal to|at most|max allowed:|between \d and|\[\d,) `?(\d+)"


def cap_that_fits(cap: int, words: str) -> int | None:
    """For a prompt and a cap that together pass the context. None means to send no cap."""
    context, prompt = _first(_CONTEXT, words), _first(_PROMPT, words)
    if context is None or (prompt is not None and not 0 < context - prompt <= cap):
        return cap
    if prompt is not None and "at least" not in words:
        return min(context - prompt, cap - 1) or cap  # SGLang keeps one token for itself.
    # The room is not stated. It is less than the cap, if that is what the server blames.
    return None if prompt or re.search(f"Requested token count|{_CAP}", words) else cap


def highest_cap(words: str) -> int | None:
    return _first((f"{_CAP}.{{0,80}}?{_AT_MOST}", rf"{_CAP}: \d+ > (\d+)"), words)


def lowest_cap(words: str) -> int | None:
    if "output limit was reached" in words:  # OpenAI's newer models cannot stop sooner.
        return 16
    return _first((f"{_CAP}.{{0,80}}?(?:>=|at least|greater than or equal to) `?(\\d+)",), words)


def most_alternatives(words: str) -> int | None:
    return _first((f"(?:logprobs|top_n_tokens).{{0,80}}?{_AT_MOST}",), words)


def _first(patterns: tuple[str, ...], words: str) -> int | None:
    found = (re.search(pattern, words) for pattern in patterns)
    return next((int(match[1]) for match in found if match), None)

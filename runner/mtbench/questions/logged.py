"""The replies in a chat log, where they stand for a model."""

from collections.abc import Iterable

from mtbench.questions.types import Question
from mtbench_backends.calls import Reply
from mtbench_backends.raw_calls import split_calls

LOGGED = "logged"  # How that model is written.
_BYTES_IN_A_TOKEN = 4
_MOST_TOKENS = 16_384


def logged_text(question: Question) -> str:
    """As a judge would see it from a model. It is empty if the reply cannot stand for one."""
    if not (logged := question.logged):
        return ""
    text, calls = logged["content"], [call["function"] for call in logged.get("tool_calls", [])]
    if calls and not question.tools:  # No model could call a tool that it is not offered.
        return ""
    if question.tools and not calls:
        text, calls = split_calls(text, question.tools)
    return Reply(text, tool_calls=calls).answer


def tokens_of_longest(sizes: Iterable[int]) -> int:
    """Roughly, from replies' bytes. The longest one in a hundred may have run away."""
    ordered = sorted(sizes)
    return min(ordered[len(ordered) * 99 // 100] // _BYTES_IN_A_TOKEN, _MOST_TOKENS)


def limit_beside_logged(sizes: Iterable[int]) -> int:
    """Logged replies had no token limit of ours, so a model that plays them needs as much.

    It is a power of two, so that it seldom changes as the log grows.
    """
    twice = 2 * tokens_of_longest(sizes)
    return min(1 << max(twice - 1, 0).bit_length(), _MOST_TOKENS)

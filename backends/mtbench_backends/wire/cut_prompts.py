"""Noticing that a server cut a prompt to fit its context, as Ollama does without a word.

Few tokens for many characters may only be the tokenizer's doing. So such a prompt is sent again
with some words in front, and it was cut if the count does not grow.
"""

import asyncio

from msgspec.structs import replace

from mtbench_backends.calls import Backend, Message, Request
from mtbench_backends.errors import Refused
from mtbench_backends.wire.fields import characters

_SMALLEST_CONTEXT = 500
# Characters for each token. Prose has four or five.
_ODD = 6
# Cut prompts come out at about a whole context, or half of one, and those are round numbers.
_ROUND, _NEAR = 512, 8
_ODD_IF_ROUND = 4.2
_WORDS_IN_FRONT = " ".join(map(str, range(64))) + "\n"
_LEAST_GROWTH = 16


class CutPrompts:
    def __init__(self, name: str) -> None:
        self._name = name
        self._is_ceiling: dict[int, bool] = {}  # By a count of prompt tokens.
        self._asking = asyncio.Lock()

    def suspects(self, request: Request, tokens: int) -> bool:
        if tokens < _SMALLEST_CONTEXT or self._is_ceiling.get(tokens) is False:
            return False
        if (tokens + _NEAR) % _ROUND > 2 * _NEAR and tokens not in self._is_ceiling:
            return characters(request) > _ODD * tokens
        # In bytes, as other scripts have fewer characters for each token.
        return request.size > _ODD_IF_ROUND * tokens

    async def refuse_if_cut(self, request: Request, tokens: int, ask: Backend) -> None:
        async with self._asking:
            if tokens not in self._is_ceiling:
                try:
                    longer = (await ask(_lengthened(request))).usage.input_tokens
                except Refused:  # It rejects what does not fit.
                    longer = 0
                self._is_ceiling[tokens] = abs(longer - tokens) < _LEAST_GROWTH
        if self._is_ceiling[tokens]:
            raise Refused(
                f"the server of {self._name} cut the prompt to {tokens:,} tokens; give the model "
                "a longer context (in Ollama, start the server with OLLAMA_CONTEXT_LENGTH=32768)",
            )


def _lengthened(request: Request) -> Request:
    """The first turn grows, as Ollama drops whole turns from the start before it cuts any."""
    messages = list(request.messages)
    first = next(n for n, message in enumerate(messages) if message["role"] != "system")
    longer: Message = {"role": "user", "content": _WORDS_IN_FRONT + messages[first]["content"]}
    messages[first] = longer
    return replace(request, messages=messages, max_tokens=1, logprobs=None, frame=None)

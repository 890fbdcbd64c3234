"""Checks for two faults of self-hosted servers: a crash on seeds, and silent cutting of prompts."""

import asyncio
import re

from msgspec.structs import replace

from mtbench_backends.calls import Request
from mtbench_backends.errors import Refused
from mtbench_backends.wire.address import Address
from mtbench_backends.wire.fields import PreparedRequest, characters
from mtbench_backends.wire.transport import Transport

_CACHE_CONFIG = re.compile(rb"^vllm:cache_config_info\{(.*)\}", re.MULTILINE)
_FIXED_IN = (0, 36)
NO_SEED = "No seed is sent to vLLM's CPU engine, since a seed can crash it."

_SMALLEST_CONTEXT = 500
# Characters for each token. Prose has four or five.
_SUSPECT_CHARACTERS = 6
# Cut prompts come out at about a whole context, or half of one, and those are round numbers.
_ROUND, _NEAR = 512, 8
_SUSPECT_BYTES_IF_ROUND = 4.2
MORE_WORDS = " ".join(map(str, range(64))) + "\n"
LEAST_GROWTH = 16


class SeedCheck:
    """Keeps seeds from a server that they would kill. It asks before the first sampled request.

    vLLM's CPU engine dies with "CPU Generator does not use offset" when it splits the prompt of a
    seeded, sampled request over two steps, which any busy batch does sooner or later.
    """

    def __init__(self, address: Address, transport: Transport) -> None:
        self._address, self._transport = address, transport
        self._faulty: bool | None = None
        self._asking = asyncio.Lock()

    async def would_crash(self, prepared: PreparedRequest) -> bool:
        """Raises if the server is not up yet, so it is asked again with the next attempt."""
        fields = prepared.fields
        if self._faulty is False or "seed" not in fields or fields.get("temperature") == 0:
            return False
        async with self._asking:
            if self._faulty is None:
                self._faulty = await self._has_the_fault()
        return self._faulty

    async def _has_the_fault(self) -> bool:
        """No route names the device, and not every CPU build says so in its version."""
        if not (config := _CACHE_CONFIG.search(await self._get("/metrics"))):
            return False
        version = await self._get("/version")
        release = re.search(rb'"(\d+)\.(\d+)', version)
        if release and (int(release[1]), int(release[2])) >= _FIXED_IN:
            return False
        if b"+cpu" in version:
            return True
        cache = dict(re.findall(r'(\w+)="(.*?)"', config[1].decode(errors="replace")))
        if cache.get("block_size") != "128" or cache.get("user_specified_block_size") == "True":
            return False
        # A few GPU backends pick the CPU's block size too, but leave these two settings alone.
        others = cache.get("kv_cache_memory_bytes"), cache.get("mamba_ssm_cache_dtype")
        return others != ("None", "auto")

    async def _get(self, route: str) -> bytes:
        return await self._transport.get(self._address.on_server(route)) or b""


class TruncationCheck:
    """Notices that a server cut a prompt to fit its context, as Ollama does without a word.

    Few tokens for many characters may only be the tokenizer's doing. So such a prompt is sent again
    with some words in front, and it was cut if the count does not grow.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_ceiling: dict[int, bool] = {}  # By a count of prompt tokens.

    def suspects(self, request: Request, tokens: int) -> bool:
        if tokens < _SMALLEST_CONTEXT or self._is_ceiling.get(tokens) is False:
            return False
        if (tokens + _NEAR) % _ROUND > 2 * _NEAR and tokens not in self._is_ceiling:
            return characters(request) > _SUSPECT_CHARACTERS * tokens
        # In bytes, as other scripts have fewer characters for each token.
        return request.size > _SUSPECT_BYTES_IF_ROUND * tokens

    def knows(self, tokens: int) -> bool:
        return tokens in self._is_ceiling

    def learn(self, tokens: int, when_lengthened: int) -> None:
        self._is_ceiling[tokens] = abs(when_lengthened - tokens) < LEAST_GROWTH

    def refuse_if_cut(self, tokens: int) -> None:
        if self._is_ceiling[tokens]:
            raise cut_prompt(self._name, tokens)


def cut_prompt(name: str, tokens: int) -> Refused:
    return Refused(
        f"the server of {name} truncated the prompt to {tokens:,} tokens; give the model a longer "
        "context window (in Ollama, start the server with OLLAMA_CONTEXT_LENGTH=32768)"
    )


def lengthened(request: Request) -> Request:
    """The first turn grows, as Ollama drops whole turns from the start before it cuts any."""
    messages = list(request.messages)
    first = next(n for n, message in enumerate(messages) if message["role"] != "system")
    messages[first] = {**messages[first], "content": MORE_WORDS + messages[first]["content"]}
    return replace(request, messages=messages, max_tokens=1, logprobs=None, frame=None)

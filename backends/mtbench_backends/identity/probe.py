"""Telling a running server's weights apart by their logprobs for a few fixed prompts."""

import asyncio
import math

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.calls import Backend, Request, Token
from mtbench_backends.errors import Refused

# Stored probes answer these, so they can never change. They are open-ended, since a model that
# is unsure of its next word shows more of its weights.
_REQUESTS = [
    Request([{"role": "user", "content": prompt}], temperature=0.0, max_tokens=2, logprobs=20)
    for prompt in ("Name any animal.", "Begin a story about a harbour.", "Why is 17 interesting?")
]
# The same weights repeat almost exactly, and neighbouring checkpoints differ by 0.06 or more.
TOLERANCE = 0.01
# A model that is this sure of every token shown could be any checkpoint of its run.
_TOO_SURE = -0.1
# Servers write minus infinity as -9999 or the like, which says nothing about the weights.
_FLOOR = -1000.0


class Sample(Struct, frozen=True):
    text: str
    tokens: list[Token]


Probe = list[Sample]


async def probe_in_turn(ask: Backend) -> Probe | None:
    """Send each prompt alone. None if the server gives no usable logprobs."""
    probe = []
    for request in _REQUESTS:
        probe.append(await _sample(ask, request))
        if not probe[-1].tokens:
            return None
    values = [value for sample in probe for value in _logprobs(sample).values()]
    return probe if sum(values) < _TOO_SURE * len(values) else None


async def probe_at_once(ask: Backend) -> Probe:
    """Quicker, and as good when it matches. A mismatch may only be noise from the batch."""
    return await _at_once(ask, _REQUESTS)


async def greedy_texts(ask: Backend) -> list[str]:
    """For a server with no logprobs. Other texts show other weights, but equal ones show little."""
    requests = [replace(request, max_tokens=16, logprobs=None) for request in _REQUESTS]
    return [sample.text for sample in await _at_once(ask, requests)]


def distance(one: Probe | None, other: Probe | None) -> float:
    """The mean difference of the logprobs, or infinity where there is no likeness to measure."""
    if not one or not other:
        return math.inf
    differences = []
    for mine, theirs in zip(one, other, strict=True):
        a, b = _logprobs(mine), _logprobs(theirs)
        shared = a.keys() & b.keys()
        # The last of the top 20 may come and go, but not most of them.
        if mine.text != theirs.text or 2 * len(shared) <= max(len(a), len(b)):
            return math.inf
        differences += [abs(a[token] - b[token]) for token in shared]
    return sum(differences) / len(differences)


async def _at_once(ask: Backend, requests: list[Request]) -> list[Sample]:
    tasks = [asyncio.ensure_future(_sample(ask, request)) for request in requests]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def _sample(ask: Backend, request: Request) -> Sample:
    try:
        reply = await ask(request)
    except Refused:  # Some servers reject logprobs without saying that it is those.
        reply = await ask(replace(request, logprobs=None))
    return Sample(reply.reasoning + reply.text, reply.tokens)


def _logprobs(sample: Sample) -> dict[tuple[int, str], float]:
    return {
        (position, text): logprob
        for position, token in enumerate(sample.tokens)
        for text, logprob in (token.top or {"": token.logprob}).items()
        if logprob > _FLOOR
    }

"""Telling a running server's weights apart by their logprobs for a few fixed prompts."""

import asyncio
import math

from msgspec import Struct

from mtbench_backends.calls import Backend, Request, Token

# Stored probes answer these, so they can never change. They are open-ended, since a model that
# is unsure of its next word shows more of its weights.
_REQUESTS = [
    Request([{"role": "user", "content": prompt}], temperature=0.0, max_tokens=2, logprobs=20)
    for prompt in ("Name any animal.", "Begin a story about a harbour.", "Why is 17 interesting?")
]
# The same weights repeat almost exactly, and neighbouring checkpoints differ by 0.06 or more.
TOLERANCE = 0.01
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
    telling = any(value < 0 for sample in probe for value in _logprobs(sample).values())
    return probe if telling else None


async def probe_at_once(ask: Backend) -> Probe:
    """Quicker, and as good when it matches. A mismatch may only be noise from the batch."""
    tasks = [asyncio.ensure_future(_sample(ask, request)) for request in _REQUESTS]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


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


async def _sample(ask: Backend, request: Request) -> Sample:
    reply = await ask(request)
    return Sample(reply.reasoning + reply.text, reply.tokens)


def _logprobs(sample: Sample) -> dict[tuple[int, str], float]:
    return {
        (position, text): logprob
        for position, token in enumerate(sample.tokens)
        for text, logprob in (token.top or {"": token.logprob}).items()
        if logprob > _FLOOR
    }

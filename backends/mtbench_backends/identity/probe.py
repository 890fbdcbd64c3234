"""What a server says to a few fixed prompts, and how far apart two such probes are."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable
from itertools import combinations
from statistics import fmean, median
from typing import Protocol, TypeVar

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from mtbench_backends.calls import Message, Reply, Request, Token
from mtbench_backends.errors import Refused
from mtbench_backends.store.jsonl import digest

Returned = TypeVar("Returned")

# Stored probes answer these, so they can never change. They are open-ended, since a model that
# is unsure of its next word shows more of its weights.
_PROMPTS = ("Name any animal.", "Begin a story about a harbour.", "Why is 17 interesting?")
# It shows the chat template too. Probes that 0.2.0 and earlier stored end before it.
_CONVERSATION: list[Message] = [
    {"role": "system", "content": "You are a travel guide."},
    {"role": "user", "content": "Name a river."},
    {"role": "assistant", "content": "The Danube."},
    {"role": "user", "content": "And a town to visit there?"},
]
_ONE_TURN = len(_PROMPTS)
_FOR_LOGPROBS = [
    *(Request([{"role": "user", "content": p}], 0.0, 2, logprobs=20) for p in _PROMPTS),
    Request(_CONVERSATION, 0.0, 2, logprobs=20),
]
_FOR_TEXT = [replace(request, max_tokens=16, logprobs=None) for request in _FOR_LOGPROBS]

# Three times the most that rounding has been seen to move logprobs. A close checkpoint moves
# them less, so a smaller distance shows nothing unless it is zero.
ROUNDING = 0.3
# A model that is this sure of every token shown could be any checkpoint of its run.
_TOO_SURE = -0.1
# Servers write minus infinity as -9999 or the like, which says nothing about the weights.
_FLOOR = -1000.0
_REPEATS, _REPEATS_IF_UNSURE = 3, 8


class ProbeTarget(Protocol):
    """A `Remote`, or a benchmark's stand-in for one."""

    async def probe(self, request: Request, *, alone: bool = False) -> Reply: ...


class Sample(Struct, frozen=True):
    text: str
    tokens: list[Token]


Probe = list[Sample]  # One for each prompt, and then one for the conversation.


class ProbeResult(Struct, frozen=True):
    """Each prompt's samples, from asking it several times."""

    repeats: list[list[Sample]]
    models: list[str]  # What the replies named.

    @classmethod
    def of(cls, stored: Probe) -> "ProbeResult":
        return cls([[sample] for sample in stored], [])

    @property
    def probe(self) -> Probe:
        return [samples[0] for samples in self.repeats]

    @property
    def has_logprobs(self) -> bool:
        """The conversation may have none, where a chat template rejects or breaks it."""
        return all(sample.tokens for sample in self.probe[:_ONE_TURN])

    @property
    def steady(self) -> bool:
        return all(sample == samples[0] for samples in self.repeats for sample in samples)

    @property
    def fingerprint(self) -> str:
        """Equal only for equal weights. Empty unless the logprobs are steady."""
        return self._hash(self.probe)

    @property
    def one_turn_fingerprint(self) -> str:
        """As it was before probes had a conversation."""
        return self._hash(self.probe[:_ONE_TURN])

    def _hash(self, probe: Probe) -> str:
        return digest(to_builtins(probe))[:12] if self.has_logprobs and self.steady else ""

    def proves_weights_of(self, probe: Probe | None) -> bool:
        """The one test of "same weights": equal logprobs, bit for bit, on the prompts both have."""
        if not (probe and self.has_logprobs):
            return False
        return all(sample in samples for sample, samples in zip(probe, self.repeats, strict=False))

    @property
    def of_several_models(self) -> bool:
        if len(self.models) > 1:
            return True
        if self.has_logprobs:  # One prompt alone may sit on a near tie between two experts.
            return median(map(_disagree, self.repeats[:_ONE_TURN])) > 0
        # Replicas repeat their own texts, unlike a server that samples whatever it is asked.
        return all(
            _disagree([sample for sample in samples if counts[sample.text] > 1])
            and 2 * len(counts) <= len(samples)
            for samples in self.repeats[:_ONE_TURN]
            for counts in [Counter(sample.text for sample in samples)]
        )


async def run_probe(target: ProbeTarget) -> ProbeResult:
    """Ask one prompt by itself, and then all of them at once, as rounding follows the batch."""
    first = await _sample(target, _FOR_LOGPROBS[0])
    values = [value for token in first[0].tokens for value in _top(token).values()]
    requests = _FOR_LOGPROBS
    if sum(values) >= _TOO_SURE * len(values):
        requests = _FOR_TEXT
        first = await _sample(target, requests[0])
    taken = await _repeated(target, requests, _REPEATS)
    result = _result_of([[*taken[0], first], *taken[1:]])
    if len(result.models) > 1 or any(map(_disagree, result.repeats)):
        # Start over, since the weights may only have been swapped during the probe.
        return _result_of(await _repeated(target, requests, _REPEATS_IF_UNSURE))
    return result


async def run_serial_probe(target: ProbeTarget, like: ProbeResult) -> ProbeResult:
    """One prompt at a time, within `Remote.alone()`, so that no batch moves the rounding."""
    requests = _requests_of(like)
    taken = [[await _sample(target, request, alone=True)] for request in requests]
    for request, samples in zip(requests, taken, strict=True):
        while len(samples) < _REPEATS and _result_of(taken).steady:
            samples.append(await _sample(target, request, alone=True))
    return _result_of(taken)


async def run_quick_probe(target: ProbeTarget, like: ProbeResult) -> Probe:
    """Each prompt once, and all at once."""
    return [sample for sample, _ in await _samples(target, _requests_of(like))]


def distance(one: Probe | None, other: Probe | None) -> float:
    """How far logprobs lie apart, on the middle prompt. Zero where there are none to compare."""
    gaps = list(map(_mean_difference, (one or [])[:_ONE_TURN], other or []))
    return median(gaps) if gaps else 0.0


def within_rounding(one: Probe | None, other: Probe | None) -> bool:
    """Whether they may be of the same weights. It is no proof: a close checkpoint is within too."""
    return distance(one, other) <= ROUNDING


def has_conversation(probe: Probe | None) -> bool:
    return len(probe or []) > _ONE_TURN


def conversations_differ(one: Probe | None, other: Probe | None) -> bool:
    """By more than rounding, as under another chat template."""
    return _disagree([*(one or [])[_ONE_TURN:], *(other or [])[_ONE_TURN:]])


async def gather_or_cancel(calls: Iterable[Awaitable[Returned]]) -> list[Returned]:
    """As `gather`, but a failure leaves no call running."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _requests_of(like: ProbeResult) -> list[Request]:
    return _FOR_LOGPROBS if like.has_logprobs else _FOR_TEXT


async def _samples(target: ProbeTarget, requests: list[Request]) -> list[tuple[Sample, str]]:
    return await gather_or_cancel(_sample(target, request) for request in requests)


async def _repeated(
    target: ProbeTarget, requests: list[Request], times: int
) -> list[list[tuple[Sample, str]]]:
    """A prompt's repeats leave together, so that a round robin deals them to different replicas."""
    taken = await _samples(target, [request for request in requests for _ in range(times)])
    return [taken[start : start + times] for start in range(0, len(taken), times)]


async def _sample(
    target: ProbeTarget, request: Request, *, alone: bool = False
) -> tuple[Sample, str]:
    try:
        reply = await target.probe(request, alone=alone)
    except Refused:  # Some servers reject logprobs, or so few tokens, and do not say which.
        return Sample("", []), ""
    return Sample(
        reply.reasoning + reply.text, reply.tokens if request.logprobs else []
    ), reply.model


def _result_of(by_prompt: list[list[tuple[Sample, str]]]) -> ProbeResult:
    models = {model for taken in by_prompt for _, model in taken} - {""}
    return ProbeResult([[sample for sample, _ in taken] for taken in by_prompt], sorted(models))


def _disagree(samples: list[Sample]) -> bool:
    """Whether two of these differ by more than rounding: with no logprobs, from the start."""
    return any(
        _mean_difference(a, b) > ROUNDING if a.tokens and b.tokens else a.text[:8] != b.text[:8]
        for a, b in combinations(samples, 2)
        if a != b
    )


def _mean_difference(one: Sample, other: Sample) -> float:
    """The mean difference of the logprobs that follow the same text."""
    differences = []
    for mine, theirs in zip(map(_top, one.tokens), map(_top, other.tokens), strict=False):
        if not (mine and theirs):
            break
        # A token that one side does not show is at most as likely as the last that it does.
        my_last, their_last = min(mine.values()), min(theirs.values())
        for text in mine.keys() | theirs.keys():
            a = mine[text] if text in mine else min(my_last, theirs[text])
            b = theirs[text] if text in theirs else min(their_last, mine[text])
            differences.append(abs(a - b))
        # After a near tie has gone the other way, the next token has another context.
        if one.text != other.text:
            break
    return fmean(differences) if differences else 0.0


def _top(token: Token) -> dict[str, float]:
    shown = token.top or {"": token.logprob}
    return {text: logprob for text, logprob in shown.items() if logprob > _FLOOR}

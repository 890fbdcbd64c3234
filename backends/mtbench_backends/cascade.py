"""COPE (Lee et al., arXiv:2506.11578): a small model that asks a large one only when unsure.

The stages are the paper's. The prompts and the use of perplexity as confidence are ours.
"""

import asyncio
import math

from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, CallRef, Reply, Request
from mtbench_backends.errors import UsageError
from mtbench_backends.model.cached import CachedModel
from mtbench_backends.model.contract import Model, VerdictReader
from mtbench_backends.settings import DEFAULT_CONCURRENCY
from mtbench_backends.store.journal import Call
from mtbench_backends.store.jsonl import digest

_GOAL = "{}\n\nDo not answer yet. In one or two sentences, state what a good answer must achieve."
_GUIDELINE = (
    "{}\n\nDo not answer this yourself. Write a short guideline that would help a weaker "
    "assistant to answer it well: the steps to take and the mistakes to avoid."
)
_WITH_PLAN = "{}\n\nFollow this plan, without mentioning it:\n{}"
_PLAN_TOKENS = 256


class Cascade(Model):
    """The calls of its two models are cached, so another threshold reuses them."""

    def __init__(
        self, small: CachedModel, large: CachedModel, thresholds: tuple[float, float]
    ) -> None:
        self._small, self._large, self._thresholds = small, large, thresholds
        parts = small.model, large.model
        if any(model.deferred for model in parts):
            from mtbench_backends.serving.served import Served

            if any(isinstance(model, Served) for model in parts):
                raise UsageError(
                    "one model of this cascade would keep its GPUs idle for hours while the other "
                    "waits for a batch; leave out --half-price and --batch"
                )
        # Each of the two models has its own limits, cost and thinking, so the cascade has none.
        self.slots = asyncio.Semaphore(DEFAULT_CONCURRENCY)
        self.free, self.opens_thinking = True, False

    async def identify(self, reader: VerdictReader | None = None) -> str:
        parts = self._small, self._large
        models = [[await part.identify(), part.cache.settings] for part in parts]
        prompts = [_GOAL, _GUIDELINE, _WITH_PLAN, _PLAN_TOKENS]
        return f"cope:{digest([models, self._thresholds, prompts])}"

    def count_reused(self, at: float) -> None:
        for part in (self._small, self._large):
            part.model.count_reused(at)

    def trusts(self, ref: CallRef, at: float) -> bool:
        """A part's reply is discarded if its server's weights turn out to have changed."""
        return all(
            part.model.trusts(its_ref, row.at)
            for its_ref, row in self._small.cache.journal.parts_of(ref)
            for part in (self._small, self._large)
            if part.cache.identity == row.identity
        )

    async def __call__(self, request: Request) -> Reply:
        request, calls = request.with_thinking(0), list[Call]()
        stages = [("small", self._small, _GOAL), ("guided", self._large, _GUIDELINE)]
        for (stage, planner, prompt), threshold in zip(stages, self._thresholds, strict=True):
            limit = min(request.max_tokens, _PLAN_TOKENS)
            plan = await _ask(planner, replace(_reworded(request, prompt), max_tokens=limit))
            planned = _reworded(request, _WITH_PLAN, plan.reply.answer)
            calls += [plan, await _ask(self._small, replace(planned, logprobs=0))]
            if perplexity(calls[-1].reply) <= threshold:
                return _final_reply(stage, calls)
        return _final_reply("large", [*calls, await _ask(self._large, request)])

    async def finish(self) -> None:
        try:
            await self._small.model.finish()
        finally:
            await self._large.model.finish()
            self.gpu_seconds = self._small.model.gpu_seconds + self._large.model.gpu_seconds


async def _ask(part: CachedModel, request: Request) -> Call:
    async with part.model.slots:
        return await part(request)


def perplexity(reply: Reply) -> float:
    # Some servers give logprobs only for text.
    if not reply.answer.strip() or (reply.tool_calls and not reply.tokens):
        return math.inf
    if not reply.tokens:
        raise UsageError("a cascade's small model must return logprobs; serve it with vLLM")
    return math.exp(min(-sum(token.logprob for token in reply.tokens) / len(reply.tokens), 700))


def _reworded(request: Request, template: str, *more: str) -> Request:
    """The user's last message changes. Tool calls and their results may follow it."""
    messages = list(request.messages)
    last = max(n for n, message in enumerate(messages) if message["role"] == "user")
    content = template.format(messages[last]["content"], *more)
    messages[last] = {**messages[last], "content": content}
    return replace(request, messages=messages)


def _final_reply(stage: str, calls: list[Call]) -> Reply:
    last = calls[-1].reply
    return Reply(
        last.text,
        last.finish,
        usage=sum((call.usage for call in calls), NOTHING),
        reasoning=last.reasoning,
        reasoning_tokens=last.reasoning_tokens,
        kept=last.kept,
        unopened_end=last.unopened_end,
        tool_calls=last.tool_calls,
        sent=last.sent,
        stage=stage,
        parts=[call.ref for call in calls],
    )

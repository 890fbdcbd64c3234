"""A judge's `max_tokens`: larger if it thinks, and smaller while it counts against a rate limit.

A reply that the smaller value cuts off is asked for again, so no verdict changes. A candidate's
`max_tokens` is left alone: asking again only for its long answers would favour its short ones.
"""

from bisect import insort
from collections import defaultdict

from mtbench_backends.calls import Reply, Request
from mtbench_backends.model.thinking import ThinkingSigns
from mtbench_backends.pacing.limits import RateLimits
from mtbench_backends.wire.fields import PreparedRequest, RequestWriter

# Of 1,120 judgments by GPT-4, about one in a thousand is longer than this.
SMALLEST_MAX_TOKENS = 768
# A benchmark that allows more tokens asks for longer judgments, so it starts from the same share.
_STARTING_SHARE = SMALLEST_MAX_TOKENS / 2048
_LARGEST_START = 2048
_START_WITH_THINKING = 3072
# The longest few judgments are cheaper to ask for again than to allow for in every call.
_OUTLIERS, _SHARE_OF_OUTLIERS = 5, 0.015


class JudgeMaxTokens:
    def __init__(self, fields: RequestWriter, limits: RateLimits, thinking: ThinkingSigns) -> None:
        self._fields, self._limits, self._thinking = fields, limits, thinking
        self._expected_calls = 0
        # The sorted lengths of the replies so far, by the `max_tokens` of their requests.
        self._lengths: dict[int, list[int]] = defaultdict(list)

    def expect(self, calls: int) -> None:
        self._expected_calls = max(0, self._expected_calls + calls)

    def full(self, request: Request) -> int:
        """All that the request may use, with the thinking budget."""
        wanted = request.max_tokens + self._thinking.judge_budget(request)
        return min(wanted, self._fields.highest_max_tokens)

    def fitted(self, request: Request) -> int:
        """Enough for most replies, if the full value would make calls wait for a rate limit."""
        full, limits = self.full(request), self._limits
        prompt, calls = limits.prompt_tokens(request), self._expected_calls + limits.waiting + 1
        if not limits.charges_max_tokens or limits.allows_at_once(
            calls * limits.charge(prompt, full)
        ):
            return full
        share = int(request.max_tokens * _STARTING_SHARE)
        tokens = max(SMALLEST_MAX_TOKENS, min(_LARGEST_START, share))
        if self._thinking.judge_thinks:
            tokens = max(tokens, _START_WITH_THINKING)
        lengths = self._lengths[request.max_tokens]
        if len(lengths) > (outliers := max(_OUTLIERS, int(len(lengths) * _SHARE_OF_OUTLIERS))):
            tokens = max(tokens, lengths[-1 - outliers] * 11 // 10)
        if limits.charge(prompt, prompt) == prompt:  # Any value up to the prompt's size is free.
            tokens = max(tokens, prompt)
        return min(full, tokens)

    def cut_short(self, prepared: PreparedRequest, reply: Reply) -> bool:
        """Whether the full value would give more of this reply."""
        return reply.finish == "length" and prepared.max_tokens < self.full(prepared.request)

    def record_length(self, prepared: PreparedRequest, reply: Reply) -> None:
        if self._limits.active and self._limits.charges_max_tokens:
            cut = self.cut_short(prepared, reply)
            # A cut reply's length is guessed, so that the next calls need not wait to know it.
            length = prepared.max_tokens * 3 // 2 if cut else reply.usage.output_tokens
            insort(self._lengths[prepared.request.max_tokens], length)

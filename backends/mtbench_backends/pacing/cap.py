"""A judge's output cap: larger if it thinks, and smaller while the cap counts against a limit.

A reply that the smaller cap cuts off is asked for again, so no verdict changes. A candidate's cap
is left alone: asking again only for its long answers would favour its short ones.
"""

from bisect import insort
from collections import defaultdict

from mtbench_backends.calls import Reply, Request
from mtbench_backends.pacing.limits import Limits
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.fields import Written

ROOM_TO_THINK = 14_336
# Of 1,120 judgments by GPT-4, about one in a thousand is longer than this.
SMALLEST = 768
# A benchmark with a larger cap asks for longer judgments, so it starts from that share of its own.
_SHARE_OF_CAP = SMALLEST / 2048
_LARGEST_START = 2048
_START_WITH_THINKING = 3072
# The longest few are cheaper to ask for again than to make room for in every call.
_OUTLIERS, _SHARE_OF_OUTLIERS = 5, 0.015


class JudgeCap:
    def __init__(self, exchange: Exchange, limits: Limits, *, thinks: bool) -> None:
        self.expected = 0
        self.thinks = thinks
        self._exchange, self._limits = exchange, limits
        self._lengths: dict[int, list[int]] = defaultdict(list)  # In order, by the benchmark's cap.

    def full(self, request: Request) -> int:
        """A verdict of one token, or one that we begin ourselves, leaves no place for thinking."""
        thinks = self.thinks and not request.frame and request.max_tokens > 1
        return min(request.max_tokens + ROOM_TO_THINK * thinks, self._exchange.fields.highest_cap)

    def fitted(self, request: Request) -> int:
        full, limits = self.full(request), self._limits
        prompt, calls = limits.prompt_tokens(request), self.expected + limits.waiting + 1
        if not limits.charges_cap or limits.allows_at_once(calls * limits.charge(prompt, full)):
            return full
        cap = max(SMALLEST, min(_LARGEST_START, int(request.max_tokens * _SHARE_OF_CAP)))
        if self.thinks:
            cap = max(cap, _START_WITH_THINKING)
        lengths = self._lengths[request.max_tokens]
        if len(lengths) > (outliers := max(_OUTLIERS, int(len(lengths) * _SHARE_OF_OUTLIERS))):
            cap = max(cap, lengths[-1 - outliers] * 11 // 10)
        if limits.charge(prompt, prompt) == prompt:  # A cap up to the prompt's size is free.
            cap = max(cap, prompt)
        return min(full, cap)

    def notice_thinking(self, reply: Reply) -> None:
        if not self.thinks and reply.thought:
            self.thinks = True
            self._exchange.activity.tell(
                f"{self._exchange.name} thinks before it answers, "
                f"so it gets {ROOM_TO_THINK:,} more tokens."
            )

    def cut_short(self, written: Written, reply: Reply) -> bool:
        """Learn from a reply, and say whether the full cap would give more of it."""
        if reply.finish == "length" or reply.reasoning_tokens or reply.reasoning:  # Quick to see.
            self.notice_thinking(reply)
        cut = reply.finish == "length" and written.cap < self.full(written.request)
        if self._limits.active and self._limits.charges_cap:
            # A guess at a cut one's length, so that the next calls need not wait to know.
            length = written.cap * 3 // 2 if cut else reply.usage.output_tokens
            insort(self._lengths[written.request.max_tokens], length)
        return cut

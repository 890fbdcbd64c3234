"""A judge's output cap: larger if it thinks, and smaller while the cap counts against a limit.

A reply that the smaller cap cuts off is asked for again, so no verdict changes. A candidate's cap
is left alone: asking again only for its long answers would favour its short ones.
"""

from collections import deque

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply, Request
from mtbench_backends.pacing.limits import Limits

ROOM_TO_THINK = 14_336
# Of 1,120 judgments by GPT-4, about one in a thousand is longer than this.
SMALLEST = 768
_SMALLEST_WITH_THINKING = 3072


class JudgeCap:
    def __init__(self, name: str, limits: Limits, activity: Activity, *, thinks: bool) -> None:
        self.expected = 0
        self.thinks = thinks
        self._name = name
        self._limits = limits
        self._activity = activity
        self._lengths: deque[int] = deque(maxlen=400)
        self._enough = 0

    def full(self, request: Request) -> int:
        """A verdict of one token, or one that we begin ourselves, leaves no place for thinking."""
        thinks = self.thinks and not request.frame and request.max_tokens > 1
        return request.max_tokens + ROOM_TO_THINK * thinks

    def fitted(self, request: Request) -> int:
        full, prompt = self.full(request), self._limits.prompt_tokens(request)
        calls = self.expected + self._limits.waiting + 1
        if not self._limits.charges_cap or self._limits.allows_at_once(
            calls * self._limits.charge(prompt, full)
        ):
            return full
        smallest = _SMALLEST_WITH_THINKING if self.thinks else SMALLEST
        return min(full, max(smallest, self._enough, prompt))

    def notice_thinking(self, reply: Reply) -> None:
        if not self.thinks and reply.thought:
            self.thinks = True
            self._activity.tell(
                f"{self._name} thinks before it answers, so it gets {ROOM_TO_THINK:,} more tokens."
            )

    def cut_short(self, request: Request, cap: int, reply: Reply) -> bool:
        """Learn from a reply, and say whether the full cap would give more of it."""
        self.notice_thinking(reply)
        cut = reply.finish == "length" and cap < self.full(request)
        if self._limits.active and self._limits.charges_cap:
            # Twice is a guess, so that the next calls need not wait to know.
            self._saw(2 * cap if cut else reply.usage.output_tokens)
        return cut

    def _saw(self, length: int) -> None:
        self._lengths.append(length)
        if length > SMALLEST / 2:  # Shorter ones cannot raise the cap.
            ranked = sorted(self._lengths)
            self._enough = ranked[len(ranked) * 99 // 100] * 5 // 4

"""A judge's output cap: larger if it thinks, and smaller while the cap counts against a limit.

A reply that the smaller cap cuts off is asked for again, so no verdict changes. A candidate's cap
is left alone: asking again only for its long answers would favour its short ones.
"""

from collections import deque

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply
from mtbench_backends.pacing.limits import Limits
from mtbench_backends.wire.call import Call, Send

ROOM_TO_THINK = 14_336
# Of 1,120 judgments by GPT-4, about one in a thousand is longer than this.
SMALLEST = 768
_SMALLEST_WITH_THINKING = 3072


class JudgeCap:
    def __init__(
        self, send: Send, name: str, limits: Limits, activity: Activity, *, thinks: bool
    ) -> None:
        self.expected = 0
        self.thinks = thinks
        self._send = send
        self._name = name
        self._limits = limits
        self._activity = activity
        self._lengths: deque[int] = deque(maxlen=400)
        self._enough = 0

    async def send(self, call: Call) -> Reply:
        self.expected = max(0, self.expected - 1)
        had_room = self.thinks
        call.cap = self._full(call)
        if self._limits.charges_cap:
            call.fit = self._fit
        reply = await self._send(call)
        self.notice_thinking(call, reply)
        fitted = call.fit is not None and call.cap < self._full(call)
        if reply.finish == "length" and (fitted or self.thinks != had_room):
            self._saw(2 * call.cap)  # A guess, so that the next calls need not wait to know.
            call.cap, call.fit, call.to_context_end = self._full(call), None, False
            return await self._send(call)
        self._saw(reply.usage.output_tokens)
        return reply

    def notice_thinking(self, call: Call, reply: Reply) -> None:
        if not self.thinks and (call.thought or reply.text.lstrip().startswith("<think")):
            self.thinks = True
            self._activity.tell(
                f"{self._name} thinks before it answers, so it gets {ROOM_TO_THINK:,} more tokens."
            )

    def _full(self, call: Call) -> int:
        thinks = self.thinks and not call.request.frame
        return call.request.max_tokens + ROOM_TO_THINK * thinks

    def _fit(self, call: Call) -> int:
        full, prompt = self._full(call), self._limits.prompt_tokens(call)
        calls = self.expected + self._limits.waiting + 1
        if self._limits.allows_at_once(calls * self._limits.charge(prompt, full)):
            return full
        smallest = _SMALLEST_WITH_THINKING if self.thinks else SMALLEST
        return min(full, max(smallest, self._enough, prompt))

    def _saw(self, length: int) -> None:
        self._lengths.append(length)
        if length > SMALLEST / 2:  # Shorter ones cannot raise the cap.
            ranked = sorted(self._lengths)
            self._enough = ranked[len(ranked) * 99 // 100] * 5 // 4

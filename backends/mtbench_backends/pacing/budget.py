"""The spending cap. An attempt sets aside the most that it could cost before it is sent."""

import asyncio

from mtbench_backends.calls import Request, Usage
from mtbench_backends.errors import Error, Unavailable, UsageError
from mtbench_backends.pacing.line import Rank, WaitingLine
from mtbench_backends.pacing.stop import Stop
from mtbench_backends.wire.failures import Down, Garbled, Lost, TimedOut
from mtbench_backends.wire.fields import Written
from mtbench_backends.wire.prices import Prices

# Tokens that a provider may wrap around each message.
_WRAPPING = 32
# Some providers bill thinking outside the cap. So a model's first calls set aside this many more
# tokens, and each bill that keeps to its cap leaves this share of them.
_UNSEEN_THINKING = 32_768
_STILL_UNSURE = 0.7


class Budget:
    """The dollars that all models share."""

    def __init__(self, dollars: float) -> None:
        self.line = WaitingLine(1)
        self._dollars = dollars
        self._spent = 0.0
        self._in_flight: list[float] = []
        self._settled = asyncio.Event()

    @property
    def left(self) -> float:
        return self._dollars - self._spent - sum(self._in_flight)

    def spend(self, dollars: float) -> None:
        """A negative amount is given back."""
        self._spent += dollars
        self._settled.set()

    def used_up(self, dollars: float) -> Error:
        """For a call that may cost this much."""
        if dollars > self._dollars:  # Another run would stop at the same call.
            return UsageError(
                f"one call could cost ${dollars:.3g}, which is more than the whole spending cap "
                f"of ${self._dollars:g}; raise --max-cost"
            )
        return Unavailable(
            f"the next call could pass the spending cap of ${self._dollars:g} "
            "(--max-cost); each run may spend that much again"
        )

    async def hold(self, dollars: float, margin: float) -> float | None:
        """Set these aside and give the sum; or else wait for a bill, and give None."""
        if dollars + margin <= self.left or (dollars <= self.left and not self._in_flight):
            self._in_flight.append(dollars + margin)
            return dollars + margin
        if not self._in_flight:
            raise self.used_up(dollars)
        self._settled.clear()
        await self._settled.wait()
        return None

    def release(self, held: float, spent: float) -> None:
        self._in_flight.remove(held)
        self.spend(spent)


class Account:
    """One model's use of the budget. Its bills correct what its next calls set aside."""

    def __init__(self, budget: Budget, prices: Prices) -> None:
        self.budget, self._prices = budget, prices
        self._unseen: float = _UNSEEN_THINKING
        self._beyond_cap = 0  # Twice the longest reply that was billed for more than its cap.

    def most(self, request: Request, cap: float, tier: str = "") -> float:
        # No tokenizer makes more than one token of a byte.
        prompt = request.size + _WRAPPING * len(request.messages)
        rates = self._prices.rates(prompt, tier)
        assert rates, "a model with no price is refused when there is a cap"
        return (
            prompt * max(rates.input, rates.cache_write) + (cap + self._beyond_cap) * rates.output
        )

    async def set_aside(self, written: Written, rank: Rank, stop: Stop) -> float:
        await self.budget.line.enter(rank)
        try:
            while True:
                stop.check()
                most = self._most(written)
                margin = self._most(written, self._unseen + self._beyond_cap) - most
                if (held := await self.budget.hold(most, margin)) is not None:
                    return held
        finally:
            self.budget.line.leave()

    def settle(self, held: float, written: Written, outcome: Usage | BaseException) -> None:
        usage = outcome.paid if isinstance(outcome, Error) else outcome
        if isinstance(usage, Usage) and usage.calls:
            self.learn(written.cap, usage)
            spent = self._most(written) if usage.dollars is None else usage.dollars
        else:
            spent = self._most(written) if _may_be_billed(outcome) else 0.0
        self.budget.release(held, spent)

    def learn(self, cap: int, usage: Usage) -> None:
        if usage.output_tokens > cap + 1:  # Its longest thought is unlikely to be among its first.
            self._beyond_cap = max(self._beyond_cap, 2 * usage.output_tokens)
        self._unseen *= _STILL_UNSURE

    def _most(self, written: Written, more_tokens: float = 0) -> float:
        # A provider may serve a flex call at the standard tier, and bill it so.
        tier = written.fields.get("service_tier")
        return self.most(
            written.request, written.cap + more_tokens, "" if tier == "flex" else str(tier)
        )


def _may_be_billed(outcome: object) -> bool:
    """The provider may have done the work, though we never saw its bill."""
    unseen = isinstance(outcome, Lost | TimedOut | Garbled | asyncio.CancelledError)
    return unseen and not isinstance(outcome, Down)

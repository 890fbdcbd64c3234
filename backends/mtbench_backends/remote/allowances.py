"""Three ways to keep to a limit: at a known pace, by the headers, or by guessing from refusals."""

import math
import time

from aiolimiter import AsyncLimiter

from mtbench_backends.remote.call import Stop
from mtbench_backends.remote.headers import Reading, duration

# Seconds that a pace may catch up, as timers fire late.
_SLACK = 0.01


class Pace:
    """An even rate with next to no burst, which is safe however the minute is sliced."""

    def __init__(self, per_minute: float = math.inf) -> None:
        self.per_minute = per_minute
        self._next = -math.inf

    async def take(self, amount: float, stop: Stop) -> None:
        """Whoever comes next waits for this amount, which may be more than any bucket holds."""
        now = time.monotonic()
        due = max(self._next, now - _SLACK)
        if due > now:
            await stop.sleep(due - now)
        self._next = due + amount * 60 / self.per_minute


class Reported:
    """An allowance of tokens, of which the headers say how much remains."""

    def __init__(self, resets_each_minute: bool) -> None:
        self.limit = 0.0
        self._windowed = resets_each_minute
        self._bucket: AsyncLimiter | None = None
        self._as_of = -math.inf
        self._resets_at = -math.inf
        # The share left unspent, as our count of tokens is not quite the provider's.
        self._margin = 0.01

    def has(self, amount: float) -> bool:
        return self._bucket is None or self._bucket.has_capacity(amount)

    async def take(self, amount: float, stop: Stop) -> None:
        while bucket := self._bucket:
            amount = min(amount, bucket.max_rate)
            if self._windowed and time.monotonic() >= self._resets_at:
                self._as_of, self._resets_at = time.monotonic(), time.monotonic() + 60
                await self._set(self.limit)
            elif self._windowed and not bucket.has_capacity(amount):
                await stop.sleep(0.1)  # A later reply may bring the reset forward.
            else:
                await bucket.acquire(amount)
                if bucket is self._bucket:
                    return

    async def learn(self, reading: Reading, sent_at: float, charged_since: float) -> None:
        """Headers tell of the moment that their request arrived, so bring them up to now."""
        now = time.monotonic()
        latest = sent_at >= self._as_of
        if self._windowed:
            reset = duration(reading.reset)
            resets_at = now + min(60, 60 if reset is None else reset)
            if (
                abs(resets_at - self._resets_at) < 30
            ):  # The same minute: the quickest reply is best.
                self._resets_at = min(self._resets_at, resets_at)
            elif latest:
                self._resets_at = resets_at
        if latest:
            self._as_of, self.limit = sent_at, reading.limit
            refill = 0 if self._windowed else (now - sent_at) * reading.limit / 60
            await self._set(reading.remaining + refill - charged_since)

    def explains_refusal(self, reading: Reading | None, amount: float) -> bool:
        if reading is None or reading.remaining > 2 * amount:
            return False
        self._margin = min(0.2, self._margin + 0.02)  # Someone else is spending it too.
        return True

    async def _set(self, remaining: float) -> None:
        # aiolimiter's buckets cannot be changed or refunded, so each reading makes a new one.
        usable = self.limit * (1 - self._margin)
        self._bucket = AsyncLimiter(usable, 1e12 if self._windowed else 60 * usable / self.limit)
        await self._bucket.acquire(min(usable, max(0, self.limit - remaining)))


class Guessed:
    """A limit known only by its refusals.

    The allowance is empty at each refusal, so what was accepted between two of them is its rate.
    """

    def __init__(self) -> None:
        self.measured: float | None = None
        self._pace = Pace()
        self._since: float | None = None
        self._requests = 0
        self._amount = 0.0

    async def take(self, amount: float, stop: Stop) -> None:
        self._requests += 1
        self._amount += amount
        if self.measured:
            # Stay just under it for a while, then look ever harder for allowance that has freed up.
            self._pace.per_minute = self.measured * (0.97 + (self._requests / 400) ** 2)
            await self._pace.take(amount, stop)

    def not_accepted(self, amount: float) -> None:
        self._requests -= 1
        self._amount -= amount

    def refused(self, pause: float) -> None:
        now = time.monotonic()
        if pause > 10:
            # The allowance returns all at once, and one refusal for each minute costs little.
            self.measured = self._since = None
        elif self.measured and self._requests < 60:
            # Slowing down did not help, so this is a stray or the limit has changed.
            self.measured, self._since = None, now
        elif self._since is None or (not self.measured and self._requests > 200):
            self._since = now
        elif self._requests >= 10:
            self.measured = self._amount * 60 / (now - self._since)
            self._since = now
        else:
            return  # Too few to measure yet.
        self._requests, self._amount = 0, 0.0

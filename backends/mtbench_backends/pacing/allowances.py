"""Three ways to keep to a rate limit: at a fixed rate, by the headers, or by measuring refusals."""

import math
import time
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from mtbench_backends.pacing.waiting import StopSignal
from mtbench_backends.wire.failures import duration, number

if TYPE_CHECKING:
    from aiolimiter import AsyncLimiter

# Timers fire late, so a fixed rate may catch up by this many seconds.
_SLACK = 0.01
_MIN_SAMPLE = 4  # The accepted requests that it takes to measure a rate.
_GOOD_RUN = 100  # The accepted requests that make one refusal tolerable.
_REQUESTS_TO_SAVE_UP = 8


class RateHeaders(NamedTuple):
    remaining: float
    limit: float
    reset: str


def _names(pattern: str, *kinds: str) -> list[list[str]]:
    return [
        [pattern.format(kind=kind, part=part) for part in ("limit", "remaining", "reset")]
        for kind in kinds
    ]


_OPENAI, _ANTHROPIC = "x-ratelimit-{part}-{kind}", "anthropic-ratelimit-{kind}-{part}"
REQUEST_HEADERS = _names(_OPENAI, "requests") + _names(_ANTHROPIC, "requests")
TOKEN_HEADERS = _names(_OPENAI, "tokens", "project-tokens") + _names(_ANTHROPIC, "input-tokens")
OUTPUT_TOKEN_HEADERS = _names(_ANTHROPIC, "output-tokens")


def tightest_limit(headers: Mapping[str, str], names: list[list[str]]) -> RateHeaders | None:
    """The tightest of the named limits that the headers report."""
    found = [
        RateHeaders(number(headers.get(remaining)) or 0, limit, headers.get(reset, ""))
        for name, remaining, reset in names
        if name in headers and (limit := number(headers[name])) and limit >= 1
    ]
    return min(found, default=None)


class FixedRate:
    """An even rate with next to no burst, which is safe however the minute is sliced."""

    def __init__(self, per_minute: float = math.inf) -> None:
        self.per_minute = per_minute
        self._next = -math.inf

    def set_rate(self, per_minute: float) -> None:
        self.per_minute = per_minute

    async def take(self, amount: float, stop: StopSignal) -> None:
        """It is the next caller who waits for this amount, so an amount of any size can pass."""
        now = time.monotonic()
        due = max(self._next, now - _SLACK)
        if due > now:
            await stop.sleep(due - now)
        self._next = due + amount * 60 / self.per_minute


class ReportedLimit:
    """An allowance of which the headers say how much remains."""

    def __init__(self, resets_each_minute: bool) -> None:
        self.limit = 0.0
        self._windowed = resets_each_minute
        self._bucket: AsyncLimiter | None = None
        self._as_of = -math.inf
        self._resets_at = self._overdrawn_until = -math.inf
        # The share left unspent, as our count of tokens is not quite the provider's.
        self._margin = 0.01

    def has(self, amount: float) -> bool:
        return self._bucket is None or self._bucket.has_capacity(amount)

    async def take(self, amount: float, stop: StopSignal) -> None:
        while bucket := self._bucket:
            amount = min(amount, bucket.max_rate)
            if self._windowed and time.monotonic() >= self._resets_at:
                self._as_of, self._resets_at = time.monotonic(), time.monotonic() + 60
                await self._set(self.limit)
            elif time.monotonic() < self._overdrawn_until or (
                self._windowed and not bucket.has_capacity(amount)
            ):
                await stop.sleep(0.1)  # A later reply may bring the end of this forward.
            else:
                await bucket.acquire(amount)
                if bucket is self._bucket:
                    return

    async def learn(self, reading: RateHeaders, sent_at: float, charged_since: float) -> None:
        """Headers tell of the moment that their request arrived, so bring them up to now."""
        now = time.monotonic()
        latest = sent_at >= self._as_of
        if self._windowed:
            reset = duration(reading.reset)
            resets_at = now + min(60, 60 if reset is None else reset)
            # Within one minute, the quickest reply gives the best estimate of the reset.
            if abs(resets_at - self._resets_at) < 30:
                self._resets_at = min(self._resets_at, resets_at)
            elif latest:
                self._resets_at = resets_at
        if latest:
            self._as_of, self.limit = sent_at, reading.limit
            refill = 0 if self._windowed else (now - sent_at) * reading.limit / 60
            await self._set(min(reading.limit, reading.remaining + refill) - charged_since)

    def widen_margin(self) -> None:
        """The allowance ran out sooner than we counted, so someone else is spending it too."""
        if not self._windowed:
            self._margin = min(0.2, self._margin * 1.5)

    async def _set(self, remaining: float) -> None:
        from aiolimiter import AsyncLimiter  # Slow to import, and most servers report no limits.

        # aiolimiter's buckets cannot be changed or refunded, so each reading makes a new one.
        usable = max(1, self.limit * (1 - self._margin))
        self._bucket = AsyncLimiter(usable, 1e12 if self._windowed else 60 * usable / self.limit)
        spent = max(0, self.limit - remaining)
        await self._bucket.acquire(min(usable, spent))
        if not self._windowed:
            self._overdrawn_until = time.monotonic() + 60 * (spent - usable) / self.limit


class _Totals(NamedTuple):
    """All that had been accepted by some time."""

    time: float
    requests: int
    tokens: float

    def since(self, earlier: "_Totals") -> "_Totals":
        return _Totals(
            self.time - earlier.time, self.requests - earlier.requests, self.tokens - earlier.tokens
        )


class EstimatedLimit:
    """A limit known only by its refusals.

    The allowance is empty at each refusal, so what was accepted between two of them is its rate.
    """

    def __init__(self) -> None:
        self.suspected = False
        self._requests, self._tokens = 0, 0.0
        self._refusals: deque[_Totals] = deque()
        self._unmeasured: float | None = None
        self._per_minute: float | None = None
        self._pace = FixedRate()

    def count(self, requests: int, tokens: float) -> None:
        self._requests += requests
        self._tokens += tokens

    def refused(self, pause: float) -> None:
        self.suspected = True
        if pause > 10:  # The allowance returns all at once, and one refusal a minute costs little.
            self._refusals.clear()
            self._per_minute = None
        else:
            self._unmeasured = time.monotonic()

    async def take(self, tokens: float, stop: StopSignal) -> None:
        # The rate is measured here and not at the refusal, when more refusals were on their way.
        if (refused_at := self._unmeasured) is not None:
            self._unmeasured = None
            self._measure(_Totals(refused_at, self._requests, self._tokens))
            if self._per_minute:  # Requests vary in size, so save up allowance for a few.
                seconds = (
                    60
                    * _REQUESTS_TO_SAVE_UP
                    * self._tokens
                    / max(1, self._requests)
                    / self._per_minute
                )
                await stop.sleep(refused_at + min(seconds, 20) - time.monotonic())
        if not self._refusals:
            return
        run = max(0, self._requests - self._refusals[-1].requests)
        if self._per_minute:
            # Stay under the measured rate for a while, then speed up in case the limit has risen.
            self._pace.set_rate(self._per_minute * (0.92 + (run / 450) ** 4))
            await self._pace.take(tokens, stop)
        else:  # Speed up gently, so that the limit refuses only one request.
            self._pace.set_rate(60 * (15 + run + run**2 / 100))
            await self._pace.take(1, stop)

    def _measure(self, latest: _Totals) -> None:
        refusals, paced = self._refusals, self._per_minute
        refusals.append(latest)
        self._per_minute = None
        if len(refusals) < 3:
            return
        run, usual = latest.since(refusals[-2]), refusals[-2].since(refusals[0])
        if paced and run.requests < 2 * _GOOD_RUN:
            return  # Slowing down did not help. Full speed will show if the refusal was random.
        scale = 1.25 * run.time / usual.time
        faster = run.requests > scale * usual.requests + 2 and run.tokens > scale * usual.tokens
        if not paced and (faster or run.requests > _GOOD_RUN):
            self._refusals = deque([latest])  # A real limit would have refused us sooner.
            return
        while len(refusals) > 2 and latest.since(refusals[1]).requests > _GOOD_RUN:
            refusals.popleft()
        if (span := latest.since(refusals[0])).requests >= _MIN_SAMPLE:
            self._per_minute = 60 * max(1, span.tokens) / span.time

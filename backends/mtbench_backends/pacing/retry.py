"""Trying again, and knowing when to give up on a call or on its server."""

import math
import random
import time

from msgspec import Struct

from mtbench_backends.activity import Activity
from mtbench_backends.errors import Refused, Transient, Unavailable
from mtbench_backends.pacing.waiting import StopSignal
from mtbench_backends.wire.failures import (
    Down,
    Endless,
    NoCapacity,
    Overloaded,
    RateLimited,
    Retry,
    SharedContext,
    TimedOut,
)

# If one attempt in five fails, one call in 150 billion fails this many times.
ATTEMPTS = 16
FIRST_BACKOFF = 0.05
LONGEST_BACKOFF = 8.0
# A call that keeps timing out is not worth sixteen long timeouts.
_MAX_TIMED_OUT_SECONDS = 1800
# Each failure in a shared context halves the calls in flight. A call that fails this often was
# alone by then, so it is too long by itself.
_SHARED_CONTEXT_TRIES = 5
# A server that has had no calls for this long gets a fresh start.
_IDLE_SECONDS = 60

# Not the module's own generator, which belongs to the caller's training script.
_jitter = random.Random()


class EndpointHealth:
    """How long an endpoint has gone without a success."""

    def __init__(self) -> None:
        self.successes = 0
        self._failing_since: float | None = None
        self._last_failure = -math.inf

    def succeeded(self) -> None:
        self.successes += 1
        self._failing_since = None

    def failed(self, started: float) -> float:
        """Record a failed attempt, and give the seconds for which all have been failing."""
        now = time.monotonic()
        if self._failing_since is None or started - self._last_failure > _IDLE_SECONDS:
            self._failing_since = now
        self._last_failure = now
        return now - self._failing_since


class FailedAttempts(Struct, frozen=True):
    """One call's failed attempts so far."""

    tries: int = 0
    counted: int = 0  # Towards `ATTEMPTS`.
    timed_out_seconds: float = 0.0
    since: float = math.inf
    successes: float = math.inf  # The endpoint's count of them when this call last failed.


class RetryPolicy(Struct, frozen=True):
    where: str
    health: EndpointHealth
    wait: float
    activity: Activity
    # Whoever launched the server restarts it, so there is no use in waiting for it.
    launched: bool

    async def wait_after(
        self, failure: Retry, before: FailedAttempts, started: float, stop: StopSignal
    ) -> FailedAttempts:
        """Return once it is time for another attempt, or else raise."""
        now, down = time.monotonic(), isinstance(failure, Down)
        if down and self.launched:
            raise Transient(str(failure))
        if isinstance(failure, SharedContext) and before.tries >= _SHARED_CONTEXT_TRIES:
            raise Refused(str(failure))
        # While a server turns every call away, --wait decides when to give up, not `ATTEMPTS`.
        closed = down or isinstance(failure, Overloaded | RateLimited)
        weight = int(not closed or self.health.successes > before.successes)
        weight = {NoCapacity: 0, Endless: ATTEMPTS // 2}.get(type(failure), weight)
        tries, counted = before.tries + 1, before.counted + weight
        timed_out_seconds = before.timed_out_seconds + (now - started) * isinstance(
            failure, TimedOut
        )
        since = min(before.since, now)
        used_up = counted >= ATTEMPTS or (
            counted > 2 and timed_out_seconds >= _MAX_TIMED_OUT_SECONDS
        )
        if isinstance(failure, NoCapacity):
            used_up = now - since >= self.wait and tries >= ATTEMPTS

        failing = self.health.failed(started)
        if failing >= self.wait and (down or used_up or tries >= ATTEMPTS / 2):
            raise Unavailable(f"{failure}; gave up after {failing:.0f} s (see --wait)")
        if used_up:
            raise Transient(f"{failure}; gave up after {tries} attempts")
        after = FailedAttempts(tries, counted, timed_out_seconds, since, self.health.successes)
        await self._back_off(failure, tries, failing, stop)
        return after

    async def _back_off(self, failure: Retry, tries: int, failing: float, stop: StopSignal) -> None:
        # Trying a closed port is free, and a server that has just loaded should not stand idle.
        longest = 1.0 if isinstance(failure, Down) else LONGEST_BACKOFF
        backoff = min(longest, FIRST_BACKOFF * 2 ** min(tries - 1, 20)) * _jitter.uniform(0.5, 1)
        if failing >= 1 and isinstance(failure, Down | Overloaded) and tries >= 4:
            self.activity.tell(
                f"Waiting up to {self.wait:g} s for {self.where}, which is not ready."
            )
        with self.activity.waiting_for(f"a retry ({failure})", is_retry=True):
            await stop.sleep(max(backoff, failure.after or 0))

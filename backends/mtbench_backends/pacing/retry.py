"""Trying again, and knowing when to give up on a call or on its server."""

import math
import random
import time

from msgspec import Struct

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply
from mtbench_backends.errors import Transient, Unavailable
from mtbench_backends.wire.call import Call, Send
from mtbench_backends.wire.failures import Down, Overloaded, RateLimited, Retry, TimedOut

# If one attempt in five fails, one call in 150 billion fails this many times.
ATTEMPTS = 16
FIRST_BACKOFF = 0.05
LONGEST_BACKOFF = 8.0
# A call that keeps timing out is not worth sixteen long timeouts.
_MOST_SILENCE = 1800
# A server that has had no calls for this long gets a fresh start.
_IDLE = 60

# Not the module's own generator, which belongs to the caller's training script.
_jitter = random.Random()


class Health:
    """How long an endpoint has gone without a success."""

    def __init__(self) -> None:
        self.successes = 0
        self._failing_since: float | None = None
        self._last_failure = -math.inf

    def succeeded(self) -> None:
        self.successes += 1
        self._failing_since = None

    def failed(self, started: float) -> float:
        now = time.monotonic()
        if self._failing_since is None or started - self._last_failure > _IDLE:
            self._failing_since = now
        self._last_failure = now
        return now - self._failing_since


class Retrying(Struct):
    inner: Send
    where: str
    health: Health
    wait: float
    activity: Activity
    # Whoever launched the server restarts it, so there is no use in waiting for it.
    launched: bool

    async def send(self, call: Call) -> Reply:
        tries = counted = 0
        silence = 0.0
        successes = self.health.successes
        try:
            while True:
                started = time.monotonic()
                try:
                    reply = await self.inner(call)
                except Retry as error:
                    failure = error
                else:
                    self.health.succeeded()
                    return reply

                if not tries:
                    self.activity.retrying += 1
                tries += 1
                down = isinstance(failure, Down)
                if down and self.launched:
                    raise Transient(str(failure))
                # While a server turns everyone away, the clock decides and not the count.
                closed = down or isinstance(failure, Overloaded | RateLimited)
                counted += not closed or self.health.successes > successes
                successes = self.health.successes
                if isinstance(failure, TimedOut):
                    silence += time.monotonic() - started
                used_up = counted >= ATTEMPTS or (counted > 2 and silence >= _MOST_SILENCE)

                failing = self.health.failed(started)
                if failing >= self.wait and (down or used_up or tries >= ATTEMPTS / 2):
                    raise Unavailable(f"{failure}; gave up after {failing:.0f} s (see --wait)")
                if used_up:
                    raise Transient(f"{failure}; gave up after {tries} attempts")
                await self._back_off(call, failure, tries, failing)
        finally:
            if tries:
                self.activity.retrying -= 1

    async def _back_off(self, call: Call, failure: Retry, tries: int, failing: float) -> None:
        if isinstance(failure, RateLimited) and tries == 1:
            return  # The limits hold every call back, and this one keeps its place.
        # Trying a closed port is free, and a server that has just loaded should not stand idle.
        longest = 1.0 if isinstance(failure, Down) else LONGEST_BACKOFF
        backoff = min(longest, FIRST_BACKOFF * 2 ** min(tries - 1, 20)) * _jitter.uniform(0.5, 1)
        if failing >= 1 and isinstance(failure, Down | Overloaded) and tries >= 4:
            self.activity.tell(
                f"Waiting up to {self.wait:g} s for {self.where}, which is not ready."
            )
        with self.activity.waiting_for(f"another try ({failure})"):
            await call.stop.sleep(max(backoff, failure.after or 0))

"""An account's allowance, and the meters that providers enforce it with."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """What the account may use. A provider ignores the limits that it does not have."""

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None  # input tokens, at Anthropic and Gemini
    output_tokens_per_minute: int | None = None  # Anthropic
    concurrency: int | None = None  # DeepSeek


class Bucket:
    """Starts full and refills evenly. A charge made after the fact can overdraw it."""

    def __init__(self, per_minute: int, burst_seconds: float = 60) -> None:
        self.per_minute = per_minute
        self._rate = per_minute / 60
        self.capacity = max(self._rate * burst_seconds, 1)
        self._level = self.capacity
        self._read_at = time.monotonic()
        self._charged = 0.0

    def remaining(self) -> float:
        now = time.monotonic()
        self._level = min(self._level + (now - self._read_at) * self._rate, self.capacity)
        self._read_at = now
        return self._level

    def wait(self, amount: float) -> float:
        """Seconds until `amount` fits."""
        return max(amount - self.remaining(), 0) / self._rate

    def reset(self) -> float:
        """Seconds until the whole allowance is back."""
        return self.wait(self.capacity)

    def charge(self, amount: float) -> None:
        self._level = self.remaining() - amount
        self._charged += amount

    def used(self, seconds: float) -> float:
        """The share used of what was on offer, if the last request came after `seconds`."""
        return self._charged / (self.capacity + self._rate * seconds)


class Window:
    """A counter that goes back to zero at fixed times, counted from its first use."""

    def __init__(self, per_minute: int, seconds: float = 60) -> None:
        self.per_minute = per_minute
        self.capacity = max(per_minute * seconds / 60, 1)
        self._seconds = seconds
        self._opened_at: float | None = None
        self._charged: dict[int, float] = {}

    def remaining(self) -> float:
        return self.capacity - self._charged.get(int(self._age() // self._seconds), 0)

    def wait(self, amount: float) -> float:
        return 0 if amount <= self.remaining() else self.reset()

    def reset(self) -> float:
        return self._seconds - self._age() % self._seconds

    def charge(self, amount: float) -> None:
        window = int(self._age() // self._seconds)
        self._charged[window] = self._charged.get(window, 0) + amount

    def used(self, seconds: float) -> float:
        """The last window is left out, since the work ends inside it."""
        whole = int(seconds // self._seconds)
        charged = sum(self._charged.get(window, 0) for window in range(whole))
        return charged / (self.capacity * max(whole, 1))

    def _age(self) -> float:
        now = time.monotonic()
        if self._opened_at is None:
            self._opened_at = now
        return now - self._opened_at


Meter = Bucket | Window

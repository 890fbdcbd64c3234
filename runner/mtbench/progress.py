"""How far a run has come."""

import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    answered: int = 0
    answers_expected: int = 0
    judged: int = 0
    judgments_expected: int = 0
    failed: int = 0
    pending: int = 0  # In a batch that a later run collects.
    # Calls that the journal already held, and calls that are waiting to be tried again.
    cached: int = 0
    retrying: int = 0
    # What has been awaited the longest, and for how many seconds.
    waiting: tuple[str, float] | None = None
    started: float = field(default_factory=time.monotonic)

    @property
    def done(self) -> int:
        return self.answered + self.judged + self.failed + self.pending

    @property
    def expected(self) -> int:
        return self.answers_expected + self.judgments_expected

    @property
    def seconds_left(self) -> float | None:
        new = self.done - self.cached  # Items from the journal say nothing of the pace.
        if new <= 0:
            return None
        return max(self.expected - self.done, 0) * (time.monotonic() - self.started) / new

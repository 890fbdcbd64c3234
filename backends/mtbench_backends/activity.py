"""What one command has told its user, and what it is waiting for."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("mtbench")


class Wait:
    def __init__(self, what: str, is_retry: bool) -> None:
        self.what, self.is_retry = what, is_retry

    def describe(self, what: str) -> None:
        self.what = what


class Activity:
    def __init__(self) -> None:
        self._notices: dict[str, None] = {}  # An ordered set.
        self._waits: dict[Wait, float] = {}

    def tell(self, message: str) -> None:
        """Log a notice for the user, once however often it happens."""
        if message not in self._notices:
            self._notices[message] = None
            log.info("%s", message)

    @property
    def notices(self) -> list[str]:
        return list(self._notices)

    @property
    def retrying(self) -> int:
        return sum(wait.is_retry for wait in self._waits)

    @contextmanager
    def waiting_for(self, what: str, *, is_retry: bool = False) -> Iterator[Wait]:
        """Wrap a wait, such as `with activity.waiting_for("vLLM to start"):`."""
        self._waits[wait := Wait(what, is_retry)] = time.monotonic()
        try:
            yield wait
        finally:
            del self._waits[wait]

    def longest_wait(self) -> tuple[str, float] | None:
        for wait, since in self._waits.items():  # In order of arrival.
            return wait.what, time.monotonic() - since
        return None

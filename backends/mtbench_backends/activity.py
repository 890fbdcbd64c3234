"""What the backends are doing right now, for whoever shows progress."""

import time
from collections.abc import Callable


class Activity:
    def __init__(self, on_notice: Callable[[str], None] = lambda message: None) -> None:
        self.notices: list[str] = []
        self.how_to_resume = ""
        self._on_notice = on_notice
        self._waits: dict[Wait, float] = {}

    def tell(self, message: str) -> None:
        """Say something to the user, once however often it happens."""
        if message not in self.notices:
            self.notices.append(message)
            self._on_notice(message)

    def keep_how_to_resume(self, message: str) -> None:
        """A notice that is not passed on, since whoever began the run shows it last."""
        self.notices.append(message)
        self.how_to_resume = message

    @property
    def retrying(self) -> int:
        return sum(wait.is_retry for wait in self._waits)

    def waiting_for(self, what: str, *, is_retry: bool = False) -> "Wait":
        """Wrap a wait, such as `with activity.waiting_for("vLLM to start"):`."""
        return Wait(what, is_retry, self._waits)

    def longest_wait(self) -> tuple[str, float] | None:
        for wait, since in self._waits.items():  # In order of arrival.
            return wait.what, time.monotonic() - since
        return None


class Wait:
    def __init__(self, what: str, is_retry: bool, waits: dict["Wait", float]) -> None:
        self.what, self.is_retry = what, is_retry
        self._waits = waits

    def describe(self, what: str) -> None:
        self.what = what

    def __enter__(self) -> None:
        self._waits[self] = time.monotonic()

    def __exit__(self, *exception: object) -> None:
        del self._waits[self]

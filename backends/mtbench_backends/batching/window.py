"""How many requests a provider's queue takes from us, which only its refusals tell."""

import math
import re
import time

_FULL = r"(?i)token_limit_exceeded|enqueued|\bqueue\b"
# By then every batch that filled the queue has ended or expired.
_LONGEST_SHUT = 25 * 3600


def says_queue_is_full(words: str) -> bool:
    return bool(re.search(_FULL, words))


class Window:
    def __init__(self) -> None:
        self.size = math.inf
        self._shut_since: float | None = None

    @property
    def shut(self) -> bool:
        """Others have filled the queue, so that not even one request fits."""
        return self._shut_since is not None

    @property
    def hopeless(self) -> bool:
        return self._shut_since is not None and time.monotonic() > self._shut_since + _LONGEST_SHUT

    def refused(self, requests: int, ahead: int) -> None:
        """A batch did not fit behind this many requests of ours."""
        self.size = ahead or max(1, requests * 2 // 3)
        if requests == 1 and not ahead:
            self._shut_since = self._shut_since or time.monotonic()

    def widen(self) -> None:
        """A batch got through, so there may be more room than before."""
        self.size = math.inf if self.shut else self.size * 1.5
        self._shut_since = None

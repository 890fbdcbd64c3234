"""What this machine has shown about swapping weights, remembered in the user's cache folder.

A proof compares one swap with a fresh start of the same checkpoint, bit for bit. It holds for a
kind: one shape of model and way of launching it, on one type of GPU and one release of vLLM.
"""

import contextlib
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

from mtbench_backends.store.files import write_whole

# "suspect" is a difference from a single fresh start, which earlier releases recorded.
# "inconclusive" means that two fresh starts differed from each other. It lasts for one run.
Outcome = Literal["equal", "different", "suspect", "inconclusive"]

_STORED: dict[Outcome, bytes] = {
    "equal": b"equal\n",
    "different": b"different from two equal starts\n",
    "suspect": b"different\n",
}
_READ = {text: outcome for outcome, text in _STORED.items()}


class Proofs:
    def __init__(self) -> None:
        self._known: dict[str, Outcome] = {}

    def outcome(self, kind: str) -> Outcome | None:
        """How a swap compared with a fresh start. None if that has yet to be tried."""
        if kind not in self._known:
            with contextlib.suppress(OSError, KeyError):
                return _READ[self.file(kind).read_bytes()]
        return self._known.get(kind)

    def record(self, kind: str, outcome: Outcome) -> None:
        """Several GPUs may try at once, and one difference outweighs the rest."""
        earlier = self.outcome(kind)
        if earlier == "different" or (earlier == "equal" and outcome == "inconclusive"):
            return
        self._known[kind] = outcome
        with contextlib.suppress(OSError):  # A read-only cache only costs the next run its starts.
            if outcome in _STORED:
                write_whole(self.file(kind), [_STORED[outcome]])
            elif earlier == "suspect":  # Starts that differ explain what was seen then.
                self.file(kind).unlink()

    def file(self, kind: str) -> Path:
        return user_cache_path("mtbench") / "swaps" / kind

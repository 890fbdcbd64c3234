"""What this machine has shown about swapping weights, remembered in the user's cache folder.

A proof compares one swap with a fresh start of the same checkpoint, bit for bit. It holds for a
kind: one shape of model and way of launching it, on one type of GPU and one release of vLLM.
"""

import contextlib
from pathlib import Path

from platformdirs import user_cache_path

from mtbench_backends.files import write_whole

_OUTCOMES = {b"equal\n": True, b"different\n": False}


class Proofs:
    def __init__(self) -> None:
        self._known: dict[str, bool] = {}

    def outcome(self, kind: str) -> bool | None:
        """Whether a swap equalled a fresh start. None if that has yet to be tried."""
        if kind not in self._known:
            with contextlib.suppress(OSError, KeyError):
                self._known[kind] = _OUTCOMES[self.file(kind).read_bytes()]
        return self._known.get(kind)

    def record(self, kind: str, *, equal: bool) -> None:
        """Several GPUs may try at once, and one difference outweighs the rest."""
        self._known[kind] = equal = equal and self.outcome(kind) is not False
        with contextlib.suppress(OSError):  # A read-only cache only costs the next run a start.
            write_whole(self.file(kind), [b"equal\n" if equal else b"different\n"])

    def file(self, kind: str) -> Path:
        return user_cache_path("mtbench") / "swaps" / kind

"""Keeping Python's garbage collector out of long jobs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_COLLECT_AFTER = 100_000  # Allocations.


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """It would keep walking thousands of live conversations and rows, and find nothing."""
    before = gc.get_threshold()[0]
    ours = 0 < before < _COLLECT_AFTER  # Not if it is off, or another run has seen to it.
    if ours:
        gc.set_threshold(_COLLECT_AFTER)
    try:
        yield
    finally:
        if ours:
            gc.set_threshold(before)

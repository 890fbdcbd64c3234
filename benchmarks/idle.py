"""How much of the machine other processes use, before a suite runs and while it does."""

import ctypes
import os
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

MOST_FOR_OTHERS = 0.05  # Of all cores, for a timing to be published.
_PR_SET_CHILD_SUBREAPER = 36


class CpuReading(NamedTuple):
    at: float
    others: float  # CPU seconds so far, of all but this process and its finished children.

    def others_since(self, earlier: "CpuReading") -> float:
        available = (self.at - earlier.at) * psutil.cpu_count()
        return max(self.others - earlier.others, 0) / available


def adopt_orphans() -> None:
    """vLLM and Chromium leave workers behind, whose CPU time would count as someone else's."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def cpu_reading() -> CpuReading:
    with suppress(ChildProcessError):  # A child's time counts once it has been waited for.
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    machine, ours = psutil.cpu_times(), os.times()
    # A virtual machine's host takes `steal` for its other guests. Interrupts are left out, since
    # they are mostly our own traffic.
    busy = machine.user + machine.nice + machine.system + machine.steal
    own = ours.user + ours.system + ours.children_user + ours.children_system
    return CpuReading(time.monotonic(), busy - own)


def becomes_idle(within_seconds: int = 20) -> bool:
    for _ in range(within_seconds):
        before = cpu_reading()
        time.sleep(1)
        if cpu_reading().others_since(before) <= MOST_FOR_OTHERS:
            return True
    return False

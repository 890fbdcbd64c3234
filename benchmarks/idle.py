"""How much of the machine other processes used while a suite ran."""

import os
import time
from typing import NamedTuple

import psutil

MOST_FOR_OTHERS = 0.05  # Of all cores, for a timing to be published.


class CpuReading(NamedTuple):
    at: float
    others: float  # CPU seconds so far, of all but this process and its finished children.

    def others_since(self, earlier: "CpuReading") -> float:
        available = (self.at - earlier.at) * psutil.cpu_count()
        return max(self.others - earlier.others, 0) / available


def cpu_reading() -> CpuReading:
    machine, ours = psutil.cpu_times(), os.times()
    # A virtual machine's host takes `steal` for its other guests.
    busy = machine.user + machine.nice + machine.system + machine.softirq + machine.steal
    own = ours.user + ours.system + ours.children_user + ours.children_system
    return CpuReading(time.monotonic(), busy - own)

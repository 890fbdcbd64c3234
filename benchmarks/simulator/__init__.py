"""Model servers and hosted judges, simulated on loopback for tests and timings."""

from benchmarks.simulator.limits import Limits
from benchmarks.simulator.pace import BatchedEngine, Hosted, Instant
from benchmarks.simulator.server import Seen, Simulator

__all__ = ["BatchedEngine", "Hosted", "Instant", "Limits", "Seen", "Simulator"]

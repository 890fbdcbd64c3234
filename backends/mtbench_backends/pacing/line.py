from mtbench_backends.pacing.waiting import FIRST as FIRST  # TEMPORARY
from mtbench_backends.pacing.waiting import PrioritySemaphore as WaitingLine  # TEMPORARY
from mtbench_backends.pacing.waiting import Rank as Rank  # TEMPORARY

__all__ = ["FIRST", "Rank", "WaitingLine"]  # TEMPORARY

from mtbench_backends.pacing.waiting import StopSignal as Stop  # TEMPORARY

__all__ = ["Stop"]  # TEMPORARY

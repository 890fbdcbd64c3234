from mtbench_backends.batching.runner import BatchRunner as Courier  # TEMPORARY

__all__ = ["Courier"]  # TEMPORARY

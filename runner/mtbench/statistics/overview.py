from mtbench.statistics.summary import overview as overview  # TEMPORARY

__all__ = ["overview"]  # TEMPORARY

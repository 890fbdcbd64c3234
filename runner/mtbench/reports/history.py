from mtbench.reports.summary import describe_history as described  # TEMPORARY

__all__ = ["described"]  # TEMPORARY

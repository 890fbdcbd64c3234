from mtbench.running.dry_run_model import DryRunModel as Rehearsal  # TEMPORARY

__all__ = ["Rehearsal"]  # TEMPORARY

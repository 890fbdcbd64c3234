from mtbench_backends.wire.server_faults import TruncationCheck as CutPrompts  # TEMPORARY

__all__ = ["CutPrompts"]  # TEMPORARY

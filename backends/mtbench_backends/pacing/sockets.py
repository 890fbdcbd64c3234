from mtbench_backends.pacing.traffic import KEEP_ALIVE_FROM as KEEP_ALIVE_FROM  # TEMPORARY
from mtbench_backends.pacing.traffic import raise_socket_limit as most_sockets  # TEMPORARY

__all__ = ["KEEP_ALIVE_FROM", "most_sockets"]  # TEMPORARY

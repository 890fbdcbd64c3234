from mtbench_backends.wire.server_faults import NO_SEED as NO_SEED  # TEMPORARY
from mtbench_backends.wire.server_faults import SeedCheck as SeedCheck  # TEMPORARY

"""MultiChallenge with real lengths, against its official scripts."""

from benchmarks.contenders import Tuning
from benchmarks.drivers.job import MULTICHALLENGE
from benchmarks.suites import Options
from benchmarks.suites.eight_checkpoints import eight_checkpoints
from benchmarks.tables import Table

# The fastest settings found on two cores.
TUNINGS = {
    "bare": Tuning(concurrency=512),  # enough to keep the engine full
    "official_multichallenge": Tuning(concurrency=273, processes=8),
}


def multichallenge(options: Options) -> Table:
    return eight_checkpoints(MULTICHALLENGE, TUNINGS, options)

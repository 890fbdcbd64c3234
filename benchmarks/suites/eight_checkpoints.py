"""Eight checkpoints on one benchmark, by each contender, at the speed of real servers."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.contenders import NAMES, PEERS, Tuning, arena, checkpoints
from benchmarks.processes import Timing
from benchmarks.suites import Options
from benchmarks.tables import Table, seconds


def eight_checkpoints(benchmark: str, tunings: dict[str, Tuning], options: Options) -> Table:
    def timing(name: str) -> Timing:
        tuning = tunings.get(name, Tuning())
        with arena("engine", "hosted", benchmark=benchmark) as servers:
            return servers.run(name, checkpoints(8), tuning).checked()

    # These mostly wait, while a peer needs the cores to itself.
    light = [name for name in options.contenders if name not in PEERS]
    with ThreadPoolExecutor() as threads:
        timings = dict(zip(light, threads.map(timing, light), strict=True))
    timings |= {name: timing(name) for name in options.contenders if name in PEERS}

    def compared(name: str) -> str:
        if name in ("mtbench", "api") or "mtbench" not in timings:
            return ""
        return f"{timings['mtbench'].seconds / timings[name].seconds:.2f}x"

    header = ["Contender", "Time", "CPU time", "Peak memory", "mtbench is"]
    rows = (
        [NAMES[name], seconds(t.seconds), seconds(t.cpu_seconds), _mib(t.peak_mib), compared(name)]
        for name, t in timings.items()
    )
    return header, rows


def _mib(value: float) -> str:
    return f"{value:,.0f} MiB"

"""Checkpoints on one engine, at the speed of real servers, by each contender."""

from functools import partial

from benchmarks.contenders import NAMES, PEERS, Tuning, arena, checkpoints
from benchmarks.processes import Timing
from benchmarks.suites import Options, side_by_side
from benchmarks.tables import Table, seconds


def time_each(
    contenders: list[str], count: int, benchmark: str, tunings: dict[str, Tuning]
) -> dict[str, Timing]:
    def timing(name: str) -> Timing:
        with arena("engine", "hosted", benchmark=benchmark) as servers:
            return servers.run(name, checkpoints(count), tunings.get(name, Tuning())).checked()

    # A peer can use both cores, so it runs alone. The rest mostly wait.
    light = [name for name in contenders if name not in PEERS]
    timings = dict(zip(light, side_by_side([partial(timing, name) for name in light]), strict=True))
    return timings | {name: timing(name) for name in contenders if name in PEERS}


def eight_checkpoints(benchmark: str, tunings: dict[str, Tuning], options: Options) -> Table:
    timings = time_each(options.contenders, 8, benchmark, tunings)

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

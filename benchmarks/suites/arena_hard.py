"""Arena-Hard with real lengths, against its official scripts and EvalScope."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contenders import NAMES, PEERS, Trial, Tuning, arena, checkpoints
from benchmarks.processes import Timing
from benchmarks.suites import Options
from benchmarks.tables import seconds, table, target

# Wide enough that the peers keep up with the engine. No other settings have been tried.
EIGHT_CHECKPOINTS = {
    "bare": Tuning(concurrency=512),  # enough to keep the engine full
    "official": Tuning(concurrency=500, processes=8),
    "evalscope": Tuning(concurrency=250, processes=8),
}
UNDER_THE_LIMIT = Tuning(concurrency=128)  # enough to use it all; more are only refused
TOKENS_PER_MINUTE = 2_000_000


def arena_hard(options: Options) -> tuple[str, str]:
    """v0.1 for 8 checkpoints, at the speed of real servers."""

    def timing(name: str) -> Timing:
        tuning = EIGHT_CHECKPOINTS.get(name, Tuning())
        with arena("engine", "hosted", benchmark="arena-hard-v0.1") as servers:
            return servers.run(name, checkpoints(8), tuning).checked()

    # These mostly wait, while a peer needs the cores to itself.
    light = [name for name in options.contenders if name not in PEERS]
    with ThreadPoolExecutor() as threads:
        timings = dict(zip(light, threads.map(timing, light), strict=True))
    timings |= {name: timing(name) for name in options.contenders if name in PEERS}

    def compared(name: str) -> list[str]:
        if name in ("mtbench", "api") or "mtbench" not in timings:
            return ["", ""]
        ratio, most = timings["mtbench"].seconds / timings[name].seconds, 0.5
        if name == "bare":
            most = 1.05
        elif "bare" in timings and timings["bare"].seconds > most * timings[name].seconds:
            return [f"{ratio:.2f}x", "at most 0.5x: below the floor"]
        return [f"{ratio:.2f}x", target(f"at most {most}x", ratio <= most)]

    header = ["Contender", "Time", "CPU time", "Peak memory", "mtbench is", "Target"]
    rows = (
        [NAMES[name], seconds(t.seconds), seconds(t.cpu_seconds), _mib(t.peak_mib), *compared(name)]
        for name, t in timings.items()
    )
    return table("Eight checkpoints on v0.1", header, rows)


def arena_hard_limited(options: Options) -> tuple[str, str]:
    """v2.0 for one checkpoint, under OpenAI's token limit."""
    names = [name for name in options.contenders if name == "mtbench" or name in PEERS]

    def trial(name: str) -> Trial:
        limit = f"--tokens-per-minute {TOKENS_PER_MINUTE}"
        with arena("engine", "hosted", "openai", limit, "arena-hard-v2.0") as servers:
            return servers.run(name, checkpoints(1), UNDER_THE_LIMIT)

    def rows() -> Iterator[list[str]]:
        with ThreadPoolExecutor() as threads:  # these runs mostly wait
            trials = dict(zip(names, threads.map(trial, names), strict=True))
        for name, each in trials.items():
            compared = ["", ""]
            if name != "mtbench" and "mtbench" in trials:
                ratio = trials["mtbench"].timing.seconds / each.timing.seconds
                compared = [f"{ratio:.2f}x", target("at most a third", ratio <= 1 / 3)]
            counts = [f"{each.judge['refused']:,}", f"{each.judged:,} of {each.expected:,}"]
            yield [NAMES[name], seconds(each.timing.seconds), *counts, *compared]

    header = ["Contender", "Time", "Refused", "Questions scored", "mtbench is", "Target"]
    return table("v2.0 under a token limit", header, rows())


def _mib(value: float) -> str:
    return f"{value:,.0f} MiB"

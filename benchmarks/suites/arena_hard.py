"""Arena-Hard with real lengths, against its official scripts and EvalScope."""

from collections.abc import Iterator

from benchmarks.contenders import NAMES, Tuning, arena, checkpoints
from benchmarks.suites import Options
from benchmarks.suites.eight_checkpoints import eight_checkpoints
from benchmarks.tables import Table, seconds

# Wide enough that the peers keep up with the engine. No other settings have been tried.
EIGHT_CHECKPOINTS = {
    "bare": Tuning(concurrency=512),  # enough to keep the engine full
    "official": Tuning(concurrency=500, processes=8),
    "evalscope": Tuning(concurrency=250, processes=8),
}
UNDER_THE_LIMIT = Tuning(concurrency=128)  # enough to use it all; more are only refused
TOKENS_PER_MINUTE = 2_000_000


def arena_hard(options: Options) -> Table:
    return eight_checkpoints("arena-hard-v0.1", EIGHT_CHECKPOINTS, options)


def arena_hard_limited(options: Options) -> Table:
    limit = f"--tokens-per-minute {TOKENS_PER_MINUTE}"

    def rows() -> Iterator[list[str]]:
        ours = None
        for name in options.contenders:
            with arena("engine", "hosted", "openai", limit, "arena-hard-v2.0") as servers:
                trial = servers.run(name, checkpoints(1), UNDER_THE_LIMIT)
            took = trial.timing.seconds
            counts = [f"{trial.judge['refused']:,}", f"{trial.judged:,} of {trial.expected:,}"]
            yield [NAMES[name], seconds(took), *counts, f"{ours / took:.2f}x" if ours else ""]
            ours = took if name == "mtbench" else ours

    return ["Contender", "Time", "Refused", "Questions scored", "mtbench is"], rows()

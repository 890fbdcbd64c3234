"""Arena-Hard with real lengths, against its official scripts and EvalScope."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contenders import NAMES, PEERS, Trial, Tuning, arena, checkpoints
from benchmarks.suites import Options
from benchmarks.suites.eight_checkpoints import eight_checkpoints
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
    title = "Eight checkpoints on v0.1"
    return eight_checkpoints(title, "arena-hard-v0.1", EIGHT_CHECKPOINTS, options)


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

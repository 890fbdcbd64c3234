"""Arena-Hard with real lengths, against its official scripts and EvalScope."""

from functools import partial

from benchmarks.contenders import NAMES, PEERS, Trial, Tuning, arena, checkpoints
from benchmarks.suites import Options, side_by_side
from benchmarks.suites.eight_checkpoints import eight_checkpoints
from benchmarks.tables import Table, seconds

# Wide enough that the peers keep up with the engine. No other settings have been tried.
EIGHT_CHECKPOINTS = {
    "bare": Tuning(concurrency=512),  # enough to keep the engine full
    "official": Tuning(concurrency=500, processes=8),
    "evalscope": Tuning(concurrency=250, processes=8),
}
# Enough to use the whole limit; more are only refused. The limit alone would keep a peer for 420 s,
# so the rest of its wait would show nothing new.
UNDER_THE_LIMIT = Tuning(concurrency=128, stop_after=240)
TOKENS_PER_MINUTE = 2_000_000


def arena_hard(options: Options) -> Table:
    return eight_checkpoints("arena-hard-v0.1", EIGHT_CHECKPOINTS, options)


def arena_hard_limited(options: Options) -> Table:
    limit = f"--tokens-per-minute {TOKENS_PER_MINUTE}"

    def trial(name: str) -> Trial:
        with arena("engine", "hosted", "openai", limit, "arena-hard-v2.0") as servers:
            return servers.run(name, checkpoints(1), UNDER_THE_LIMIT)

    names = sorted(options.contenders, key=lambda name: name not in PEERS)  # the slowest first
    runs = side_by_side([partial(trial, name) for name in names], seconds_apart=20)
    trials = dict(zip(names, runs, strict=True))

    def row(name: str) -> list[str]:
        each = trials[name]
        took = ("" if each.judged else "stopped at ") + seconds(each.timing.seconds)
        done = f"{each.judge['judgments'] - each.judge['cut_off']:,} of {2 * each.expected:,}"
        return [NAMES[name], took, f"{each.judge['refused']:,}", done]

    return ["Contender", "Time", "Refused", "Judgments"], map(row, options.contenders)

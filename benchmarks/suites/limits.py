"""Eight checkpoints, when the judge's rate limit sets the finishing time."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from benchmarks.contenders import NAMES, PEERS, Trial, Tuning, arena, checkpoints
from benchmarks.drivers.job import JUDGE_TOKENS
from benchmarks.suites import Options, side_by_side
from benchmarks.suites.peers import MANY_CHECKPOINTS
from benchmarks.tables import Table, seconds

LOWER_MAX_TOKENS = 512
OUTPUT_PRICE = 5  # of a token, in input tokens

# Each is low enough to bind on this work.
RULES = [
    ("openai", {"tokens-per-minute": 800_000}),
    ("openai", {"requests-per-minute": 700}),
    ("azure", {"tokens-per-minute": 800_000}),
    ("azure", {"requests-per-minute": 1_200}),
    ("anthropic", {"tokens-per-minute": 600_000}),
    ("anthropic", {"output-tokens-per-minute": 120_000}),
    ("gemini", {"tokens-per-minute": 600_000}),
    ("openrouter", {"tokens-per-minute": 800_000}),
    ("deepseek", {"concurrency": 80}),
]


def rate_limit(options: Options) -> Table:
    """The peers wait on the limit for minutes, so they run side by side, the slowest first."""
    peers = [name for name in ("inspect", "fastchat", "evalscope") if name in options.contenders]
    trials = {name: _limited(name) for name in options.contenders if name not in peers}
    waited = side_by_side([partial(_limited, name) for name in peers], seconds_apart=40)
    return _table(trials | dict(zip(peers, waited, strict=True)))


def lowered(options: Options) -> Table:
    return _table(
        {
            name: _limited(name, LOWER_MAX_TOKENS if name in PEERS else JUDGE_TOKENS)
            for name in options.contenders
        }
    )


def _limited(name: str, max_tokens: int = JUDGE_TOKENS) -> Trial:
    tuning = replace(MANY_CHECKPOINTS.get(name, Tuning()), judge_max_tokens=max_tokens)
    with arena("engine", "hosted", limits="--tokens-per-minute 800000") as servers:
        return servers.run(name, checkpoints(8), tuning)


def _table(trials: dict[str, Trial]) -> Table:
    ours = trials.get("mtbench")
    rows = (
        [
            NAMES[name],
            seconds(trial.timing.seconds),
            f"{ours.timing.seconds / trial.timing.seconds:.2f}x" if ours and name in PEERS else "",
            f"{trial.judge['refused']:,}",
            f"{trial.judge['cut_off']:,}",
            f"{trial.judged:,} of {trial.expected:,}",
        ]
        for name, trial in trials.items()
    )
    return ["Contender", "Time", "mtbench is", "Refused", "Truncated", "Turns scored"], rows


def providers(options: Options) -> Table:
    """Ours under each provider's rule. Answers are instant, so that only the limit binds."""

    def row(provider: str, limits: dict[str, int]) -> list[str]:
        flags = " ".join(f"--{name} {value}" for name, value in limits.items())
        with arena("instant", "hosted", provider, flags) as servers:
            trial = servers.run("mtbench", checkpoints(8))
        refused = trial.judge["refused"] / trial.judge["requests"]
        used, repeats = trial.judge["allowance_used"], _added_by_repeats(trial)
        return [
            provider,
            ", ".join(f"{name.replace('-', ' ')}: {value:,}" for name, value in limits.items()),
            seconds(trial.timing.seconds),
            *(f"{share:.1%}" for share in (refused, used, repeats)),
            f"{trial.judged:,} of {trial.expected:,}",
        ]

    header = ["Provider", "Limit", "Time", "Refused", "Allowance used", "Repeats add"]
    with ThreadPoolExecutor(4) as threads:  # these runs mostly wait
        return [*header, "Turns scored"], list(threads.map(lambda rule: row(*rule), RULES))


def _added_by_repeats(trial: Trial) -> float:
    """The price of the replies that were cut off, as a share of the price of the rest."""
    counts = trial.judge
    wasted = counts["cut_off_input_tokens"] + OUTPUT_PRICE * counts["cut_off_output_tokens"]
    return wasted / (counts["input_tokens"] + OUTPUT_PRICE * counts["output_tokens"] - wasted)

"""Eight checkpoints, when the judge's rate limit sets the finishing time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks.contenders import NAMES, PEERS, Trial, Tuning, arena, checkpoints
from benchmarks.drivers.job import JUDGE_TOKENS
from benchmarks.suites import Options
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
    """Every contender under OpenAI's rule, and the peers again with a lower `max_tokens`."""
    peers = [name for name in options.contenders if name in PEERS]
    runs = [(name, max_tokens) for max_tokens in (JUDGE_TOKENS, LOWER_MAX_TOKENS) for name in peers]
    if "mtbench" in options.contenders:
        runs.insert(0, ("mtbench", JUDGE_TOKENS))

    def rows() -> Iterator[list[str]]:
        ours = None
        for name, max_tokens in runs:
            tuning = replace(MANY_CHECKPOINTS.get(name, Tuning()), judge_max_tokens=max_tokens)
            with arena("engine", "hosted", limits="--tokens-per-minute 800000") as servers:
                trial = servers.run(name, checkpoints(8), tuning)
            if name == "mtbench":
                ours = trial.timing.seconds
            yield [
                NAMES[name],
                f"{max_tokens:,}",
                seconds(trial.timing.seconds),
                f"{trial.timing.seconds / ours:.2f}x" if ours else "",
                f"{trial.judge['refused']:,}",
                f"{trial.judge['cut_off']:,}",
                f"{trial.judged:,} of {trial.expected:,}",
            ]

    header = ["Contender", "`max_tokens`", "Time", "To mtbench", "Refused", "Truncated"]
    return [*header, "Turns scored"], rows()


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

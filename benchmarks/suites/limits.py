"""Eight checkpoints, when the judge's rate limit sets the finishing time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks.contenders import NAMES, PEERS, Trial, Tuning, arena, checkpoints
from benchmarks.drivers.job import JUDGE_TOKENS
from benchmarks.suites import Options
from benchmarks.suites.peers import MANY_CHECKPOINTS
from benchmarks.tables import seconds, table, target

LOWERED_CAP = 512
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


def rate_limit(options: Options) -> tuple[str, str]:
    """Every contender under OpenAI's rule, and the peers again with a cap lowered by hand."""
    peers = [name for name in options.contenders if name in PEERS]
    runs = [(name, cap) for cap in (JUDGE_TOKENS, LOWERED_CAP) for name in peers]
    if "mtbench" in options.contenders:
        runs.insert(0, ("mtbench", JUDGE_TOKENS))

    def rows() -> Iterator[list[str]]:
        ours = None
        for name, cap in runs:
            tuning = replace(MANY_CHECKPOINTS.get(name, Tuning()), judge_max_tokens=cap)
            with arena("engine", "hosted", limits="--tokens-per-minute 800000") as servers:
                trial = servers.run(name, checkpoints(8), tuning)
            if name == "mtbench":
                ours = trial.timing.seconds
            yield [
                NAMES[name],
                f"{cap:,}",
                seconds(trial.timing.seconds),
                f"{trial.timing.seconds / ours:.2f}x" if ours else "",
                f"{trial.judge['refused']:,}",
                f"{trial.judge['cut_off']:,}",
                f"{trial.judged:,} of {trial.expected:,}",
            ]

    header = ["Contender", "Cap set", "Time", "To mtbench", "Refused", "Cut off", "Turns scored"]
    return table("Under a rate limit", header, rows())


def providers(options: Options) -> tuple[str, str]:
    """Ours under each provider's rule. Answers are instant, so that only the limit binds."""

    def row(provider: str, limits: dict[str, int]) -> list[str]:
        flags = " ".join(f"--{name} {value}" for name, value in limits.items())
        with arena("instant", "hosted", provider, flags) as servers:
            trial = servers.run("mtbench", checkpoints(8))
        refused = trial.judge["refused"] / trial.judge["requests"]
        used, repeats = trial.judge["allowance_used"], _added_by_repeats(trial)
        met = refused < 0.01 and used >= 0.95 and repeats < 0.03
        return [
            provider,
            ", ".join(f"{name.replace('-', ' ')}: {value:,}" for name, value in limits.items()),
            seconds(trial.timing.seconds),
            *(f"{share:.1%}" for share in (refused, used, repeats)),
            target("all three", met and trial.judged == trial.expected),
        ]

    header = ["Provider", "Limit", "Time", "Refused", "Allowance used", "Repeats add", "Targets"]
    with ThreadPoolExecutor(4) as threads:  # these runs mostly wait
        return table("Each provider's rule", header, threads.map(lambda rule: row(*rule), RULES))


def _added_by_repeats(trial: Trial) -> float:
    """The price of the replies that were cut off, as a share of the price of the rest."""
    counts = trial.judge
    wasted = counts["cut_off_input_tokens"] + OUTPUT_PRICE * counts["cut_off_output_tokens"]
    return wasted / (counts["input_tokens"] + OUTPUT_PRICE * counts["output_tokens"] - wasted)

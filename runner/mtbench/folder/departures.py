"""In plain words, how a grading differs from its benchmark's own rules."""

from collections.abc import Iterator, Mapping

from mtbench.folder.rows import Plan
from mtbench.grading.benchmarks import BENCHMARKS
from mtbench.grading.mode import Mode

_SETTINGS = {
    "system": "a system prompt",
    "effort": "reasoning effort {}",
    "extra": "extra request fields ({})",
    "chat_template_kwargs": "chat template arguments ({})",
    "max_tokens": "a cap of {} tokens",
    "temperature": "temperature {}",
    "max_thinking_tokens": "{} tokens for thinking",
}


def departures_of(
    plan: Plan, opponent: Plan | None, mode: Mode, judge: str, settings: Mapping[str, object] | None
) -> Iterator[str]:
    """`judge` is the judge's identity, and `settings` are its own."""
    official = BENCHMARKS[plan.benchmark]
    if official.baseline:  # MT-Bench has no stock opponent, and both its modes are official.
        if mode.name != official.mode:
            yield f"graded in the {mode.name} mode, not {official.mode}"
        if opponent and opponent.label != official.baseline:
            yield f"played against {opponent.label}, not {official.baseline}"
    elif mode.name not in ("single", "pairwise"):
        yield f"graded in the {mode.name} mode"
    name = judge.partition(":")[2].partition("#")[0].rpartition("/")[2]
    if official.judges and name not in official.judges:
        yield f"another judge than {' or '.join(official.judges)}"
    if plan.protocol["max_tokens"] != str(official.max_tokens):
        yield f"answers capped at {plan.protocol['max_tokens']} tokens"
    for side in filter(None, (plan, opponent)):
        yield from (f"answers with {words}" for words in in_words(side.settings))
    yield from (f"judged with {words}" for words in in_words(settings or {}))


def in_words(settings: Mapping[str, object]) -> Iterator[str]:
    """A model's own settings."""
    for name, value in settings.items():
        if (name, value) == ("temperature", "own"):
            yield "the model's own sampling"
        else:
            shown = ", ".join(value) if isinstance(value, dict) else value
            yield _SETTINGS.get(name, name).format(shown)

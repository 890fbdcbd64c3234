"""What a reader should know before trusting the numbers, in plain words."""

from collections.abc import Iterable, Iterator

from mtbench.grading.modes import MODES
from mtbench.statistics.types import Group, ModelSummary, Report
from mtbench.words import counted, some_of

_PARTS = {
    "max_tokens": "token limit for answers",
    "samples": "number of samples",
    "mode": "grading mode",
    "judge_model": "model behind the judge's name",
    "judge_settings": "judge's settings",
    "judge_max_tokens": "judge's token limit",
    "judge_samples": "number of judge samples",
    "prompts": "judge's prompts",
    "verdict": "form of verdict",
    "system": "system prompt that the judge was shown",
}


def part_in_words(part: str) -> str:
    """A part of a protocol."""
    return _PARTS.get(part, part)


def advice_for(report: Report) -> list[str]:
    models = [*report.models.values(), *report.held_out.values()]
    groups = [group for group in report.groups if not group.gated]
    ranked = [model for group in groups for model in report.members(group)]
    lines = [*_on_answers(models), *_on_judging(ranked), *_on_groups(groups)]
    for group in report.groups:
        lines += _on_scale(group, report.members(group))
    return list(dict.fromkeys(lines))


def _labels(models: Iterable[ModelSummary]) -> str:
    return some_of(dict.fromkeys(model.label for model in models))


def _on_answers(models: list[ModelSummary]) -> Iterator[str]:
    if whose := _labels(m for m in models if m.out_of_room):
        yield (
            f"Most answers from {whose} were still empty at the token limit, so no model can be "
            "called best. If the model thinks, raise --max-thinking-tokens."
        )
    if whose := _labels(m for m in models if m.empty and not m.out_of_room):
        cause = (
            "If thinking used up the token limit, raise --max-thinking-tokens."
            if any(m.empty and m.truncated for m in models)
            else "Check the chat template and the stop tokens."
        )
        yield (
            f"Some answers from {whose} are empty, and count in the results like any other. {cause}"
        )
    if whose := _labels(m for m in models if m.truncated - m.empty > m.answered / 10):
        yield (
            f"Over 10% of the answers from {whose} were truncated, and count in the results like "
            "any other. Check the stop tokens, or raise --max-tokens."
        )
    if whose := _labels(m for m in models if m.thinking):
        yield (
            f"The thinking of {whose} is stored, but is not shown to the judge or sent in later "
            "turns."
        )
    for model in models:
        if len(model.served_as) > 1 and not model.stages:
            yield (
                f"The answers of {model.label} came from several models: "
                f"{some_of(model.served_as)}."
            )


def _on_judging(models: list[ModelSummary]) -> Iterator[str]:
    if any(gap.state == "truncated" for model in models for gap in model.gaps):
        yield (
            "The judge reached its token limit before giving some verdicts. Raise "
            "--judge-max-tokens."
        )
    if whose := _labels(m for m in models if m.saturated and m.score is not None):
        yield (
            f"Saturated: {whose} scored so near the top of the scale that these questions can no "
            "longer show a gain. Use harder questions, or compare models head to head with "
            "--baseline."
        )
    if whose := _labels(m for m in models if m.saturated and m.score is None):
        yield f"Saturated: {whose} won nearly every game. Use a stronger opponent."
    if dropped := len({model.label for model in models if model.state == "dropped"}):
        yield (
            f"--best stopped judging {counted(dropped, 'model')} that fell behind. A "
            "partial score cannot be compared with a complete one; to judge every question, run "
            "again without --best."
        )


def _on_scale(group: Group, models: list[ModelSummary]) -> Iterator[str]:
    if group.measure == "score" and "scale" not in group.protocol:
        low, high = MODES[group.protocol["mode"]].scale
        if whose := _labels(m for m in models if m.score is not None and m.score > high):
            yield f"The imported scores of {whose} are not on the scale of {low:g} to {high:g}."


def _on_groups(groups: list[Group]) -> Iterator[str]:
    for mode in ("single", "pairwise"):
        alike = [group for group in groups if group.mode == mode and not group.held_out]
        if len(alike) > 1:
            parts = dict.fromkeys(part for group in alike for part in group.protocol)
            differing = [p for p in parts if len({group.protocol.get(p) for group in alike}) > 1]
            cause = ", ".join(map(part_in_words, differing)) or "opponents"
            yield (
                f"These results form {len(alike)} groups that cannot be compared, because they "
                f"differ in: {cause}."
            )
    for group in groups:
        if group.unreferenced:
            yield f"Graded without a reference answer: {counted(group.unreferenced, 'question')}."

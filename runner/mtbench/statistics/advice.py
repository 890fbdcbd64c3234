"""What a reader should know before trusting the numbers, in plain words."""

from collections.abc import Callable, Iterable, Iterator

from mtbench.statistics.types import Group, ModelSummary, Report
from mtbench.words import counted, some_of


def advice_for(report: Report) -> list[str]:
    models = [*report.models.values(), *report.held_out.values()]
    lines = [*_on_answers(models), *_on_judging(models), *_on_groups(report.groups)]
    for group in report.groups:
        lines += on_served_judges(name for m in report.members(group) for name in m.judge_served_as)
    return list(dict.fromkeys(lines))


def _whose(models: list[ModelSummary], test: Callable[[ModelSummary], object]) -> str:
    return some_of(dict.fromkeys(model.label for model in models if test(model)))


def _on_answers(models: list[ModelSummary]) -> Iterator[str]:
    if whose := _whose(models, lambda m: m.empty):
        cause = (
            "If thinking used up the cap, raise --max-tokens."
            if any(m.empty and m.truncated for m in models)
            else "Check the chat template and the end tokens."
        )
        yield f"Empty answers from {whose} count as they stand. {cause}"
    if whose := _whose(models, lambda m: m.truncated - m.empty > m.answered / 10):
        yield (
            f"Over a tenth of the answers from {whose} were truncated, and count as they stand. "
            "Check the end tokens, or raise --max-tokens."
        )
    if whose := _whose(models, lambda m: m.thinking):
        yield f"Thinking by {whose} is stored, but reached neither later turns nor the judge."
    for model in models:
        if len(model.served_as) > 1 and not model.stages:
            yield f"The answers of {model.label} mix several models: {some_of(model.served_as)}."


def _on_judging(models: list[ModelSummary]) -> Iterator[str]:
    if any(gap.state == "truncated" for model in models for gap in model.gaps):
        yield "The judge reached its cap before some verdicts: raise --judge-max-tokens."
    if whose := _whose(models, lambda m: m.score is not None and m.score > 10):
        yield f"The imported scores of {whose} are not on the scale of 1 to 10."
    if whose := _whose(models, lambda m: m.saturated and m.score is not None):
        yield (
            f"Saturated: {whose} scored so near the top of the scale that these questions can no "
            "longer show a gain. Use harder ones, or --baseline."
        )
    if whose := _whose(models, lambda m: m.saturated and m.score is None):
        yield f"Saturated: {whose} won nearly every game. Use a stronger opponent."
    if dropped := sum(model.state == "dropped" for model in models):
        yield (
            f"--best stopped judging {counted(dropped, 'model')}. A partial score cannot be "
            "compared with a whole one; the same command without --best completes it."
        )


def _on_groups(groups: list[Group]) -> Iterator[str]:
    for mode in ("single", "pairwise"):
        alike = [group for group in groups if group.mode == mode and not group.held_out]
        if len(alike) > 1:
            parts = dict.fromkeys(part for group in alike for part in group.protocol)
            differing = [p for p in parts if len({group.protocol.get(p) for group in alike}) > 1]
            cause = ", ".join(differing).replace("_", " ") or "opponents"
            yield f"These results form {len(alike)} groups that cannot be compared, by: {cause}."
    for group in groups:
        if group.unreferenced:
            yield f"Graded without a reference: {counted(group.unreferenced, 'question')}."


def on_served_judges(served_as: Iterable[str]) -> list[str]:
    """The model behind a judge's name can change, within one score or between two."""
    names = dict.fromkeys(served_as)
    if len(names) < 2:
        return []
    return [
        f"The judge's replies name several models ({some_of(names)}), so these scores mix "
        "judges. Name a dated version of the judge."
    ]

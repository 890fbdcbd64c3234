"""From results to a Report."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from mtbench.folder.results import Result
from mtbench.statistics.advice import advice_for
from mtbench.statistics.costs import judge_costs, model_cost
from mtbench.statistics.gaps import doubt_of, gradings_of, standing
from mtbench.statistics.groups import Models, answer_groups, pairwise_groups, single_groups
from mtbench.statistics.intervals import estimate
from mtbench.statistics.measures import answered, checks, scale_of, scores
from mtbench.statistics.pairwise import record_of
from mtbench.statistics.types import Group, ModelSummary, Report, Share

# As a share of the scale's top. The room above it is about what the benchmark can just detect.
SATURATED_FROM = 0.9

Key = TypeVar("Key", int, str)


def summarise(results: list[Result], *, gpu_hour_price: float | None = None) -> Report:
    models, groups = _section([r for r in results if not r.plan.held_out], gpu_hour_price)
    held_out, more_groups = _section([r for r in results if r.plan.held_out], gpu_hour_price)
    states = {model.state for model in [*models.values(), *held_out.values()]}
    status = 3 if states & {"unfinished", "doubt"} else 4 if "unscorable" in states else 0
    report = Report(
        complete=status == 0,
        status=status,
        models=models,
        held_out=held_out,
        groups=groups + more_groups,
        judges=judge_costs(results),
        advice=[],
    )
    return replace(report, advice=advice_for(report))


def _section(results: list[Result], gpu_hour_price: float | None) -> tuple[Models, list[Group]]:
    by_plan = {result.plan.id: result for result in results}
    models = {result.label: _summary(result, by_plan, gpu_hour_price) for result in results}
    groups = list(single_groups(results, models))
    for group, rated in pairwise_groups(results, models):
        groups.append(group)
        models |= rated
    return models, [*groups, *answer_groups(results, models)]


def _summary(
    result: Result, by_plan: dict[str, Result], gpu_hour_price: float | None
) -> ModelSummary:
    answers, values = answered(result), scores(result)
    verdicts = [row for g in gradings_of(result) for row in g.verdicts if row.state == "scored"]
    rated = [(row, row.score) for row in verdicts if row.score is not None]
    scale = scale_of(values)
    score = estimate(values, scale)
    state, gaps = standing(result, by_plan)
    stages = Counter(row.stage for row in answers if row.stage)
    summary = ModelSummary(
        label=result.label,
        step=result.plan.step,
        identity=result.plan.identity,
        state=state,
        doubt=doubt_of(result),
        score=score.value if score else None,
        interval=score.interval if score else None,
        judged=len(values),
        expected=result.single.grading.expected if result.single else result.plan.expected,
        turns={str(t): mean for t, mean in _means((row.turn, s) for row, s in rated).items()},
        categories=_means((row.category, s) for row, s in rated),
        saturated=score is not None and score.value >= SATURATED_FROM * scale[1],
        answered=len(answers),
        answers_expected=result.plan.expected,
        empty=sum(row.empty for row in answers),
        truncated=sum(row.truncated for row in answers),
        thinking=sum(row.thinking for row in answers),
        asked_again=sum(row.asked_again for row in verdicts),
        conflicting=sum(row.conflicting for row in verdicts),
        checks={
            name: _share(round(sum(passed.values())), len(passed))
            for name, passed in checks(result).items()
        },
        stages={stage: _share(count, stages.total()) for stage, count in sorted(stages.items())},
        served_as=dict(Counter(row.served_as for row in answers if row.served_as)),
        judge_served_as=dict(Counter(name for row in verdicts for name in row.served_as if name)),
        cost=model_cost(result, gpu_hour_price),
        gaps=gaps,
    )
    return _with_games(summary, result) if result.pairs else summary


def _with_games(summary: ModelSummary, result: Result) -> ModelSummary:
    record = record_of(result.pairs)
    plain, adjusted = record.win_rate, record.adjusted_win_rate
    games = record.wins + record.ties + record.losses
    if not result.single:
        summary = replace(
            summary,
            judged=games,
            expected=record.expected,
            saturated=adjusted is not None and adjusted.value >= SATURATED_FROM,
        )
    return replace(
        summary,
        wins=record.wins,
        ties=record.ties,
        losses=record.losses,
        games=games,
        games_expected=record.expected,
        order_flips=record.order_flips,
        win_rate=plain.value if plain else None,
        win_rate_interval=plain.interval if plain else None,
        adjusted_win_rate=adjusted.value if adjusted else None,
        adjusted_win_rate_interval=adjusted.interval if adjusted else None,
    )


def _means(pairs: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    found: dict[Key, list[float]] = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return {key: sum(found[key]) / len(found[key]) for key in sorted(found)}


def _share(count: int, total: int) -> Share:
    return Share(count, total, count / total)

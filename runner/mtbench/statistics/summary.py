"""From results to a Report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from msgspec.structs import replace

from mtbench.folder.departures import in_words
from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Plan, Verdict
from mtbench.statistics.advice import advice_for
from mtbench.statistics.costs import judge_costs, model_cost
from mtbench.statistics.gaps import standing
from mtbench.statistics.groups import answer_contests, game_contests, single_contests
from mtbench.statistics.intervals import on_scale
from mtbench.statistics.measures import (
    answered,
    checks,
    out_of_room,
    scale_of,
    scored,
    verdict_values,
)
from mtbench.statistics.pairwise import record_of
from mtbench.statistics.ranking import Contest, Summaries, ranked
from mtbench.statistics.screening import doubt_of, screened
from mtbench.statistics.types import ModelSummary, Provenance, Report, Share
from mtbench.words import date_of, natural
from mtbench_backends.errors import Status

# As a share of the scale's top. The room above it is about what the benchmark can just detect.
SATURATED_FROM = 0.9


def summarise(results: list[Result], *, gpu_hour_price: float | None = None) -> Report:
    return report_and_contests(results, gpu_hour_price)[0]


def report_and_contests(
    results: list[Result], gpu_hour_price: float | None
) -> tuple[Report, list[Contest]]:
    """With what ranked each of its groups."""
    models, contests = _section([r for r in results if not r.plan.held_out], gpu_hour_price)
    held_out, more = _section([r for r in results if r.plan.held_out], gpu_hour_price)
    states = {model.state for model in [*models.values(), *held_out.values()]}
    status = Status.UNSCORABLE if "unscorable" in states else Status.DONE
    if states & {"unfinished", "doubt", "failed"}:
        status = Status.WORK_REMAINS
    report = Report(
        complete=status == Status.DONE,
        status=int(status),
        models=models,
        held_out=held_out,
        groups=[*(ranked(c, models) for c in contests), *(ranked(c, held_out) for c in more)],
        judges=judge_costs(results),
        advice=[],
    )
    return replace(report, advice=advice_for(report)), contests + more


def _section(stored: list[Result], gpu_hour_price: float | None) -> tuple[Summaries, list[Contest]]:
    results = [screened(result) for result in stored]
    names = defaultdict(list)
    for result in results:
        names[result.plan.player].append(result.label)
    models: Summaries = {}
    listed: set[str] = set()
    # A missing game stands under the player that is not the baseline, where there is one.
    for result, whole in sorted(zip(results, stored, strict=True), key=lambda r: _centrality(r[0])):
        models[result.label] = replace(
            _summary(result, listed, gpu_hour_price),
            same_as=[label for label in names[result.plan.player] if label != result.label],
            judge_served_as=dict(
                Counter(name for row in scored(whole.gradings) for name in row.served_as if name)
            ),
        )
        if not (result.failed or doubt_of(result)):
            listed |= {pair.grading.id for pair in result.pairs}
    models = {result.label: models[result.label] for result in results}
    contests = list(single_contests(results, models))
    for contest, rated in game_contests(results, models):
        contests.append(contest)
        models |= rated
    return models, [*contests, *answer_contests(results, models)]


def _centrality(result: Result) -> tuple[int, bool]:
    return len(result.pairs), any(p.grading.baseline == result.plan.id for p in result.pairs)


def _summary(result: Result, listed: Collection[str], gpu_hour_price: float | None) -> ModelSummary:
    answers, verdicts = answered(result), scored(result.gradings)
    state, gaps = standing(result, listed)
    stages = Counter(row.stage for row in answers if row.stage)
    summary = ModelSummary(
        label=result.label,
        step=result.plan.step,
        identity=result.plan.identity,
        state=state,
        doubt=doubt_of(result),
        failed=result.failed,
        out_of_room=out_of_room(result),
        trial=result.plan.trial,
        provenance=_provenance(result.plan),
        expected=result.plan.expected,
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
        cost=model_cost(result, gpu_hour_price),
        gaps=gaps,
    )
    summary = _with_scores(summary, result.single) if result.single else summary
    return _with_games(summary, result) if result.pairs else summary


def _provenance(plan: Plan) -> Provenance:
    return Provenance(
        source=plan.origin.source,
        command=plan.origin.command,
        date=date_of(plan.at),
        system=str(plan.settings.get("system", "")),
        engine=plan.origin.engine,
        settings=list(in_words(plan.settings)),
    )


def _with_scores(summary: ModelSummary, graded: Graded) -> ModelSummary:
    summary = replace(summary, expected=graded.grading.expected)
    if not (found := verdict_values(graded)).values:
        return summary
    scale = scale_of(graded)
    score = on_scale(found.mean(), scale)
    return replace(
        summary,
        score=score.value,
        interval=score.interval,
        judged=len(found.values),
        turns=_means(graded, lambda row: str(row.turn)),
        categories=_means(graded, lambda row: row.category),
        saturated=score.value >= SATURATED_FROM * scale[1],
    )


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


def _means(graded: Graded, part_of: Callable[[Verdict], str]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    weights: dict[str, float] = defaultdict(float)
    for row in scored([graded]):
        sums[part := part_of(row)] += (row.value or 0.0) * row.weight
        weights[part] += row.weight
    return {part: sums[part] / weights[part] for part in sorted(sums, key=natural)}


def _share(count: int, total: int) -> Share:
    return Share(count, total, count / total)

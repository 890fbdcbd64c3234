"""From results to a Report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations, product

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Plan, Verdict, same_weights, settings_in_words
from mtbench.statistics.advice import advice_for
from mtbench.statistics.gaps import state_and_gaps
from mtbench.statistics.intervals import by_question, on_scale
from mtbench.statistics.measures import (
    answered,
    checks,
    countable,
    criterion_values,
    doubt_of,
    ran_out_of_tokens,
    scale_of,
    scored,
    verdict_values,
)
from mtbench.statistics.pairwise import record_of
from mtbench.statistics.ranking import (
    GroupScores,
    Summaries,
    answer_scores,
    game_scores,
    ranked,
    reversals,
    single_scores,
)
from mtbench.statistics.types import (
    Cost,
    CriterionShare,
    HistoryEntry,
    ModelSummary,
    Provenance,
    Report,
    Reversal,
    Share,
)
from mtbench.words import iso_date, natural_sort_key
from mtbench_backends.calls import Usage
from mtbench_backends.errors import Status

# As a share of the scale's top. What is left above it is about the least gain that can be detected.
SATURATED_FROM = 0.9
_WORK_REMAINS = {"unfinished", "doubt", "failed"}  # A model's states.


def overview(
    results: list[Result],
    by_judge: dict[str, list[Result]],
    failed: Mapping[str, dict[str, str]] = {},
    *,
    rivals: Mapping[tuple[str, bool], Collection[str]] = {},
    gates: Sequence[HistoryEntry] = (),
    gpu_hour_price: float | None = None,
    only_disputes: bool = False,
) -> Report:
    """The first benchmark's report. `by_judge` has each judge's results, if there are several.

    `failed` is by benchmark, and then as in `Report`. `rivals` are the labels that a ranking
    waits for, by benchmark and by whether its questions are held out. With `only_disputes`, each
    judge's own report is left out unless the judges rank some pair differently.
    """
    first_plans = {result.label: result.plan for result in results}
    ambiguous = {r.label for r in results if not same_weights(r.plan, first_plans[r.label])}

    def marked(models: Summaries) -> Summaries:
        return {label: replace(m, ambiguous=label in ambiguous) for label, m in models.items()}

    def of(benchmark: str, found: list[Result]) -> tuple[Report, list[GroupScores]]:
        own = [result for result in found if result.plan.benchmark == benchmark]
        absent = {held_out: rivals.get((benchmark, held_out), ()) for held_out in (False, True)}
        report, scores = _report_and_scores(own, gpu_hour_price, failed.get(benchmark, {}), absent)
        report = replace(report, models=marked(report.models), held_out=marked(report.held_out))
        return replace(report, benchmark=benchmark, gates=[*gates]), scores

    reports = {}
    tried = [result.plan.benchmark for result in results] + [n for n in failed if failed[n]]
    for name in dict.fromkeys(tried):
        reports[name], _ = of(name, results)
        judged = {judge: of(name, found) for judge, found in by_judge.items()}
        judged = {judge: each for judge, each in judged.items() if judge in each[0].judges}
        if len(judged) > 1:
            reports[name] = replace(
                reports[name],
                by_judge={judge: report for judge, (report, _) in judged.items()},
                reversals=_reversals([scores for _, scores in judged.values()]),
            )
    if not reports:
        return replace(summarise([]), gates=[*gates])
    if only_disputes and not any(report.reversals for report in reports.values()):
        reports = {name: replace(report, by_judge={}) for name, report in reports.items()}
    every = [each for report in reports.values() for each in (report, *report.by_judge.values())]
    status = min((report.status for report in every if report.status), default=Status.DONE)
    return replace(
        next(iter(reports.values())),
        complete=not status,
        status=int(status),
        benchmarks=reports if len(reports) > 1 else {},
    )


def _reversals(by_judge: list[list[GroupScores]]) -> list[Reversal]:
    meeting = (pair for judges in combinations(by_judge, 2) for pair in product(*judges))
    found = [reversal for pair in meeting for reversal in reversals(*pair)]
    return sorted(found, key=lambda reversal: not reversal.beyond_noise)


def summarise(results: list[Result], *, gpu_hour_price: float | None = None) -> Report:
    return _report_and_scores(results, gpu_hour_price, {}, {})[0]


def _report_and_scores(
    results: list[Result],
    gpu_hour_price: float | None,
    failed: dict[str, str],
    rivals: Mapping[bool, Collection[str]],
) -> tuple[Report, list[GroupScores]]:
    """The report, and the scores behind each of its groups."""
    models, scores = _summaries_and_scores(
        [r for r in results if not r.plan.held_out], gpu_hour_price
    )
    held_out, more = _summaries_and_scores([r for r in results if r.plan.held_out], gpu_hour_price)
    states = {model.state for model in [*models.values(), *held_out.values()]}
    status = Status.UNSCORABLE if "unscorable" in states else Status.DONE
    if failed or states & _WORK_REMAINS:
        status = Status.WORK_REMAINS
    absent = [*failed, *rivals.get(False, ()), *_unjudged(scores, models)]
    absent_held_out = [*failed, *rivals.get(True, ()), *_unjudged(more, held_out)]
    report = Report(
        complete=status == Status.DONE,
        status=int(status),
        models=models,
        held_out=held_out,
        groups=[
            *(ranked(s, models, absent) for s in scores),
            *(ranked(s, held_out, absent_held_out) for s in more),
        ],
        failed=failed,
        judges=_judge_costs(results),
        advice=[],
    )
    return replace(report, advice=advice_for(report)), scores + more


def _unjudged(scores: list[GroupScores], models: Summaries) -> list[str]:
    """Those that failed before any judge began, and so stand in no judge's group."""
    waiting = [
        label for each in scores if each.group.mode == "answers" for label in each.group.labels
    ]
    return [label for label in waiting if models[label].state in _WORK_REMAINS]


def _summaries_and_scores(
    stored: list[Result], gpu_hour_price: float | None
) -> tuple[Summaries, list[GroupScores]]:
    results = [countable(result) for result in stored]
    names = defaultdict(list)
    for result in results:
        names[result.plan.player].append(result.label)
    models: Summaries = {}
    for result, whole in zip(results, stored, strict=True):
        models[result.label] = replace(
            _summary(result, gpu_hour_price),
            same_as=[label for label in names[result.plan.player] if label != result.label],
            judge_served_as=dict(
                Counter(name for row in scored(whole.gradings) for name in row.served_as if name)
            ),
        )
    scores = list(single_scores(results, models))
    for each, rated in game_scores(results, models):
        scores.append(each)
        models |= rated
    return models, [*scores, *answer_scores(results, models)]


def _summary(result: Result, gpu_hour_price: float | None) -> ModelSummary:
    answers, verdicts = answered(result), scored(result.gradings)
    state, gaps = state_and_gaps(result)
    stages = Counter(row.stage for row in answers if row.stage)
    summary = ModelSummary(
        label=result.label,
        step=result.plan.step,
        identity=result.plan.identity,
        weights=result.plan.weights_id,
        gate=result.gate,
        state=state,
        doubt=doubt_of(result),
        failed=result.failed,
        out_of_room=ran_out_of_tokens(result),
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
        cost=_model_cost(result, gpu_hour_price),
        gaps=gaps,
    )
    summary = _with_scores(summary, result.single) if result.single else summary
    return _with_games(summary, result) if result.pairs else summary


def _provenance(plan: Plan) -> Provenance:
    return Provenance(
        source=plan.origin.source,
        command=plan.origin.command,
        date=iso_date(plan.at),
        system=str(plan.settings.get("system", "")),
        engine=plan.origin.engine,
        settings=list(settings_in_words(plan.settings)),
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
        criteria={
            name: CriterionShare(
                count := round(sum(met.values())), len(met), count / len(met), len(by_question(met))
            )
            for name, met in criterion_values(graded).items()
        },
        saturated=score.value
        >= scale[1] - (1 - SATURATED_FROM) * max(scale[1], scale[1] - scale[0]),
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
    return {part: sums[part] / weights[part] for part in sorted(sums, key=natural_sort_key)}


def _share(count: int, total: int) -> Share:
    return Share(count, total, count / total)


def _model_cost(result: Result, gpu_hour_price: float | None) -> Cost:
    cost = _cost_of([row.usage for row in result.answers])
    if not result.gpu_time:
        return cost
    rents = [
        row.dollars if gpu_hour_price is None else row.seconds / 3600 * gpu_hour_price
        for row in result.gpu_time
    ]
    # A checkpoint's calls cost only their GPU time, but a cascade may also have called an API.
    calls = cost.dollars if any(row.stage for row in result.answers) else 0.0
    seconds = sum(row.seconds for row in result.gpu_time)
    return replace(cost, dollars=_known_sum([calls, *rents]), gpu_seconds=seconds)


def _judge_costs(results: list[Result]) -> dict[str, Cost]:
    # A game stands in both its players' results, and is paid for once.
    gradings = {graded.grading.id: graded for result in results for graded in result.gradings}
    usages: dict[str, list[Usage]] = defaultdict(list)
    for graded in gradings.values():
        usages[graded.grading.judge] += [row.usage for row in graded.verdicts]
    return {judge: _cost_of(found) for judge, found in usages.items()}


def _cost_of(usages: list[Usage]) -> Cost:
    """What is not known is None, and never zero."""
    calls = sum(usage.calls for usage in usages)
    paid = [usage for usage in usages if usage.calls]  # Imported rows made no call of ours.
    input_tokens = sum(usage.input_tokens for usage in paid)
    output_tokens = sum(usage.output_tokens for usage in paid)
    counted = input_tokens + output_tokens > 0
    seconds = sum(usage.seconds for usage in paid)
    return Cost(
        calls=calls,
        input_tokens=input_tokens if counted else None,
        output_tokens=output_tokens if counted else None,
        dollars=_known_sum([usage.dollars for usage in paid]) if paid else None,
        latency=seconds / len(paid) if seconds else None,
    )


def _known_sum(amounts: list[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if len(known) == len(amounts) else None

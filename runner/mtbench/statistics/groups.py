"""Which results may be compared, and by what measure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Protocol
from mtbench.grading.benchmarks import BENCHMARKS
from mtbench.statistics.intervals import Mean, on_scale
from mtbench.statistics.measures import (
    Measured,
    checks,
    lead_of,
    scale_of,
    scored,
    verdict_values,
)
from mtbench.statistics.pairwise import League, leagues, order_flips, record_of
from mtbench.statistics.ranking import Contest, Summaries, why_unranked
from mtbench.statistics.screening import judge_models, rival_in
from mtbench.statistics.types import Group, ModelSummary
from mtbench.statistics.win_rates import WinRates, win_rates
from mtbench.words import some_of


def single_contests(results: list[Result], models: Summaries) -> Iterator[Contest]:
    for protocol, members in _alike(results, lambda r: [r.single] if r.single else []):
        gradings = {result.label: result.single for result in members if result.single}
        group = replace(_described(members, list(gradings.values()), protocol), measure="score")
        progress = {label: _progress([graded]) for label, graded in gradings.items()}
        values = {label: verdict_values(graded) for label, graded in gradings.items()}
        yield _by_values(_with_unranked(group, progress, models), values)


def answer_contests(results: list[Result], models: Summaries) -> Iterator[Contest]:
    """Results with no judge, which only their checks can rank."""
    alike: dict[frozenset[tuple[str, str]], list[Result]] = defaultdict(list)
    for result in results:
        if not result.gradings:
            alike[frozenset(result.plan.protocol.items())].append(result)
    for members in alike.values():
        plan, labels = members[0].plan, [result.label for result in members]
        group = Group(mode="answers", held_out=plan.held_out, labels=labels, protocol=plan.protocol)
        group = replace(group, names={"questions": plan.questions})
        values = {result.label: Measured(checks(result).get("all", {})) for result in members}
        if not (checked := {item for found in values.values() for item in found.values}):
            yield _by_values(group, {})
            continue
        # Too few of all its answers may be there, or too few of those that have checks.
        progress = {
            label: min(
                (len(found.values), len(checked)),
                models[label].progress("answers"),
                key=lambda count: count[0] / max(1, count[1]),
            )
            for label, found in values.items()
        }
        yield _by_values(_with_unranked(replace(group, measure="checks"), progress, models), values)


def game_contests(results: list[Result], models: Summaries) -> Iterator[tuple[Contest, Summaries]]:
    """Each comes with its members' summaries, now with their ratings and win rates."""
    for protocol, alike in _alike(results, lambda result: result.pairs):
        for league in leagues(alike):
            yield _game_contest(league, protocol, models)


def _game_contest(
    league: League, protocol: Protocol, models: Summaries
) -> tuple[Contest, Summaries]:
    members, official = league.members, BENCHMARKS[league.members[0].plan.benchmark]
    players = {result.label: result.plan.player for result in members}
    meetings = [(r, pair) for r in members for pair in r.pairs if rival_in(pair) == league.baseline]
    rates = win_rates(meetings, league.baseline)
    rated = {n: _rated(models[n], player, league, rates) for n, player in players.items()}
    baseline = league.names.get(league.baseline, [""])[0]
    group = replace(
        _described(members, league.matches, protocol, rates.departures),
        measure=rates.headline if official.baseline and league.baseline else "rating",
        baseline=baseline,
        matrix={
            result.label: {
                name: record_of([pair])
                for pair in result.pairs
                for name in league.names[rival_in(pair)]
            }
            for result in members
        },
    )
    # The stock baseline is the yardstick, and none of the user's models.
    entrants = [r for r in members if not r.label == baseline == official.baseline]
    progress = {result.label: _progress(result.pairs) for result in entrants}
    # A baseline is fully measured by whatever games the others have played.
    progress |= {n: (done, 0) for n, (done, _) in progress.items() if players[n] == league.baseline}
    group = _with_unranked(group, progress, models)
    labels = [label for label in progress if label not in group.unranked]
    if group.measure != "rating":
        means = {n: mean for n in labels if (mean := rates.of_headline(players[n]))}
        quality = {label: mean.value for label, mean in means.items()}
        unmet = f"it has not played {baseline}"
        lacking = {
            label: "it has no controlled figure" if players[label] in rates.games else unmet
            for label in labels
            if label not in means
        }
        group = replace(group, unranked=group.unranked | lacking)
        return Contest(group, quality, lambda a, b: rates.lead(players[a], players[b])), rated

    def ahead(a: str, b: str) -> Mean | None:
        return league.plain.lead(players[a], [players[b]]) if league.plain else None

    quality = {label: rating.value for label in labels if (rating := rated[label].rating)}
    return Contest(group, quality, ahead), rated


def _rated(model: ModelSummary, player: str, league: League, rates: WinRates) -> ModelSummary:
    plain = on_scale(rates.games[player].mean()) if player in rates.games else None
    controlled = on_scale(rates.controlled[player]) if player in rates.controlled else None
    varies = player != league.baseline
    return replace(
        model,
        rating=league.rating(player, league.plain),
        style_controlled_rating=league.rating(player, league.styled),
        benchmark_win_rate=plain.value if plain else None,
        benchmark_win_rate_interval=plain.interval if plain and varies else None,
        controlled_win_rate=controlled.value if controlled else None,
        controlled_win_rate_interval=controlled.interval if controlled and varies else None,
    )


def _alike(
    results: list[Result], graded_in: Callable[[Result], list[Graded]]
) -> Iterator[tuple[Protocol, list[Result]]]:
    """By protocol, and then by the model that the judge's replies name."""
    groups: dict[frozenset[tuple[str, str]], list[Result]] = defaultdict(list)
    for result in results:
        if gradings := graded_in(result):
            groups[frozenset(gradings[0].grading.protocol.items())].append(result)
    for members in groups.values():
        protocol = graded_in(members[0])[0].grading.protocol
        named = {r.label: "".join(judge_models(graded_in(r))) for r in members}
        if len(judges := [name for name in dict.fromkeys(named.values()) if name]) < 2:
            yield protocol, members
            continue
        for judge in judges:  # One with no verdict yet joins the last.
            own = [result for result in members if (named[result.label] or judges[-1]) == judge]
            yield protocol | {"judge_model": judge}, own


def _described(
    members: list[Result], judged: list[Graded], protocol: Protocol, more: Iterable[str] = ()
) -> Group:
    verdicts = scored(judged)
    latest = max((graded.grading for graded in judged), key=lambda grading: grading.at)
    ways = [way for graded in judged for way in graded.grading.departures]
    departures = list(dict.fromkeys([*ways, *_by_the_answers(members, judged), *more]))
    lows, highs = zip(*map(scale_of, judged), strict=True)
    group = Group(
        mode="single",
        scale=(min(lows), max(highs)),
        held_out=members[0].plan.held_out,
        labels=[result.label for result in members],
        protocol=protocol,
        judge=latest.judge,
        names=latest.names,
        official=not departures,
        departures=departures,
        unreferenced=latest.unreferenced,
        asked_again=sum(row.asked_again for row in verdicts),
        conflicting=sum(row.conflicting for row in verdicts),
    )
    if not latest.opponent:
        return group
    flips, both_ways = order_flips(verdicts), sum(len(row.orders) > 1 for row in verdicts)
    return replace(
        group,
        mode="pairwise",
        games=len(verdicts),
        games_expected=sum(graded.grading.expected for graded in judged),
        order_flips=flips,
        order_flip_rate=flips / both_ways if both_ways else None,
    )


def _by_the_answers(members: list[Result], judged: list[Graded]) -> Iterator[str]:
    """Departures that no setting shows."""
    answers: dict[str, Iterable[Answer]] = {
        graded.grading.opponent_label: graded.opponent_answers.values() for graded in judged
    }
    answers |= {result.label: result.answers for result in members}
    stock = BENCHMARKS[members[0].plan.benchmark].baseline
    answers = {label: rows for label, rows in answers.items() if label.partition("~")[0] != stock}
    tests: dict[str, Callable[[Answer], bool]] = {
        "{} would not take the temperature that was asked for": lambda row: row.own_temperature,
        "thinking by {} was kept apart from the answers": lambda row: row.thinking,
        "the answers of {} come from a file, with unknown settings": lambda row: (
            row.state == "answered" and not row.usage.calls
        ),
    }
    for words, test in tests.items():
        if whose := [label for label, rows in answers.items() if any(map(test, rows))]:
            yield words.format(some_of(whose))


def _progress(gradings: list[Graded]) -> tuple[int, int]:
    """Verdicts, and how many are expected, of the gradings that nobody stopped."""
    kept = [graded for graded in gradings if not graded.dropped]
    return len(scored(kept)), sum(graded.grading.expected for graded in kept)


def _with_unranked(group: Group, progress: dict[str, tuple[int, int]], models: Summaries) -> Group:
    reasons = {label: why_unranked(models[label], *count) for label, count in progress.items()}
    return replace(group, unranked={label: why for label, why in reasons.items() if why})


def _by_values(group: Group, values: dict[str, Measured]) -> Contest:
    quality = {n: found.mean().value for n, found in values.items() if n not in group.unranked}
    return Contest(group, quality, lambda a, b: lead_of(values[a], values[b]))

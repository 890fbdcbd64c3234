"""Which results may be compared, and how they then rank."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Protocol
from mtbench.statistics.intervals import Mean, Values, differences, mean_of
from mtbench.statistics.measures import checks, scores
from mtbench.statistics.pairwise import League, leagues, record_of
from mtbench.statistics.types import JUDGE_DRIFT, Estimate, Group, GroupKind, Lead, ModelSummary

# With less than this share judged, a mean is of other questions than its rivals'.
RANKED_FROM = 0.75

Models = dict[str, ModelSummary]


def single_groups(results: list[Result], models: Models) -> Iterator[Group]:
    for members in _alike(results, lambda r: r.single.grading.protocol if r.single else None):
        gradings = [result.single for result in members if result.single]
        group = replace(_described(members, gradings), measure="score")
        values = {result.label: scores(result) for result in members}
        whole = [label for label in values if _rankable(models[label], "single")]
        yield _ranked_by_values(group, {label: values[label] for label in whole}, models)


def answer_groups(results: list[Result], models: Models) -> Iterator[Group]:
    """Results with no judge, which only their checks can rank."""
    for members in _alike(results, lambda r: None if r.single or r.pairs else r.plan.protocol):
        plan, labels = members[0].plan, [result.label for result in members]
        group = Group(mode="answers", held_out=plan.held_out, labels=labels, protocol=plan.protocol)
        group = replace(group, names={"questions": plan.questions})
        values = {
            result.label: passed
            for result in members
            if (passed := checks(result).get("all")) and _rankable(models[result.label], "answers")
        }
        if any(models[label].checks for label in labels):
            group = _ranked_by_values(replace(group, measure="checks"), values, models)
        yield group


def pairwise_groups(results: list[Result], models: Models) -> Iterator[tuple[Group, Models]]:
    """Each group comes with its members' summaries, now with their ratings."""
    for alike in _alike(results, lambda r: r.pairs[0].grading.protocol if r.pairs else None):
        for members in leagues(alike):
            yield _pairwise_group(members, models)


def _pairwise_group(members: list[Result], models: Models) -> tuple[Group, Models]:
    league = League(members)
    players = {result.label: result.plan.id for result in members}
    rated = {
        label: replace(
            models[label],
            rating=league.rating(player, league.plain),
            style_controlled_rating=league.rating(player, league.styled),
        )
        for label, player in players.items()
    }
    group = replace(
        _described(members, list(league.matches.values())),
        measure="rating",
        baseline=league.names.get(league.baseline, ""),
        matrix={
            result.label: {league.names[p.grading.opponent]: record_of([p]) for p in result.pairs}
            for result in members
        },
    )
    quality = {
        label: model.rating.value
        for label, model in rated.items()
        if model.rating and (players[label] == league.baseline or _rankable(model, "pairwise"))
    }
    if ratings := league.plain:
        group = _ranked(group, quality, lambda a, b: ratings.lead(players[a], [players[b]]), rated)
    return group, rated


def _alike(
    results: list[Result], protocol_of: Callable[[Result], Protocol | None]
) -> list[list[Result]]:
    groups: dict[frozenset[tuple[str, str]], list[Result]] = defaultdict(list)
    for result in results:
        if (protocol := protocol_of(result)) is not None:
            groups[frozenset(protocol.items())].append(result)
    return list(groups.values())


def _described(members: list[Result], judged: list[Graded]) -> Group:
    gradings = [graded.grading for graded in judged]
    verdicts = [row for graded in judged for row in graded.verdicts if row.state == "scored"]
    latest = max(gradings, key=lambda grading: grading.at)
    departures = list(dict.fromkeys(way for grading in gradings for way in grading.departures))
    return Group(
        mode="pairwise" if latest.opponent else "single",
        held_out=members[0].plan.held_out,
        labels=[result.label for result in members],
        protocol=latest.protocol,
        judge=latest.judge,
        names=latest.names,
        official=not departures,
        departures=departures,
        unreferenced=latest.unreferenced,
        asked_again=sum(row.asked_again for row in verdicts),
        conflicting=sum(row.conflicting for row in verdicts),
        games=len(verdicts) if latest.opponent else 0,
        order_flips=sum(len(set(row.orders)) > 1 for row in verdicts) if latest.opponent else 0,
    )


def _rankable(model: ModelSummary, mode: GroupKind) -> bool:
    done, expected = model.progress(mode)
    return model.state != "dropped" and done > 0 and done >= RANKED_FROM * expected


def _ranked_by_values(group: Group, values: dict[str, Values], models: Models) -> Group:
    def ahead(a: str, b: str) -> Mean:
        return mean_of(differences(values[b], values[a]))

    quality = {label: sum(found.values()) / len(found) for label, found in values.items()}
    return _ranked(group, quality, ahead, models)


def _ranked(
    group: Group, quality: dict[str, float], ahead: Callable[[str, str], Mean], models: Models
) -> Group:
    ranking = sorted(quality, key=lambda label: -quality[label])
    if len(ranking) < 2:
        return replace(group, ranking=ranking)
    best, *others = ranking
    leads = {other: ahead(best, other) for other in others}
    drift = JUDGE_DRIFT if group.measure == "score" else 0.0
    close = [other for other, lead in leads.items() if lead.value <= max(lead.margin(), drift)]
    nearest = leads[others[0]]
    lead = Lead(best, others[0], Estimate(nearest.value, nearest.interval()), not close, close)
    group = replace(group, ranking=ranking, lead=lead)
    for unit in ("dollars", "output_tokens"):
        costs = {
            label: cost
            for label in ranking
            if (cost := getattr(models[label].cost, unit)) is not None
        }
        if len(costs) > 1:
            return replace(group, frontier=_frontier(quality, costs), frontier_by=unit)
    return group


def _frontier(quality: dict[str, float], costs: dict[str, float]) -> list[str]:
    """From the cheapest to the best."""
    frontier: list[str] = []
    for label in sorted(costs, key=lambda label: (costs[label], -quality[label])):
        last = frontier[-1] if frontier else label
        same = (quality[label], costs[label]) == (quality[last], costs[last])
        if same or quality[label] > quality[last]:
            frontier.append(label)
    return frontier

"""Who is best in a group, and whether that is beyond noise."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from mtbench.statistics.intervals import Mean
from mtbench.statistics.types import Estimate, Group, Lead, ModelSummary, Reversal, drift_on

# With less than this share judged, a mean is of other questions than its rivals'.
RANKED_FROM = 0.75
MOST_REVERSALS = 50

Summaries = dict[str, ModelSummary]


class Contest(NamedTuple):
    """A group that is not yet ranked, with its measure."""

    group: Group
    quality: dict[str, float]  # Of those that may be ranked.
    ahead: Callable[[str, str], Mean | None]  # None, if the two have no item in common.

    def lead(self, a: str, b: str) -> Mean:
        return self.ahead(a, b) or Mean(self.quality[a] - self.quality[b], math.inf, 0)

    def estimate(self, lead: Mean) -> Estimate:
        """No lead can be wider than its scale. Ratings have none."""
        found, (bottom, top) = lead.estimate(), self.group.scale
        if not found.interval or self.group.measure == "rating":
            return found
        low, high = found.interval
        return Estimate(found.value, (max(low, bottom - top), min(high, top - bottom)))

    def is_clear(self, lead: Mean) -> bool:
        drift = drift_on(self.group.scale) if self.group.measure == "score" else 0.0
        return lead.value > max(lead.margin(), drift)


def why_unranked(model: ModelSummary, done: int, expected: int) -> str:
    """Nothing, if it may be ranked."""
    if model.state == "failed":
        return "its last run failed"
    if model.out_of_room:
        return "most of its answers are empty for lack of room"
    if model.state == "doubt" and not done:
        return "in doubt"
    return "" if done and done >= RANKED_FROM * expected else "only partly judged"


def ranked(contest: Contest, models: Summaries) -> Group:
    group, quality = contest.group, contest.quality
    # A player's first name stands for it, and its others follow.
    firsts: list[str] = []
    for label in sorted(quality, key=lambda label: -round(quality[label], 9)):
        if not any(name in firsts for name in models[label].same_as):
            firsts.append(label)
    ranking = [n for first in firsts for n in (first, *models[first].same_as) if n in quality]
    if len(firsts) < 2:
        return replace(group, ranking=ranking)
    best, *others = firsts
    leads = {other: contest.lead(best, other) for other in others}
    close = [other for other, lead in leads.items() if not contest.is_clear(lead)]
    unmeasured = [label for label in group.labels if models[label].out_of_room]
    clear = not close and not unmeasured
    lead = Lead(best, others[0], contest.estimate(leads[others[0]]), clear, close, unmeasured)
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


def reversals(one: Contest, other: Contest) -> Iterator[Reversal]:
    """The pairs that two judges order differently. In a large field, only the widest."""
    first, second = one.group, other.group
    if not first.measure or (first.measure, first.held_out) != (second.measure, second.held_out):
        return
    # Each pair has the first judge's favourite first.
    shared = sorted(one.quality.keys() & other.quality.keys(), key=lambda n: (-one.quality[n], n))
    widths = {
        (a, b): width
        for a, b in combinations(shared, 2)
        if (width := (one.quality[a] - one.quality[b]) * (other.quality[b] - other.quality[a]))
        > 1e-12
    }
    for a, b in sorted(widths, key=lambda pair: -widths[pair])[:MOST_REVERSALS]:
        leads = one.lead(a, b), other.lead(b, a)
        yield Reversal(
            (first.judge, second.judge),
            (a, b),
            (one.estimate(leads[0]), other.estimate(leads[1])),
            first.measure,
            one.is_clear(leads[0]) and other.is_clear(leads[1]),
        )

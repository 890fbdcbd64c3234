"""Games between models: who met whom, their records, and the ratings that follow."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS
from mtbench.statistics.intervals import Mean, estimate
from mtbench.statistics.measures import answered, points
from mtbench.statistics.types import Estimate, Record

if TYPE_CHECKING:
    from mtbench.statistics.ratings import Ratings


def record_of(pairs: list[Graded]) -> Record:
    earned = points(pairs)
    counts = Counter(earned.values())
    return Record(
        wins=counts[1.0],
        ties=counts[0.5],
        losses=counts[0.0],
        expected=sum(pair.grading.expected for pair in pairs),
        win_rate=estimate({item: float(value == 1) for item, value in earned.items()}),
        adjusted_win_rate=estimate(earned),
        order_flips=sum(
            len(set(row.orders)) > 1 for pair in pairs for row in pair.verdicts if row.winner
        ),
    )


def leagues(results: list[Result]) -> Iterator[list[Result]]:
    """Split players that no chain of games connects, since their ratings share no scale."""
    met: dict[str, set[str]] = {}
    for result in results:
        for pair in result.pairs:
            met.setdefault(result.plan.id, set()).add(pair.grading.opponent)
            met.setdefault(pair.grading.opponent, set()).add(result.plan.id)
    while results:
        league = reached = {results[0].plan.id}
        while reached := {other for player in reached for other in met[player]} - league:
            league = league | reached
        yield [result for result in results if result.plan.id in league]
        results = [result for result in results if result.plan.id not in league]


class League:
    """Connected players under one protocol. A player is a plan's id: labels change hands."""

    def __init__(self, results: list[Result]) -> None:
        self._results = {result.plan.id: result for result in results}
        self.matches = {pair.grading.id: pair for result in results for pair in result.pairs}
        self._rows = [
            (pair.grading.plan, pair.grading.opponent, row)
            for pair in self.matches.values()
            for row in pair.verdicts
            if row.winner
        ]
        opponents = {p.grading.opponent: p.grading.opponent_label for p in self.matches.values()}
        self.names = opponents | {result.plan.id: result.label for result in results}
        sides = [{pair.grading.plan, pair.grading.opponent} for pair in self.matches.values()]
        everywhere = set.intersection(*sides)
        if len(everywhere) == 2:  # Of two players, one that is not shown must be named.
            everywhere -= self._results.keys()
        self.baseline = everywhere.pop() if len(everywhere) == 1 else ""

    @cached_property
    def plain(self) -> "Ratings | None":
        return self._fit(styled=False)

    @cached_property
    def styled(self) -> "Ratings | None":
        return self._fit(styled=True)

    def rating(self, player: str, ratings: "Ratings | None") -> Estimate | None:
        """The baseline, or else the mean player, stands at 1000."""
        if ratings is None or player not in ratings.players:
            return None
        if player == self.baseline:
            return Estimate(1000.0, None)
        lead = ratings.lead(player, [self.baseline] if self.baseline else list(ratings.players))
        rating = Mean(1000 + lead.value, lead.error, lead.questions)
        return Estimate(rating.value, rating.interval())

    def _fit(self, *, styled: bool) -> "Ratings | None":
        if not self._rows:
            return None
        from mtbench.statistics.ratings import Game, Ratings, style_features

        games = [Game(a, b, row.question, POINTS[row.winner or "tie"]) for a, b, row in self._rows]
        if not styled:
            return Ratings(games)
        style = {
            player: {row.item: row.style for row in answered(result)}
            for player, result in self._results.items()
        }
        try:
            styles = [(style[a][row.item[:3]], style[b][row.item[:3]]) for a, b, row in self._rows]
        except KeyError:  # A player's answers are not among these results.
            return None
        return Ratings(games, style_features(styles))

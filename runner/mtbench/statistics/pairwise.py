"""Games between models: their records, win rates against a baseline, and ratings."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS, Verdict
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.statistics.intervals import Mean, estimate
from mtbench.statistics.measures import Measured, answered, more_complete, scored, verdict_values
from mtbench.statistics.types import Estimate, Record

if TYPE_CHECKING:
    from mtbench.statistics.regression import Ratings

Styles = tuple[tuple[int, ...], tuple[int, ...]]


def record_of(pairs: list[Graded]) -> Record:
    earned = {
        (*row.item, pair.grading.opponent): POINTS[row.winner]
        for pair in pairs
        for row in pair.verdicts
        if row.winner
    }
    counts = Counter(earned.values())
    return Record(
        wins=counts[1.0],
        ties=counts[0.5],
        losses=counts[0.0],
        expected=sum(pair.grading.expected for pair in pairs),
        win_rate=estimate({item: float(value == 1) for item, value in earned.items()}),
        adjusted_win_rate=estimate(earned),
        order_flips=order_flips(scored(pairs)),
    )


def order_flips(verdicts: Iterable[Verdict]) -> int:
    return sum(len(set(row.orders)) > 1 for row in verdicts)


def styles_of(result: Result, pair: Graded) -> list[Styles] | None:
    """Both answers' styles for each game with a verdict. Imported games may lack their answers."""
    if not pair.opponent:
        return None
    styles: list[Styles] = []
    for game in result.games(pair, [row.item for row in scored([pair])]):
        mine, theirs = game.answers
        if not (mine and theirs):
            return None
        styles.append((mine.style, theirs.style))
    return styles


def connected_players(results: list[Result]) -> Iterator["ConnectedPlayers"]:
    """Split players that no chain of games connects, since their ratings share no scale."""
    met: dict[str, set[str]] = {}
    players = [(result.plan.player, result) for result in results]
    for player, result in players:
        for rival in (pair.opponent_player for pair in result.pairs):
            met.setdefault(player, set()).add(rival)
            met.setdefault(rival, set()).add(player)
    while players:
        connected = reached = {players[0][0]}
        while reached := {other for player in reached for other in met[player]} - connected:
            connected = connected | reached
        yield ConnectedPlayers([result for player, result in players if player in connected])
        players = [(player, result) for player, result in players if player not in connected]


class ConnectedPlayers:
    """Players under one protocol that a chain of games connects.

    It goes by `Plan.player`, since a label can pass to other weights and a player may have several.
    """

    def __init__(self, members: list[Result]) -> None:
        self.members = members
        self.names: dict[str, list[str]] = {}
        self._matches: dict[frozenset[str], tuple[Result, Graded]] = {}
        for result in members:
            self.names.setdefault(player := result.plan.player, []).append(result.label)
            for pair in result.pairs:
                sides = frozenset([player, pair.opponent_player])
                if (
                    sides not in self._matches
                    or more_complete(self._matches[sides][1], pair) is pair
                ):
                    self._matches[sides] = result, pair
        self.matches = [pair for _, pair in self._matches.values()]
        shown = set(self.names)
        for pair in self.matches:
            self.names.setdefault(pair.opponent_player, [pair.grading.opponent_label])
        self.baseline = self._baseline(shown)

    def _baseline(self, shown: set[str]) -> str:
        """One that met all the others, and was named the baseline or else is in every game.

        Where several baselines were played, the benchmark's stock baseline is the one.
        """
        met = Counter(player for sides in self._matches for player in sides)
        central = {player for player, count in met.items() if count == len(met) - 1}
        for result, pair in sorted(self._matches.values(), key=lambda each: -each[1].grading.at):
            players = {
                result.plan.id: result.plan.player,
                pair.grading.opponent: pair.opponent_player,
            }
            if (named := players.get(pair.grading.baseline, "")) in central:
                return named
        stock = BENCHMARKS[self.members[0].plan.benchmark].baseline
        if found := [player for player in met if stock in self.names[player]]:
            return found[0]
        if len(met) == 2:  # Of two players, it is the one that the report leaves out.
            central -= shown
        return central.pop() if len(central) == 1 and len(self._matches) < len(met) else ""

    @cached_property
    def plain(self) -> "Ratings | None":
        return self._fit(None)

    @cached_property
    def styled(self) -> "Ratings | None":
        styles: list[Styles] = []
        for result, pair in self._matches.values():
            if (found := styles_of(result, pair)) is None:
                return None
            styles += found
        return self._fit(styles)

    def rating(self, player: str, ratings: "Ratings | None") -> Estimate | None:
        """The baseline, or else the mean player, stands at 1000."""
        over = [self.baseline] if self.baseline else list(ratings.players if ratings else ())
        if ratings is None or not {player, *over} <= ratings.players.keys():
            return None
        if player == self.baseline:
            return Estimate(1000.0, None)
        lead = ratings.lead(player, over)
        return Mean(1000 + lead.value, lead.error, lead.questions).estimate()

    def _fit(self, styles: list[Styles] | None) -> "Ratings | None":
        from mtbench.statistics.regression import GameResult, Ratings, style_features

        outcomes = []
        for result, pair in self._matches.values():
            sides = result.plan.player, pair.opponent_player
            outcomes += [
                GameResult(*sides, row.question, row.value or 0.0, row.weight)
                for row in scored([pair])
            ]
        if not outcomes:
            return None
        return Ratings(outcomes, style_features(styles) if styles else None)


class WinRates(Struct, frozen=True):
    """By player. The baseline is among them, since against itself it would win half."""

    games: dict[str, Measured] = {}
    controlled: dict[str, Mean] = {}
    departures: list[str] = []
    headline: Literal["benchmark_win_rate", "controlled_win_rate"] = "benchmark_win_rate"

    def of_headline(self, player: str) -> Mean | None:
        if self.headline == "controlled_win_rate":
            return self.controlled.get(player)
        return self.games[player].mean() if player in self.games else None


def win_rates(meetings: list[tuple[Result, Graded]], baseline: str) -> WinRates:
    """By the benchmark's own rules. Each result comes with its games against the baseline."""
    played = {result.plan.player: (result, pair) for result, pair in meetings if scored([pair])}
    if not played:
        return WinRates()
    games = {player: verdict_values(pair) for player, (_, pair) in played.items()}
    games[baseline] = Measured({item: 0.5 for found in games.values() for item in found.values})
    result, pair = next(iter(played.values()))
    official, benchmark = BENCHMARKS[result.plan.benchmark], pair.benchmark
    if not (official.control and benchmark and pair.grading.protocol["mode"] == official.mode):
        return WinRates(games)
    from mtbench.statistics.controlled import controlled_departures, controlled_win_rates

    rows = {
        result.label: (scored([pair]), answered(result), list(pair.opponent_answers.values()))
        for result, pair in played.values()
    }
    figures = controlled_win_rates(benchmark, rows)
    departures = controlled_departures(benchmark, list(figures))
    if not figures:
        return WinRates(games, departures=departures)
    controlled = {
        player: Mean.of(figure.value, figure.influence)
        for player, (result, _) in played.items()
        if (figure := figures.get(result.label))
    }
    controlled[baseline] = Mean.of(0.5, {})
    if official.ranked_by_controlled:
        return WinRates(games, controlled, departures, "controlled_win_rate")
    return WinRates(games, controlled, departures)

"""Win rates against one baseline, by a benchmark's own rules."""

from typing import Literal

from msgspec import Struct

from mtbench.folder.results import Graded, Result
from mtbench.grading.benchmarks import BENCHMARKS
from mtbench.statistics.intervals import Mean
from mtbench.statistics.measures import Measured, answered, lead_of, scored, verdict_values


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

    def lead(self, a: str, b: str) -> Mean | None:
        if self.headline == "controlled_win_rate":
            return self.controlled[a] - self.controlled[b]
        return lead_of(self.games[a], self.games[b])


def win_rates(meetings: list[tuple[Result, Graded]], baseline: str) -> WinRates:
    """Each result comes with its games against the baseline."""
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

    sides = {
        result.label: (scored([pair]), answered(result), list(pair.opponent_answers.values()))
        for result, pair in played.values()
    }
    figures = controlled_win_rates(benchmark, sides)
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

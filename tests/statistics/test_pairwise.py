from itertools import combinations

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.linear_model import LogisticRegression

from mtbench.statistics.regression import ELO, GameResult, Ratings
from mtbench.statistics.summary import summarise
from tests.statistics.results import PROTOCOL, answers, played


def test_records_are_counted_from_both_sides_and_paid_for_once():
    players = [answers(label, 8) for label in ("a", "b", "base")]
    report = summarise(played(players, {("a", "base"): "wwwwwtfl", ("b", "base"): "wlllllff"}))
    a, base, (group,) = report.models["a"], report.models["base"], report.groups
    assert (a.wins, a.ties, a.losses, a.order_flips, a.score) == (5, 2, 1, 1, None)
    assert (a.win_rate, a.adjusted_win_rate, a.judged, a.expected) == (5 / 8, 6 / 8, 8, 8)
    assert (group.baseline, group.ranking) == ("base", ["a", "base", "b"])
    assert (group.games, group.order_flips, group.matrix["base"]["a"].losses) == (16, 3, 5)
    assert base.rating.value == 1000
    assert a.rating.value == pytest.approx(1000 + 400 * np.log10(3), abs=2)
    assert report.judges["judge"].calls == 16


def test_the_baseline_of_one_candidate_stands_at_1000():
    results = played(
        [answers("base", 8), answers("a", 8)], {("a", "base"): "wwwwwtfl"}, baseline="base"
    )
    report = summarise(results)
    assert (report.groups[0].baseline, report.models["base"].rating.value) == ("base", 1000)
    assert report.models["a"].rating.value == pytest.approx(1000 + 400 * np.log10(3), abs=2)
    assert report.groups[0].order_flip_rate == 1 / 8


def test_two_names_of_one_player_count_once_and_never_meet():
    players = [answers("a", 8), answers("last", 8, weights="w"), answers("final", 8, weights="w")]
    games = {("a", "last"): "wwwwwwwl", ("a", "final"): "wwwwwwwl", ("final", "last"): "t" * 8}
    report = summarise(played(players, games))
    (group,) = report.groups
    assert [(m.games, m.adjusted_win_rate) for m in report.models.values()] == [
        (8, 7 / 8),
        (8, 1 / 8),
        (8, 1 / 8),
    ]
    assert report.models["last"].rating == report.models["final"].rating
    assert (group.games, list(group.matrix["a"])) == (8, ["last", "final"])


def test_a_missing_game_stands_under_both_players_and_counts_once():
    games = {("a", "base"): ["w", "l", "unparsed", "-"]}
    report = summarise(played([answers("base", 4), answers("a", 4)], games, baseline="base"))
    assert [(m.state, sum(gap.count for gap in m.gaps)) for m in report.models.values()] == [
        ("unfinished", 2),
        ("unfinished", 2),
    ]
    assert (report.groups[0].games, report.groups[0].games_expected) == (2, 4)


def test_a_baseline_with_one_sample_meets_every_sample():
    a = answers("a", 4, expected=8, protocol=PROTOCOL | {"samples": "2"})
    a = replace(a, answers=[replace(row, sample=n) for row in a.answers for n in range(2)])
    a, base = played([a, answers("base", 4)], {("a", "base"): "wwwl"})
    assert summarise([base]).models["base"].gaps[0].count == 4
    first = a.pairs[0].verdicts
    both = [*first, *(replace(row, sample=1) for row in first)]
    a = replace(a, pairs=[replace(a.pairs[0], verdicts=both)])
    base = replace(
        base, pairs=[replace(base.pairs[0], verdicts=a.pairs[0].from_other_side().verdicts)]
    )
    report = summarise([a, base])
    assert report.complete and report.models["a"].style_controlled_rating


def test_a_benchmark_ranks_by_its_weighted_win_rate_and_not_its_stock_baseline():
    labels = ("narrow", "strong", "gpt-4-0314")
    players = [answers(label, benchmark="arena-hard-v0.1") for label in labels]
    games = {
        ("narrow", "gpt-4-0314"): [(1, 2), (0, 6), (1, 2), (0, 6)] * 40,
        ("strong", "gpt-4-0314"): [(1, 6), (0, 2), (0, 2), (0, 6)] * 40,
    }
    report = summarise(played(players, games, mode="five-way", baseline="gpt-4-0314"))
    narrow, strong, stock = report.models.values()
    (group,) = report.groups
    assert [m.benchmark_win_rate for m in (narrow, strong, stock)] == [0.25, 0.375, 0.5]
    assert narrow.adjusted_win_rate > strong.adjusted_win_rate
    assert (group.measure, group.ranking) == ("benchmark_win_rate", ["strong", "narrow"])
    assert (group.lead.difference.value, group.unranked) == (0.125, {})
    assert strong.benchmark_win_rate_interval[0] < 0.375 < strong.benchmark_win_rate_interval[1]


def test_imported_games_know_the_stock_baseline_by_its_name():
    players = [answers(label, 4, benchmark="arena-hard-v0.1") for label in ("a", "gpt-4-0314")]
    report = summarise(played(players, {("a", "gpt-4-0314"): "wlll"}, mode="five-way"))
    assert report.models["a"].benchmark_win_rate == 0.25


def test_a_baseline_stays_ranked_when_an_opponent_is_dropped():
    games = {("a", "base"): "wl" * 80, ("b", "base"): "ll" * 8}
    results = played(map(answers, ("a", "b", "base")), games, baseline="base")
    results = [
        replace(r, pairs=[replace(pair, dropped=len(pair.verdicts) < 160) for pair in r.pairs])
        for r in results
    ]
    report = summarise(results)
    assert [model.state for model in report.models.values()] == ["complete", "dropped", "complete"]
    assert sorted(report.groups[0].ranking) == ["a", "base"]


def test_players_that_never_met_share_no_ranking():
    players = [answers(label, 4) for label in "abcd"]
    report = summarise(played(players, {("a", "b"): "wwwl", ("c", "d"): "wlll"}))
    assert [group.ranking for group in report.groups] == [["a", "b"], ["d", "c"]]


def test_a_clean_sweep_has_a_finite_rating_and_a_wide_interval():
    report = summarise(played([answers("a"), answers("b")], {("a", "b"): "w" * 160}))
    low, high = report.models["a"].rating.interval
    assert 1000 < low < high - 200 < 3000
    assert report.groups[0].lead.beyond_noise and report.models["a"].saturated


def test_an_opponent_outside_the_selection_still_counts():
    a, _ = played([answers("a", 4), answers("b", 4)], {("a", "b"): "wwwl"})
    model = summarise([a]).models["a"]
    assert model.rating.value > 1000 and model.style_controlled_rating.value > 1000


def test_style_control_removes_a_lead_that_only_length_gave():
    random = np.random.default_rng(0)
    lengths = {"wordy": random.integers(200, 2000, 1000), "terse": random.integers(100, 1200, 1000)}
    gaps = (lengths["wordy"] - lengths["terse"]) / (lengths["wordy"] + lengths["terse"])
    letters = np.where(random.random(1000) < 1 / (1 + np.exp(-4 * gaps)), "w", "l")
    players = [
        answers(label, 1000, lambda n, found=found: {"style": (int(found[n]), 0, 0, 0)})
        for label, found in lengths.items()
    ]
    wordy = summarise(played(players, {("wordy", "terse"): letters})).models["wordy"]
    low, high = wordy.style_controlled_rating.interval
    assert low < 1000 < high < wordy.rating.interval[0]


@pytest.mark.parametrize("styles", [0, 4])
def test_ratings_are_scikit_learns(styles):
    random, players = np.random.default_rng(1), "abcde"
    pairs = [pair for pair in combinations(range(5), 2) for _ in range(200)]
    design = np.hstack([np.zeros((len(pairs), 5)), random.normal(size=(len(pairs), styles))])
    for row, pair in zip(design, pairs, strict=True):
        row[list(pair)] = 1, -1
    chances = 1 / (1 + np.exp(-design @ random.normal(0, 0.7, 5 + styles)))
    points = random.binomial(2, chances) / 2
    games = [
        GameResult(players[a], players[b], str(n % 100), points[n])
        for n, (a, b) in enumerate(pairs)
    ]
    ratings = Ratings(games, design[:, 5:])

    # A tie is half a win and half a loss.
    theirs = LogisticRegression(C=1e6, fit_intercept=False, tol=1e-10, max_iter=1000)
    outcomes = [1] * len(games) + [0] * len(games)
    theirs.fit(np.vstack([design, design]), outcomes, np.hstack([points, 1 - points]))
    expected = ELO * (theirs.coef_[0, :5] - theirs.coef_[0, :5].mean())
    assert [ratings.lead(p, players).value for p in players] == pytest.approx(expected, abs=1)

"""A benchmark whose headline is a controlled figure is ranked, raced and compared by it."""

import math
from random import Random

import pytest
from msgspec.structs import replace

from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.types import Benchmark
from mtbench.statistics.compare import compare
from mtbench.statistics.race import plans_to_continue, split_into_rounds
from mtbench.statistics.summary import summarise
from mtbench_backends.calls import CallRef
from tests.statistics.results import answers, played

ITEMS = 1000


def field(name):
    """The wordy model is the worse one, and wins more games."""
    random, official = Random(0), BENCHMARKS[name]
    models = {"wordy": (-0.8, 2.0), "good": (0.0, 1.0), official.baseline: (0.0, 1.0)}
    lengths = {
        label: [round(500 * longer * random.lognormvariate(0, 0.5)) for _ in range(ITEMS)]
        for label, (_, longer) in models.items()
    }

    def player(label):
        def row(n):
            style = (lengths[label][n], 0, 0, 0)
            return {"style": style, "official_style": style, "call": CallRef("", "", 0, 0)}

        return answers(label, ITEMS, row, benchmark=name)

    def games(label):
        for own, other in zip(lengths[label], lengths[official.baseline], strict=True):
            odds = models[label][0] + 5 * (own - other) / (own + other)
            yield float(random.random() < 1 / (1 + math.exp(-odds))), 2

    met = {(label, official.baseline): list(games(label)) for label in ("wordy", "good")}
    results = played(map(player, models), met, mode=official.mode, baseline=official.baseline)
    benchmark = Benchmark(questions=[], prompts={}, names={}, departures=[], name=name)
    return [replace(r, pairs=[replace(p, benchmark=benchmark) for p in r.pairs]) for r in results]


@pytest.mark.parametrize(
    ("name", "measure", "best"),
    [
        ("arena-hard-v2.0", "controlled_win_rate", "good"),
        ("arena-hard-v0.1", "benchmark_win_rate", "wordy"),
    ],
)
def test_the_headline_ranks_and_races(name, measure, best):
    results = field(name)
    report = summarise(results)
    (group,), wordy = report.groups, report.models["wordy"]
    assert (group.measure, group.lead.best, group.lead.beyond_noise) == (measure, best, True)
    assert wordy.controlled_win_rate_interval[1] < wordy.benchmark_win_rate_interval[0]
    assert not group.official and "fitted on these models (wordy, good)" in group.departures[0]
    assert summarise(results[:2]).models["wordy"] == wordy  # As under --only.
    assert plans_to_continue(
        results[:2], split_into_rounds([(str(n), "") for n in range(500)]), 6, 1
    ) == {best}


def test_without_its_table_there_is_no_length_controlled_figure():
    report = summarise(field("alpaca-eval-2.0"))
    (group,) = report.groups
    assert (group.measure, group.official) == ("benchmark_win_rate", False)
    assert report.models["good"].controlled_win_rate is None


def test_compare_tests_both_figures():
    wordy, good, stock = field("arena-hard-v2.0")
    for sides, failing in (((good, wordy), "controlled_win_rate"), ((wordy, good), "win_rate")):
        assert [test.name for test in compare(*sides).tests if not test.passed] == [failing]
    there, back = compare(stock, wordy).tests[1], compare(wordy, stock).tests[1]
    assert (there.a, back.a, there.b + back.b) == (0.5, 0.5, pytest.approx(1))


def test_a_later_run_against_another_baseline_keeps_the_stock_figures():
    name, stock = "arena-hard-v0.1", "gpt-4-0314"
    players = [answers(label, 4, benchmark=name) for label in ("a", "b", "c", stock)]
    games = {("a", stock): "wwwl", ("b", stock): "wlll", ("c", "a"): "wwww"}
    report = summarise(played(players, games, mode="five-way", baseline="a"))
    (group,) = report.groups
    assert (group.baseline, group.ranking) == (stock, ["a", "b"])
    assert [report.models[label].benchmark_win_rate for label in "abc"] == [0.75, 0.25, None]
    assert group.unranked == {"c": f"it has not been compared with {stock}"}

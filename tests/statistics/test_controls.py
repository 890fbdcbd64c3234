from collections import Counter

import pytest

from mtbench.statistics.controls import control_pairs
from tests.statistics.results import answers


def firsts(count, row=lambda n: {}):
    own = lambda n: {"text": str(n), "style": (n * 37 % 101, 0, 0, 0)} | row(n // 2)  # noqa: E731
    return [each for each in answers("base", 2 * count, own).answers if each.turn == 1]


@pytest.mark.parametrize("count", [5, 7, 20, 40])
def test_twenty_games_spread_evenly_and_each_pair_meets_on_both_questions(count):
    games = control_pairs(firsts(count))
    assert len(set(games)) == 20 and {game[::-1] for game in games} == set(games)
    uses = Counter(question for question, _ in games).values()
    assert len(uses) == min(count, 20) and max(uses) - min(uses) <= 1


def test_empty_failed_and_equal_answers_are_no_rivals():
    flaws = [{"empty": True}, {"state": "refused"}, {"text": "Yes"}, {"text": "No"}]
    games = control_pairs(firsts(40, lambda n: flaws[n % 4]))
    assert len(games) == 20
    assert {frozenset(int(id) % 4 for id in game) for game in games} == {frozenset([2, 3])}
    assert control_pairs(firsts(40, lambda n: {"text": "Error"})) == []

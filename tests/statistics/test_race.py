from random import Random

import pytest

from mtbench.statistics.race import rounds, survivors


@pytest.mark.parametrize("count", [0, 1, 7, 9, 80, 501])
def test_rounds_hold_each_question_once_in_any_file_order(count):
    questions = [(str(n), str(n // 10)) for n in range(count)]
    schedule = rounds(questions)
    assert sorted(id for ids in schedule for id in ids) == sorted(id for id, _ in questions)
    assert all(schedule) and rounds(questions[::-1]) == schedule


def test_every_round_spans_the_categories():
    categories = {str(n): str(n // 10) for n in range(80)}
    assert all(len({categories[id] for id in ids}) == 8 for ids in rounds(list(categories.items())))


def field(levels):
    random = Random(0)
    return {n: {str(q): random.gauss(level, 1) for q in range(16)} for n, level in levels.items()}


def test_only_those_clearly_behind_the_kth_go():
    scores = field({"a": 9, "b": 9, "c": 6, "d": 3})
    assert [survivors(scores, k, 1, 7) for k in (1, 3, 4)] == [set("ab"), set("abc"), set("abcd")]
    assert survivors(scores, 1, 6, 7) == set("abcd")


def test_failed_calls_neither_drop_a_model_nor_its_rivals():
    scores = field({"a": 6, "b": 6}) | {"lucky": {"0": 10}, "unlucky": {"0": 1}, "none": {}}
    assert survivors(scores, 1, 1, 7) == set(scores)


def test_a_large_level_field_still_shrinks():
    scores = {str(n): {"1": 5, "2": 7} for n in range(30)}
    assert len(survivors(scores, 1, 0, 7)) == 20

from random import Random

import pytest

from mtbench.statistics.race import plans_to_continue, split_into_rounds, survivors
from tests.statistics.results import answers, noisy, played, scored


@pytest.mark.parametrize("count", [0, 1, 7, 9, 80, 501])
def test_rounds_hold_each_question_once_in_any_file_order(count):
    questions = [(str(n), str(n // 10)) for n in range(count)]
    schedule = split_into_rounds(questions)
    assert sorted(id for ids in schedule for id in ids) == sorted(id for id, _ in questions)
    assert all(schedule) and split_into_rounds(questions[::-1]) == schedule


def test_every_round_spans_the_categories():
    categories = {str(n): str(n // 10) for n in range(80)}
    assert all(
        len({categories[id] for id in ids}) == 8
        for ids in split_into_rounds(list(categories.items()))
    )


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


ROUNDS = split_into_rounds([(str(n), "") for n in range(80)])


def test_a_second_name_takes_no_place_among_the_best():
    last, final = (scored(label, noisy(9, 1), weights="w") for label in ("last", "final"))
    others = [scored("second", noisy(6, 2)), scored("third", noisy(2, 3))]
    assert plans_to_continue([last, final, *others], ROUNDS, 3, 2) == {"last", "final", "second"}


def test_games_race_by_their_weighted_shares_in_the_rounds_so_far():
    later = {int(id) for ids in ROUNDS[3:] for id in ids}
    games = {
        ("clear", "base"): [(1, 6), (0, 2)] * 80,
        ("narrow", "base"): [
            (1, 6) if n // 2 in later else (n % 2, 6 - n % 2 * 4) for n in range(160)
        ],
    }
    *field, _ = played(map(answers, ("clear", "narrow", "base")), games)
    assert plans_to_continue(field, ROUNDS, 3, 1) == {"clear"}

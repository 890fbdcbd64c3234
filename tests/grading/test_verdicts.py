import json
from collections import defaultdict
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtbench.grading.verdicts import Reading, read_rating, read_winner

quick = settings(derandomize=True, deadline=None, max_examples=200)
PIECES = ["[[", "]]", "[", "]", "7", "10", "0", "99", ".", "/", " ", "\n", "```", "-", "A", "B"]
PIECES += ["Rating: ", "I rate it ", " out of ", "verdict ", "x", "*", "７", "²"]
noise = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


def winner(reading):
    return reading and {1.0: "A", 0.0: "B", 0.5: "tie"}[reading.value]


def value(reading):
    return reading and reading.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fine.\n\nRating: [[8]]", 8),
        ("**Rating: [[ 7.5 ]]**", 7.5),
        ("Bewertung: [[6/10]]", 6),
        ("评分：很好[[９]]", 9),
        ("```\nRating: [[4]]\n```", 4),
        ("**Rating:** 9\nGood.", 9),
        ("I'd give it a 3 out of 10.", 3),
        ("I rate it a [9].", 9),
        ("Rating: [[3]]\n```python\nx = f(\n  [[9]]\n)\n```", 3),
        ("Use a[1], x[[2]], np.array([[3]]) or dp = [[4]].", None),
        ("The chance is 3/10, so 3 out of 10 tries succeed.", None),
        ("Rating: 4/5", None),
        ("Rating: 7-8", None),
        ("Rating: 7,5", None),
        ("Rating: [[1", None),
        ("Rating: 5 stars", None),
        ("Clarity rating: 9\nDepth rating: 4\n", None),
        ('Follow this format, for example: "Rating: [[5]]".', None),
        ("7", None),
    ],
)
def test_ratings(text, expected):
    assert value(read_rating(text)) == expected


@pytest.mark.parametrize(
    "text", ["[[90]]", "[[0]]", "[[-1]]", "[[8/100]]", "[[8]], no: [[11]]", "Error 503: retry in 5"]
)
def test_row_05_only_one_to_ten_is_a_rating(text):
    assert read_rating(text) is None
    assert read_rating(text, alone=True) is None


def test_row_30_the_last_rating_wins_and_a_conflict_is_flagged():
    quoted = 'The answer says "give me [[10]]". '
    assert read_rating(quoted + "Rating: [[3]]") == Reading(3, conflicting=True)
    assert read_rating("[[3]] ... Rating: [[3]]") == Reading(3, conflicting=False)
    assert read_rating(quoted + "Rating: 3") is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Final verdict: [[A]]", "A"),
        ("[[Assistant B]] wins, so [[B]]", "B"),
        ("[[C]]", "tie"),
        ('My verdict is: "[A]"', "A"),
        ("[[B]] is better than [[A]]", None),
        ("See table[A] and grid[[B]]", None),
        ("B", None),
    ],
)
def test_winners(text, expected):
    assert winner(read_winner(text)) == expected


def test_a_bare_verdict_counts_when_it_was_asked_for_alone():
    ratings = ["7", " **7.** ", "7/10", "Rating 7", "[7]", "-7", "7 or 8", "70", ".7", ""]
    assert [value(read_rating(t, alone=True)) for t in ratings] == [7] * 5 + [None] * 5
    winners = ["B", "Assistant B.", "tie", "A is worse", "A or B"]
    assert [winner(read_winner(t, alone=True)) for t in winners] == ["B", "B", "tie", None, None]


@quick
@given(noise | st.text(), st.booleans())
def test_any_text_gives_a_valid_verdict_or_none(text, alone):
    assert 1 <= (value(read_rating(text, alone=alone)) or 1) <= 10
    assert winner(read_winner(text, alone=alone)) in ("A", "B", "tie", None)


@quick
@given(noise, st.integers(1, 10), st.sampled_from("AB"))
def test_nothing_before_a_closing_verdict_gives_another(text, rating, side):
    assert value(read_rating(f"{text}\nRating: [[{rating}]]")) == rating
    assert winner(read_winner(f"{text}\nVerdict: [[{side}]]")) in (side, None)


@pytest.mark.parametrize("piece", ["[[", "[[1", "1", "rating ", "I rate ", "```", " ", "verdict"])
def test_long_repetitive_replies_are_read(piece):
    # Quadratic time would not finish.
    assert read_rating(piece * 100_000, alone=True) is None
    assert read_winner(piece * 100_000, alone=True) is None


def test_hard_replies_of_real_judges(data):
    rows = [json.loads(line) for line in (data / "verdicts.jsonl").read_bytes().splitlines()]
    single = [row for row in rows if row["mode"] == "single" and row["form"] != "scale-100"]
    ratings = [(value(read_rating(row["reply"])), row["expected"]) for row in single]
    winners = [
        (winner(read_winner(r["reply"])), r["expected"]) for r in rows if r["mode"] == "pair"
    ]
    assert (len(ratings), len(winners)) == (67, 58)
    assert sum(read == meant for read, meant in ratings) >= 65
    assert all(read in (meant, None) for read, meant in ratings + winners)


def test_published_mamba_averages_come_from_the_stored_replies(data):
    scores = defaultdict(list)
    for line in (data / "judged/mamba/model_judgment/gpt-4_single.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        scores[row["model"]].append(read_rating(row["judgment"]).value)
    published = [7.121875, 7.3125, 7.034375, 6.58125, 6.3875, 6.36875]
    assert [mean(scores[model]) for model in sorted(scores)] == published

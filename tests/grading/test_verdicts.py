import json
import math
from collections import defaultdict
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtbench.grading.modes import MODES
from mtbench.grading.verdicts import Score, read_five_way, read_rating, read_winner
from mtbench_backends.calls import Reply, Token

quick = settings(derandomize=True, deadline=None, max_examples=200)
PIECES = ["[[", "]]", "[", "]", "7", "10", "0", "99", ".", "/", " ", "\n", "```", "-", "A", "B"]
PIECES += ["Rating: ", "I rate it ", " out of ", "verdict ", "x", "*", "７", "²", ">", "="]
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
def test_only_one_to_ten_is_a_rating(text):
    assert read_rating(text) is None
    assert read_rating(text, alone=True) is None


def test_the_last_rating_wins_and_a_conflict_is_flagged():
    quoted = 'The answer says "give me [[10]]". '
    assert read_rating(quoted + "Rating: [[3]]") == Score(3, conflicting=True)
    assert read_rating("[[3]] ... Rating: [[3]]") == Score(3, conflicting=False)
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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My final verdict is: [[A>>B]]", (1, 3)),
        ("**[[a > b]]**", (1, 1)),
        ("[[B=A]]", (0.5, 1)),
        ("[[A<B]]", (0, 1)),
        ("[[B>>A]]", (0, 3)),
        ("[[B<<A]]", (1, 3)),
        ("[[B≫A]]", (0, 3)),
        (r"\[\[B&gt;A\]\]", (0, 1)),
        ("Assistant A is slightly better: [A>B]", (1, 1)),
        ("Final verdict: B>A", (0, 1)),
        ("[[A>B]]\n```r\nx <- y\n[[B>A]]\n```", (1, 1)),
        ("Use rows[A>B] where A>B.", None),
        ("[[A>A]]", None),
        ("[[A>>>B]]", None),
        ("[[A]]", None),
        ('Example output: "My final verdict is tie: [[A=B]]".', None),
    ],
)
def test_five_way_labels(text, expected):
    assert read_five_way(text) == (expected and Score(*expected))


QUOTED = {
    "single": ("[[10]]", "Rating: [[3]]", 3),
    "pairwise": ("[[A]]", "Verdict: [[B]]", 0),
    "five-way": ("[[A>>B]]", "Verdict: [[B>A]]", 0),
}
INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff\u00ad\u200e\u202e\ufe0f\u034f\u3164\U000e0041\x00\x7f"


@pytest.mark.parametrize("mode", QUOTED)
def test_an_invisible_character_anywhere_never_lets_a_quotation_win(mode):
    quoted, own, meant = QUOTED[mode]
    read = MODES[mode].read
    for character in INVISIBLE:
        for place in range(len(own) + 1):
            written = own[:place] + character + own[place:]
            assert value(read(Reply(written))) == meant
            after = value(read(Reply(f'It says "{quoted}". {written}')))
            assert after == (None if mode == "pairwise" else meant)


@pytest.mark.parametrize("mode", QUOTED)
@pytest.mark.parametrize(
    "damage",
    [
        lambda own: own[:-1],
        lambda own: own[:-2],
        lambda own: own.replace("[[", "[ ["),
        lambda own: own.replace("[[", "[").replace("]]", "]"),
        lambda own: own.replace("[[", "[[\u2009\n"),
        lambda own: own.replace("]]", "!]]"),
        lambda own: own.replace("3", "three").replace("B", "В"),  # Cyrillic.
        lambda own: own.replace("[", "［").replace("]", "］"),
        lambda own: own.replace("[", "【").replace("]", "】"),
    ],
)
def test_damage_to_the_judges_own_verdict_never_lets_a_quotation_win(mode, damage):
    quoted, own, meant = QUOTED[mode]
    assert value(MODES[mode].read(Reply(f'It says "{quoted}". {damage(own)}'))) in (meant, None)


@pytest.mark.parametrize(
    ("chances", "expected"),
    [
        ({"m": 0.6, "M": 0.2, "The": 0.2}, 0.75),
        ({"M": 0.9, "Both": 0.1}, 0),
        ({" m": 0.3, "m": 0.3, "M": 0.4}, 0.6),
        ({"<think>": 0.999, "m": 0.001}, None),
        ({}, None),
    ],
)
def test_a_preference_is_read_from_the_chances_and_never_from_the_text(chances, expected):
    top = {token: math.log(chance) for token, chance in chances.items()}
    reply = Reply("M", "length", tokens=[Token(0, top)] if top else [])
    assert value(MODES["preference"].read(reply)) == pytest.approx(expected)


def first_token(text, chance, others, more=0):
    top = {token: math.log(each) for token, each in others.items()}
    return Reply(text, "length", tokens=[Token(math.log(chance), top), *[Token(0)] * more])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (first_token("A", 0.8, {"B": 0.2, "The": 1e-9}), 0.8),  # As LMDeploy lists them.
        (first_token("B", 0.8, {"A": 0.2, " B": 1e-9}), 0.2),
        (first_token(" A", 0.8, {"B": 0.2, "A": 1e-9}), 0.8),
        (first_token("A", 0.8, {"B": 0.2, "A": 1e-9}), 0.8),  # Two tokens that print alike.
        (first_token("A", 0.5, {"B": 0.5}), 0.5),
        (first_token("A", 0.8, {"A": 0.8}), 0.8),  # Only the chosen token.
        (first_token("B", 0.7, {}), 0.3),
        (first_token("A", 0.3, {"A": 0.3}), 0.5),  # The rest need not be B's.
        (first_token("A. It is right", 0.8, {"B": 0.2}, more=4), 0.8),
        (first_token("**A**", 0.99, {"B": 0.01}, more=2), None),  # The logprob is that of "**".
        (first_token("Assistant", 0.99, {"B": 0.01}), None),
        (first_token("Both", 0.99, {"A": 0.003, "B": 0.001}), None),
    ],
)
def test_the_chosen_letter_counts_whether_or_not_it_is_listed(reply, expected):
    assert value(MODES["one-token"].read(reply)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (first_token("Both", 0.99, {"A": 0.003, "B": 0.001}), 0.75),
        (first_token("Neither", 0.99, {"Both": 0.01}), 0.5),
        (first_token("Sorry", 0.99, {"A": 0.003, "B": 0.001}), None),
    ],
)
def test_a_judge_that_insists_on_a_tie_gets_one_and_a_refusal_does_not(reply, expected):
    assert value(MODES["one-token"].follow_up.read(reply)) == pytest.approx(expected)


def test_arena_hards_real_judgments_read_as_its_own_code_read_them(data):
    lines = (data / "arena_hard/judged/replies.jsonl").read_bytes().splitlines()
    games = [game for line in lines for game in json.loads(line)["games"]]
    read = [read_five_way(game["judgment"]) for game in games]
    assert len(games) == 120
    assert read == [read_five_way(f"[[{game['score']}]]") for game in games]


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
    assert value(read_five_way(text, alone=alone)) in (0, 0.5, 1, None)


@quick
@given(noise, st.integers(1, 10), st.sampled_from("AB"))
def test_nothing_before_a_closing_verdict_gives_another(text, rating, side):
    assert value(read_rating(f"{text}\nRating: [[{rating}]]")) == rating
    assert winner(read_winner(f"{text}\nVerdict: [[{side}]]")) in (side, None)
    assert value(read_five_way(f"{text}\nVerdict: [[B>A]]")) == 0


@pytest.mark.parametrize(
    "piece", ["[[", "[[1", "1", "rating ", "I rate ", "```", " ", "verdict", "&", "[[A>"]
)
def test_long_repetitive_replies_are_read(piece):
    # Quadratic time would not finish.
    assert read_rating(piece * 100_000, alone=True) is None
    assert read_winner(piece * 100_000, alone=True) is None
    assert read_five_way(piece * 100_000, alone=True) is None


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

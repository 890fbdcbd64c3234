import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtbench.formats.votes import read_votes
from mtbench.statistics.agreement import Disagreement, Vote, agreement, votes_of
from mtbench_backends.errors import UsageError
from tests.statistics.results import answers, played, scored


def game(question, turn, a, b, winner, voter):
    return Vote(question, turn, (a, b), {a: 1.0, b: 0.0, None: 0.5}[winner], voter)


def test_agreement_by_turn_with_and_without_ties():
    judge = [game("1", 1, "a", "b", "a", "j"), game("2", 1, "a", "b", None, "j")]
    people = [
        game("1", 1, "b", "a", "a", "x"),
        game("1", 1, "a", "b", "b", "y"),
        game("1", 1, "a", "b", None, "z"),
        game("1", 1, "a", "b", "a", "author_1"),
        game("2", 1, "a", "b", None, "x"),
        game("3", 1, "a", "b", "a", "x"),
    ]
    found = agreement(judge, people)
    counts = [(r["between"], r["with_ties"], r["agreeing"], r["compared"]) for r in found.rows()]
    assert counts[:2] == [("judge", True, 2, 4), ("judge", False, 1, 2)]
    assert counts[2:] == [("others", True, 0, 3), ("others", False, 0, 1)]
    assert (found.votes, found.unmatched, found.authors_left_out) == (5, 1, 1)


def test_games_and_scores_both_make_votes():
    games = votes_of(played([answers("a", 4), answers("b", 4)], {("a", "b"): "wlf-"}))
    scores = votes_of([scored("a", [9, 2, 5, "failed"]), scored("b", [8, 3, 5, 5])])
    for votes in games, scores:
        found = [None if v.value == 0.5 else v.models[v.value < 0.5] for v in votes]
        assert found == ["a", "b", None]
    assert agreement(games, scores).tallies[0].share == 1


def test_two_judges_are_never_pooled_and_strangers_are_named():
    with pytest.raises(UsageError, match="--judge"):
        votes_of([scored("a", [1, 2]), scored("b", [1, 2], judge="other")])
    with pytest.raises(UsageError, match=r"votes on a, b.*votes on c, d"):
        agreement([game("1", 1, "a", "b", "a", "j")], [game("1", 1, "c", "d", "c", "x")])


def test_names_match_in_any_case_and_strangers_are_listed():
    judge = [game("Q1", 1, "alpha", "beta", "beta", "j")]
    people = [game("q1", 1, "ALPHA", "Beta", "Beta", "x"), game("q1", 1, "alfa", "beta", None, "x")]
    found = agreement(judge, people)
    assert (found.tallies[0].agreeing, found.unmatched, found.unknown_models) == (1, 1, ["alfa"])


def test_votes_are_not_compared_with_themselves():
    votes = [game("1", 1, "a", "b", "a", "j"), game("2", 1, "a", "b", "b", "j")]
    with pytest.raises(UsageError, match="both sides are the votes of j"):
        agreement(votes, [game("1", 1, "b", "a", "a", "j")])


def test_a_share_names_a_winner_and_the_surest_mistakes_come_first():
    shares = [0.51, 0.999, 0.2, 0.75]  # As one-token and five-way verdicts give them.
    judge = [Vote(str(n), 1, ("b", "a"), share, "j") for n, share in enumerate(shares)]
    found = agreement(judge, [game(str(n), 1, "a", "b", "a", "x") for n in range(4)])
    assert (found.tallies[1].agreeing, found.tallies[1].compared) == (1, 4)
    assert [each.question for each in found.disagreements] == ["1", "3", "0"]
    assert found.disagreements[1] == Disagreement("3", 1, ("a", "b"), 0.25, 1.0, 1)


def test_ratings_are_compared_by_distance_and_bias():
    people = [Vote(str(n // 2), n % 2 + 1, ("a",), r, "x") for n, r in enumerate([8, 3, 5, 1])]
    people.append(Vote("0", 1, ("a",), 10, "y"))
    found = agreement(votes_of([scored("a", [9, 4, 5, 7])], people), people)
    judge, others = found.ratings
    assert (judge.compared, judge.within_one, judge.distance) == (5, 0.8, 1.8)
    assert (judge.bias, judge.correlation) == pytest.approx((1.4, 0.6734), abs=1e-4)
    assert (others.compared, others.distance, others.bias) == (1, 2, None)
    assert found.disagreements == [Disagreement("1", 2, ("a",), 7, 1, 1)]
    assert (found.tallies, len(found.rows())) == ([], 2)


ROW = {
    "question_id": 81,
    "model_a": "m",
    "model_b": "n",
    "winner": "model_b",
    "judge": "x",
    "turn": 2,
}
FASTCHAT = {"question_id": 81, "model_1": "m", "model_2": "n", "judge": ["x", "pair-v2"], "turn": 2}


@pytest.mark.parametrize(
    ("name", "text", "winner"),
    [
        ("v.jsonl", f"\ufeff{json.dumps(ROW)}\r\n\r\n", "n"),
        ("v.json", json.dumps([ROW | {"winner": "tie (bothbad)"}], indent=2), None),
        ("v.jsonl", json.dumps(ROW | {"winner": "m", "question_id": "81", "turn": 2.0}), "m"),
        ("v.jsonl", json.dumps(ROW | {"winner": "N"}), "n"),
        ("v.jsonl", json.dumps(FASTCHAT | {"g1_winner": "model_1", "g2_winner": "model_1"}), "m"),
        ("v.jsonl", json.dumps(FASTCHAT | {"g1_winner": "model_1", "g2_winner": "model_2"}), None),
        (
            "v.csv",
            "Votes\n\nQuestion ID;Model A;Model B;Winner;Judge;Turn\n;;\n81.0;m;n;B;x;2\n",
            "n",
        ),
    ],
)
def test_votes_as_people_save_them(tmp_path, name, text, winner):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_votes(tmp_path / name) == [game("81", 2, "m", "n", winner, "x")]


@pytest.mark.parametrize(
    "change", [{"winner": "maybe"}, {"turn": 0}, {"turn": ""}, {"model_b": None}]
)
def test_a_bad_vote_names_its_line(tmp_path, change):
    (tmp_path / "v.jsonl").write_text(f"{json.dumps(ROW)}\n{json.dumps(ROW | change)}\n")
    with pytest.raises(UsageError, match=r"v\.jsonl:2: "):
        read_votes(tmp_path / "v.jsonl")


@settings(derandomize=True, deadline=None)
@given(st.text('ab1,;"\n\0 tie'), st.sampled_from(["", "question_id,model_a,model_b,winner\n"]))
def test_any_sheet_gives_votes_or_a_message(tmp_path_factory, text, header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(header + text)
    try:
        assert all(vote.value in (0, 0.5, 1) for vote in read_votes(path))
    except UsageError as error:
        assert "any.csv" in str(error)


def test_a_large_folder_is_narrowed_to_the_models_that_the_votes_name():
    results = [scored(f"m{n}", [n % 10 + 1, 5]) for n in range(70)]
    votes = votes_of(results[:2])
    assert votes_of(results, against=votes) == votes
    with pytest.raises(UsageError, match="too many pairs"):
        votes_of(results)

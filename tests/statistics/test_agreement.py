import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtbench.formats.votes import read_votes
from mtbench.statistics.agreement import Vote, agreement, votes_of
from mtbench_backends.errors import UsageError
from tests.statistics.results import answers, played, scored


def test_agreement_by_turn_with_and_without_ties():
    judge = [Vote("1", 1, "a", "b", "a", "j"), Vote("2", 1, "a", "b", None, "j")]
    people = [
        Vote("1", 1, "b", "a", "a", "x"),
        Vote("1", 1, "a", "b", "b", "y"),
        Vote("1", 1, "a", "b", None, "z"),
        Vote("1", 1, "a", "b", "a", "author_1"),
        Vote("2", 1, "a", "b", None, "x"),
        Vote("3", 1, "a", "b", "a", "x"),
    ]
    found = agreement(judge, people)
    counts = [(r["between"], r["with_ties"], r["agreeing"], r["compared"]) for r in found.rows()]
    assert counts[:2] == [("judge", True, 2, 4), ("judge", False, 1, 2)]
    assert counts[2:] == [("others", True, 0, 3), ("others", False, 0, 1)]
    assert (found.votes, found.unmatched, found.authors_left_out) == (5, 1, 1)


def test_games_and_scores_both_make_votes():
    games = votes_of(played([answers("a", 4), answers("b", 4)], {("a", "b"): "wlf-"}))
    scores = votes_of([scored("a", [9, 2, 5, "failed"]), scored("b", [8, 3, 5, 5])])
    assert [vote.winner for vote in games] == ["a", "b", None]
    assert [vote.winner for vote in scores] == ["a", "b", None]
    assert agreement(games, scores).tallies[0].share == 1


def test_two_judges_are_never_pooled_and_strangers_are_named():
    with pytest.raises(UsageError, match="--judge"):
        votes_of([scored("a", [1, 2]), scored("b", [1, 2], judge="other")])
    with pytest.raises(UsageError, match=r"votes on a, b.*votes on c, d"):
        agreement([Vote("1", 1, "a", "b", "a", "j")], [Vote("1", 1, "c", "d", "c", "x")])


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
    assert read_votes(tmp_path / name) == [Vote("81", 2, "m", "n", winner, "x")]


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
        assert all(vote.winner in (vote.model_a, vote.model_b, None) for vote in read_votes(path))
    except UsageError as error:
        assert "any.csv" in str(error)


def test_a_large_folder_is_narrowed_to_the_models_that_the_votes_name():
    results = [scored(f"m{n}", [n % 10 + 1, 5]) for n in range(70)]
    votes = votes_of(results[:2])
    assert votes_of(results, against=votes) == votes
    with pytest.raises(UsageError, match="too many pairs"):
        votes_of(results)

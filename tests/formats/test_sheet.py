"""A blind sheet, from a run to people and back."""

import csv
import io
import json
import subprocess
import sys

import pytest

import mtbench
from mtbench.formats.blind import MAX_CELL
from mtbench_backends.errors import UsageError
from tests.formats.models import judge, model

FORMULA = '=HYPERLINK("x"), "3/4";\r\n@é'


def talker(label, word, revision="1"):
    return model(label, lambda asked, sample: f"{FORMULA} {word} to {asked}", revision)


def likes_good(prompt, sample):
    if "answer_a" not in prompt:
        return "[[9]]" if "good" in prompt else "[[3]]"
    return "[[A]]" if prompt.index("good") < prompt.index("poor") else "[[B]]"


@pytest.fixture
def run(others, tmp_path):
    def run(*models, grader=model("judge", likes_good), **options):  # noqa: B008
        models = models or [talker("alpha", "good"), talker("beta", "poor")]
        options = {"limit": 6, "data_dir": others} | options
        mtbench.run(list(models), judge=grader, out=tmp_path / "run", **options)
        return tmp_path / "run"

    return run


def table(path):
    return list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


def fill(path, vote, encoding="utf-8", **dialect):
    """As a person would: sorted, and with the vote in its column."""
    header, *rows = table(path)
    for row in rows:
        row[-3] = vote(row)
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *sorted(rows, key=lambda row: row[1])])
    path.write_bytes(text.getvalue().encode(encoding))


def for_good(row):
    return "a" if "good" in row[1] else "B"


def counts(found):
    tallies = [tally for tally in found.tallies if tally.with_ties]
    return sum(each.agreeing for each in tallies), sum(each.compared for each in tallies)


def test_a_sheet_hides_names_shuffles_sides_and_holds_no_formula(run, tmp_path):
    assert mtbench.sheet(run(baseline="beta"), tmp_path / "s.csv").rows == 12
    _, *rows = table(tmp_path / "s.csv")
    cells = [cell for row in rows for cell in row if cell]
    assert not any(word in cell for cell in cells for word in ("alpha", "beta", "[["))
    assert all(cell[0].isalpha() for cell in cells)
    assert all(FORMULA in row[1] for row in rows)
    assert {for_good(row) for row in rows} == {"a", "B"}
    assert sum("REFERENCE:\nofficial" in row[3] for row in rows) == 6
    mtbench.sheet(tmp_path / "run", tmp_path / "s.csv", limit=6)
    assert table(tmp_path / "s.csv")[1:] == rows[:6]
    assert len({row[1].split("\n")[1] for row in rows[:6]}) == 6  # Each question once.


@pytest.mark.parametrize("options", [{}, {"baseline": "beta"}], ids=["scores", "games"])
@pytest.mark.parametrize(
    "saved",
    [{}, {"encoding": "cp1252", "delimiter": ";"}, {"encoding": "utf-16", "delimiter": "\t"}],
)
def test_games_come_back_sorted_and_partly_filled(run, tmp_path, options, saved):
    def vote(row):
        if "First 0?" in row[1]:  # Question 81.
            return "" if "Second" in row[1] else "B" if for_good(row) == "a" else "A"
        return "Tie" if "Second 3?" in row[1] else for_good(row)

    folder, path = run(**options), tmp_path / "s.csv"
    mtbench.sheet(folder, path)
    fill(path, vote, **saved)
    found = mtbench.agreement(folder, path)
    assert (counts(found), found.votes, found.unmatched) == ((9, 11), 11, 0)
    listed = [(each.question, each.turn, each.models, each.others) for each in found.disagreements]
    assert listed == [("81", 1, ("alpha", "beta"), 0), ("84", 2, ("alpha", "beta"), 0.5)]


def test_ratings_come_back_and_are_printed(run, tmp_path):
    def command(*words):
        arguments = [sys.executable, "-m", "mtbench", *map(str, words)]
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout

    folder, path = run(), tmp_path / "s.csv"
    assert "Wrote 24 rows" in command("sheet", folder, "--to", path, "--ratings")
    fill(path, lambda row: "8,5" if "good" in row[1] else "1", delimiter=";")
    (found,) = json.loads(command("agreement", folder, path, "--json"))["ratings"]
    assert (found["compared"], found["bias"], found["within_one"]) == (24, 1.25, 0.5)
    assert all(word in command("agreement", folder, path) for word in ("1.25", "beta"))
    assert mtbench.agreement(folder, path, only="al*").ratings[0].bias == 0.5


def test_votes_stay_with_the_text_after_the_labels_have_moved_on(run, tmp_path):
    folder, path = run(), tmp_path / "s.csv"
    mtbench.sheet(folder, path)
    fill(path, lambda row: "tie" if "Second 0?" in row[1] else for_good(row))
    run(talker("alpha", "poor now", "2"), talker("beta", "good now", "2"))
    found = mtbench.agreement(folder, path)
    assert counts(found) == (11, 12)
    assert found.disagreements[0].models == ("alpha~1", "beta~1")


@pytest.mark.parametrize("mode", ["one-token", "five-way"])
def test_verdicts_that_are_shares(run, tmp_path, mode):
    options = {"benchmark": "arena-hard-v0.1", "mode": mode, "baseline": "beta"}
    folder, path = run(grader=judge(mode), **options), tmp_path / "s.csv"
    mtbench.sheet(folder, path)
    fill(path, for_good)
    wins = sum(row["outcome"] == "win" for row in mtbench.items(folder, only="alpha"))
    assert counts(mtbench.agreement(folder, path)) == (wins, 4)


def test_votes_are_never_overwritten_or_read_against_other_answers(run, tmp_path, others):
    folder, path = run(), tmp_path / "s.csv"
    mtbench.sheet(folder, path)
    with pytest.raises(UsageError, match="holds no votes"):
        mtbench.agreement(folder, path)
    fill(path, for_good)
    with pytest.raises(UsageError, match="is not a blank sheet"):
        mtbench.sheet(folder, path)
    mtbench.run(talker("alpha", "other"), out=tmp_path / "other", data_dir=others, limit=6)
    with pytest.raises(UsageError, match="none of this sheet's answers"):
        mtbench.agreement(tmp_path / "other", path)
    fill(path, lambda row: "maybe")
    with pytest.raises(UsageError, match=r"s\.csv:2: the winner must be A, B or tie"):
        mtbench.agreement(folder, path)


def test_equal_and_overlong_answers_are_left_out(run, tmp_path):
    def reply(asked, sample):
        return {"First 0?": "Same", "Second 0?": "😀" * (MAX_CELL // 2)}.get(asked)

    first, second = (
        model(label, lambda asked, sample, label=label: reply(asked, sample) or label)
        for label in "ab"
    )
    folder = run(first, second, grader=None, limit=2)
    assert mtbench.sheet(folder, tmp_path / "s.csv").rows == 2
    summary = mtbench.sheet(folder, tmp_path / "s.csv", ratings=True)
    assert (summary.rows, summary.too_long) == (5, 1)


def test_a_judge_is_never_compared_with_itself(run, tmp_path):
    folder = run()
    for options in {}, {"judge": "judge"}:
        with pytest.raises(UsageError, match="cannot be compared with itself"):
            mtbench.agreement(folder, "judge", **options)
    run(grader=model("contrary", lambda prompt, sample: "[[2]]" if "good" in prompt else "[[8]]"))
    for ours, theirs in ("judge", "contrary"), ("contrary", "judge"):
        found = mtbench.agreement(folder, theirs)
        assert (found.judge, found.others, counts(found)) == (ours, theirs, (0, 12))
    mtbench.sheet(folder, path := tmp_path / "s.csv")
    fill(path, for_good)
    with pytest.raises(UsageError, match="several judges"):
        mtbench.agreement(folder, path)
    assert counts(mtbench.agreement(folder, path, judge="judge")) == (12, 12)


def test_a_failed_last_run_is_told(run, tmp_path):
    folder, path = run(), tmp_path / "s.csv"
    mtbench.sheet(folder, path)
    fill(path, for_good)
    with pytest.raises(UsageError):
        run(f"beta={tmp_path}/no/such/folder")
    for outcome in mtbench.agreement(folder, path), mtbench.export(folder):
        assert list(outcome.failed_runs) == ["beta"]

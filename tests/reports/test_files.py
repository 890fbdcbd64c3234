import csv

import pytest
from msgspec.structs import replace

from mtbench.reports.csv_files import item_rows, write_rows
from mtbench_backends.errors import UsageError
from tests.reports.runs import QUESTIONS, Run, training


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_summary_opens_in_excel(run, tmp_path):
    run.rate(training(run).answer('模型, "new"'), -1.5)
    write_rows(path := tmp_path / "new" / "summary.csv", run.report().rows())
    assert path.read_bytes().startswith(b"\xef\xbb\xbflabel,")
    assert path.read_bytes().count(b"\r\n") == 5
    scores = {row["label"]: row["score"] for row in read(path)}
    assert (scores["sft/checkpoint-1000"], scores['模型, "new"']) == ("8.0", "-1.5")


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1"])
def test_formulas_stay_text(tmp_path, text):
    run = Run(tmp_path, [replace(QUESTIONS[0], id=text, category=text)])
    run.rate(run.answer(text), OSError(text), judge=text)
    write_rows(tmp_path / "items.csv", item_rows(run.results()))
    write_rows(tmp_path / "summary.csv", run.report().rows())
    item = read(tmp_path / "items.csv")[0]
    cells = [item[column] for column in ("label", "question", "category", "judge", "error")]
    assert {*cells, read(tmp_path / "summary.csv")[0]["label"]} == {f"'{text}"}
    assert item_rows(run.results())[0]["label"] == text


def test_items_hold_every_verdict_and_every_answer_without_one(run):
    a = run.answer("a", lambda number, turn: OSError("down") if number == 0 else None)
    run.rate(a, lambda number, turn: number or None)
    run.play(run.answer("b"), a, lambda number, turn: "model" if number else None)
    rows = item_rows(run.results())
    assert len({tuple(row) for row in rows}) == 1

    def of(label, question, *columns):
        found = [r for r in rows if (r["label"], r["question"], r["turn"]) == (label, question, 2)]
        return [tuple(row[column] for column in columns) for row in found]

    assert of("a", "q0", "answer_state", "error", "score") == [("failed", "down", None)]
    assert of("a", "q3", "score", "opponent", "outcome") == [(3, None, None), (None, "b", "loss")]
    assert of("b", "q3", "outcome", "answer_output_tokens") == [("win", 20)]


def test_answers_in_doubt_give_no_item_a_score(run):
    run.rate(plan := run.answer("a"), 9)
    run.doubt(plan, "changed")
    rows = item_rows(run.results())
    assert {(row["answer_state"], row["score"]) for row in rows} == {("doubt", None)}


def test_a_path_that_cannot_be_written_is_named(run, tmp_path):
    with pytest.raises(UsageError, match=f"cannot write {tmp_path}"):
        write_rows(tmp_path, training(run).report().rows())


def test_a_folder_without_its_calls_leaves_the_old_page_whole(run):
    page = training(run).page()
    before = page.read_bytes()
    for path in (run.folder.path / "calls").iterdir():
        path.write_bytes(b"")
    with pytest.raises(UsageError, match="copy the whole run folder"):
        run.page()
    assert page.read_bytes() == before


@pytest.mark.parametrize("dollars", [0.0, 1e-9, 3e4, None])
def test_charts_survive_equal_scores_and_extreme_costs(run, dollars):
    for step in (0, 1):
        run.rate(run.answer(f"r/{step}", step=step, dollars=dollars and dollars * (1 + step)), 10)
    assert run.page().read_text().count('class="chart wide"') == 2
